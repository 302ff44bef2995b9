package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// PortClaim reserves one port of one gateway. It lives in Dormouse's namespace and is
// named after both, so the API server lets only one of two competing leaders create it.
//
// +kubebuilder:object:root=true
// +kubebuilder:printcolumn:name="Namespace",type=string,JSONPath=`.spec.route.namespace`
// +kubebuilder:printcolumn:name="Route",type=string,JSONPath=`.spec.route.name`
// +kubebuilder:printcolumn:name="Port",type=integer,JSONPath=`.spec.port`
// +kubebuilder:printcolumn:name="Released",type=date,JSONPath=`.spec.releasedAt`
type PortClaim struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec says which target the port belongs to.
	Spec PortClaimSpec `json:"spec"`
}

// PortClaimList is a list of PortClaims.
//
// +kubebuilder:object:root=true
type PortClaimList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []PortClaim `json:"items"`
}

// PortClaimSpec ties a gateway's port to a target's.
type PortClaimSpec struct {
	Listener `json:",inline"`

	// gateway names the gateway.
	Gateway string `json:"gateway"`

	// route names the WakeRoute that uses the port.
	Route ChildRef `json:"route"`

	// targetUID is the UID of that route's target.
	TargetUID types.UID `json:"targetUID"`

	// releasedAt is when the port fell out of use. It is not reused for a while, so that a node's stale proxy rules
	// cannot send the old target's clients to a new one.
	// +optional
	ReleasedAt *metav1.Time `json:"releasedAt,omitempty"`
}
