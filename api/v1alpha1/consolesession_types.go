package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ConsoleSession says that someone is signed in to the shared console. It lives in Dormouse's namespace, and is named
// after a digest of their cookie. Deleting it signs them out.
//
// +kubebuilder:object:root=true
// +kubebuilder:printcolumn:name="User",type=string,JSONPath=`.spec.user`
// +kubebuilder:printcolumn:name="Groups",type=string,JSONPath=`.spec.groups`
// +kubebuilder:printcolumn:name="Expires",type=string,JSONPath=`.spec.expiresAt`
type ConsoleSession struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec says who is signed in.
	Spec ConsoleSessionSpec `json:"spec"`
}

// ConsoleSessionList is a list of ConsoleSessions.
//
// +kubebuilder:object:root=true
type ConsoleSessionList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ConsoleSession `json:"items"`
}

// ConsoleSessionSpec is what the identity provider said at the sign-in.
type ConsoleSessionSpec struct {
	// user is the name under which the person acts in the cluster.
	User string `json:"user"`

	// groups are their groups there.
	// +optional
	// +listType=atomic
	Groups []string `json:"groups,omitempty"`

	// expiresAt is when they must sign in again.
	ExpiresAt metav1.Time `json:"expiresAt"`

	// passKey signs the passes with which they visit shared hosts.
	PassKey []byte `json:"passKey"`
}
