package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Network connects machines on any Fleet, and isolates them from those of every other Network.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:categories=dormouse
// +kubebuilder:printcolumn:name="Outbound",type=boolean,JSONPath=`.spec.outbound`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type Network struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec says what its machines can reach.
	// +optional
	Spec NetworkSpec `json:"spec,omitzero"`

	// status has its VXLAN ID.
	// +optional
	Status NetworkStatus `json:"status,omitzero"`
}

// GetCommonStatus implements Object.
func (n *Network) GetCommonStatus() *CommonStatus { return &n.Status.CommonStatus }

// NetworkList is a list of Networks.
//
// +kubebuilder:object:root=true
type NetworkList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Network `json:"items"`
}

// NetworkSpec says what a Network's machines can reach besides each other.
type NetworkSpec struct {
	// outbound lets machines connect out through their host, except to what its administrator denies: by default,
	// private addresses.
	// +optional
	Outbound bool `json:"outbound,omitempty"`

	// dns lists the name servers that DHCP announces.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=4
	DNS []IPv4 `json:"dns,omitempty"`
}

// NetworkStatus is what the controller has allocated to a Network.
type NetworkStatus struct {
	CommonStatus `json:",inline"`
	HostIdentity `json:",inline"`

	// vni is the VXLAN ID that separates its traffic between hosts from that of other Networks.
	// +optional
	VNI int32 `json:"vni,omitempty"`
}

// Subnet is a range of a Network's addresses.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:categories=dormouse
// +kubebuilder:printcolumn:name="Network",type=string,JSONPath=`.spec.networkRef.name`
// +kubebuilder:printcolumn:name="Ranges",type=string,JSONPath=`.spec.cidrs`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type Subnet struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec has its ranges.
	Spec SubnetSpec `json:"spec"`

	// status says whether they can be used.
	// +optional
	Status SubnetStatus `json:"status,omitzero"`
}

// GetCommonStatus implements Object.
func (s *Subnet) GetCommonStatus() *CommonStatus { return &s.Status.CommonStatus }

// SubnetList is a list of Subnets.
//
// +kubebuilder:object:root=true
type SubnetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Subnet `json:"items"`
}

// SubnetSpec describes a Subnet.
type SubnetSpec struct {
	// networkRef names its Network.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="a Subnet cannot move to another Network"
	NetworkRef NameRef `json:"networkRef"`

	// cidrs are its ranges, used in order. The first address of each is the router's. One can be added, but none removed.
	// +listType=set
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=8
	// +kubebuilder:validation:items:MaxLength=18
	// +kubebuilder:validation:items:XValidation:rule="isCIDR(self) && cidr(self).ip().family() == 4 && string(cidr(self).masked()) == self && cidr(self).prefixLength() >= 8 && cidr(self).prefixLength() <= 30 && cidr(self).ip().isGlobalUnicast()",message="must be an IPv4 range from /8 to /30, such as 10.0.0.0/24"
	// +kubebuilder:validation:XValidation:rule="oldSelf.all(c, c in self)",message="a range can be added but not removed, since machines may have its addresses; create another Subnet"
	CIDRs []string `json:"cidrs"`
}

// SubnetStatus says which of a Subnet's ranges have been accepted.
type SubnetStatus struct {
	CommonStatus `json:",inline"`

	// cidrs lists the accepted ranges: those that overlap no other range of the Network.
	// +optional
	// +listType=atomic
	CIDRs []string `json:"cidrs,omitempty"`
}
