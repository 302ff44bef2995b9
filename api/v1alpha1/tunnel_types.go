package v1alpha1

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// TunnelLifetime is how long after its creation a Tunnel admits new connections.
const TunnelLifetime = 2 * time.Minute

// Tunnel is a short-lived ticket to one target, created by dormouse connect. Admission
// checks that its creator may access that target, however they authenticate.
//
// +kubebuilder:object:root=true
// +kubebuilder:printcolumn:name="Kind",type=string,JSONPath=`.spec.target.kind`
// +kubebuilder:printcolumn:name="Target",type=string,JSONPath=`.spec.target.name`
// +kubebuilder:printcolumn:name="User",type=string,JSONPath=`.spec.user`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type Tunnel struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec says who may reach what. It cannot change.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="a Tunnel cannot change; create another"
	Spec TunnelSpec `json:"spec"`
}

// TunnelList is a list of Tunnels.
//
// +kubebuilder:object:root=true
type TunnelList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Tunnel `json:"items"`
}

// Access is a way into a target.
//
// +kubebuilder:validation:Enum=connect;console;log;export;import
type Access string

// The values of Access.
const (
	AccessConnect Access = "connect"
	AccessConsole Access = "console"
	AccessLog     Access = "log"
	AccessExport  Access = "export"
	AccessImport  Access = "import"
)

// TunnelSpec says who may reach what.
type TunnelSpec struct {
	// target is the object to reach.
	Target TargetRef `json:"target"`

	// user must be the name of the user who creates the Tunnel.
	// +kubebuilder:validation:MaxLength=1024
	User string `json:"user"`

	// groups must be groups of that user. An agent authorizes access by both user and groups.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=1024
	// +kubebuilder:validation:items:MaxLength=1024
	Groups []string `json:"groups,omitempty"`

	// access is the part of the target to open, and the subresource on which the creator needs the verb create:
	// connect, the default; an Instance's console, log or export; a Disk's export or import.
	// +optional
	// +kubebuilder:default=connect
	Access Access `json:"access,omitempty"`

	// keyDigest is the SHA-256, in hex, of a key that only the creator knows.
	// +kubebuilder:validation:Pattern=`^[0-9a-f]{64}$`
	// +kubebuilder:validation:MaxLength=64
	KeyDigest string `json:"keyDigest"`
}
