package v1alpha1

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// HeartbeatInterval is how often an agent reports.
const HeartbeatInterval = 10 * time.Second

// Fleet is one host of virtual machines. Its agent creates it.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:printcolumn:name="State",type=string,JSONPath=`.status.state`
// +kubebuilder:printcolumn:name="CPU",type=string,JSONPath=`.status.allocatable.cpu`
// +kubebuilder:printcolumn:name="Memory",type=string,JSONPath=`.status.allocatable.memory`
// +kubebuilder:printcolumn:name="Runtime",type=string,JSONPath=`.status.runtime.name`
// +kubebuilder:printcolumn:name="Accelerator",type=string,JSONPath=`.status.runtime.accelerator`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type Fleet struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec says which machines the host accepts.
	// +optional
	Spec FleetSpec `json:"spec,omitzero"`

	// status is what its agent reports, and whether the agent is alive.
	// +optional
	Status FleetStatus `json:"status,omitzero"`
}

// GetCommonStatus implements Object.
func (f *Fleet) GetCommonStatus() *CommonStatus { return &f.Status.CommonStatus }

// Address returns the address at which the cluster and the other hosts reach it, or "".
func (f *Fleet) Address() string {
	for _, address := range f.Status.Addresses {
		if address.Type == corev1.NodeInternalIP {
			return address.Address
		}
	}
	return ""
}

// FleetList is a list of Fleets.
//
// +kubebuilder:object:root=true
type FleetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Fleet `json:"items"`
}

// FleetSpec is the administrator's control over what is scheduled to a host.
type FleetSpec struct {
	// providerID identifies the host to whatever provides it.
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	ProviderID string `json:"providerID,omitempty"`

	// taints repel the Instances that do not tolerate them.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	Taints []Taint `json:"taints,omitempty"`

	// unschedulable stops new Instances and Disks from being scheduled here. Existing ones still run and wake.
	// +optional
	Unschedulable bool `json:"unschedulable,omitempty"`

	// drain is like unschedulable, and also hibernates every guest and lets none wake.
	// +optional
	Drain bool `json:"drain,omitempty"`

	// empty is like unschedulable, and also moves every machine, Disk and Snapshot to other Fleets.
	// +optional
	Empty bool `json:"empty,omitempty"`
}

// Taint marks a Fleet.
type Taint struct {
	// key is the key that a toleration must match.
	// +kubebuilder:validation:MinLength=1
	Key string `json:"key"`

	// value is the value that a toleration with the operator Equal must match.
	// +optional
	Value string `json:"value,omitempty"`

	// effect can only be NoSchedule.
	// +optional
	// +kubebuilder:validation:Enum=NoSchedule
	Effect corev1.TaintEffect `json:"effect,omitempty"`
}

// FleetState summarizes a Fleet in one word.
type FleetState string

// The states of a Fleet. New Instances and Disks are scheduled to it only while it is FleetReady.
const (
	FleetPending  FleetState = "Pending"
	FleetReady    FleetState = "Ready"
	FleetCordoned FleetState = "Cordoned"
	FleetDraining FleetState = "Draining"
	FleetDrained  FleetState = "Drained"
	FleetError    FleetState = "Error"
	FleetOffline  FleetState = "Offline"
)

// FleetStatus is the observed state of a Fleet. The agent writes its report, and the controller writes the rest.
type FleetStatus struct {
	CommonStatus `json:",inline"`
	FleetReport  `json:",inline"`

	// state is Pending, Ready, Cordoned, Draining, Drained, Error or Offline.
	// +optional
	State FleetState `json:"state,omitempty"`

	// clientCertificate is the certificate with which the controller and the gateways authenticate to the agent.
	// +optional
	ClientCertificate string `json:"clientCertificate,omitempty"`
}

// FleetReport is the agent's part of a Fleet's status.
type FleetReport struct {
	// heartbeat is when the agent last reported.
	// +optional
	Heartbeat *metav1.Time `json:"heartbeat,omitempty"`

	// addresses are the host's addresses.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	Addresses []corev1.NodeAddress `json:"addresses,omitempty"`

	// port is the port of the agent's server.
	// +optional
	Port int32 `json:"port,omitempty"`

	// certificate is the agent's serving certificate. Its clients trust no other.
	// +optional
	// +kubebuilder:validation:MaxLength=8192
	Certificate string `json:"certificate,omitempty"`

	// nodeName is set if the host is also a node of this cluster.
	// +optional
	NodeName string `json:"nodeName,omitempty"`

	// capacity is the host's cpu, memory and storage.
	// +optional
	Capacity corev1.ResourceList `json:"capacity,omitempty"`

	// allocatable is how much of the capacity machines may use in total.
	// +optional
	Allocatable corev1.ResourceList `json:"allocatable,omitempty"`

	// runtime describes the hypervisor.
	// +optional
	Runtime *RuntimeInfo `json:"runtime,omitempty"`
}

// RuntimeInfo describes a hypervisor.
type RuntimeInfo struct {
	// name is the runtime's name.
	Name string `json:"name"`

	// version is the runtime's version.
	Version string `json:"version"`

	// accelerator is kvm, or tcg for emulation.
	Accelerator string `json:"accelerator"`

	// whyEmulated says why KVM is not used, if it was tried.
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	WhyEmulated string `json:"whyEmulated"`

	// error says why the agent cannot reach the runtime, and is otherwise empty.
	// +kubebuilder:validation:MaxLength=1024
	Error string `json:"error"`
}

// InstanceType is a size of machine.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:printcolumn:name="CPU",type=string,JSONPath=`.capabilities.cpu`
// +kubebuilder:printcolumn:name="Memory",type=string,JSONPath=`.capabilities.memory`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type InstanceType struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// capabilities is what a machine of this type gets. A change applies from each machine's next boot.
	Capabilities Capabilities `json:"capabilities"`
}

// Capabilities is a machine's size.
type Capabilities struct {
	// cpu is the number of virtual CPUs, rounded up.
	// +kubebuilder:validation:XValidation:rule="quantity(string(self)).isGreaterThan(quantity('0')) && quantity(string(self)).isLessThan(quantity('256'))",message="must be above 0 and below 256"
	CPU resource.Quantity `json:"cpu"`

	// memory is the guest's memory, rounded up to a MiB.
	// +kubebuilder:validation:XValidation:rule="!quantity(string(self)).isLessThan(quantity('32Mi')) && quantity(string(self)).isLessThan(quantity('16Ti'))",message="must be between 32Mi and 16Ti"
	Memory resource.Quantity `json:"memory"`
}

// InstanceTypeList is a list of InstanceTypes.
//
// +kubebuilder:object:root=true
type InstanceTypeList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []InstanceType `json:"items"`
}

// The keys of a ResourceQuota that limit a namespace's machines. A machine that is asleep or off counts only for
// storage.
const (
	QuotaCPU     corev1.ResourceName = "dormouse.dev/cpu"
	QuotaMemory  corev1.ResourceName = "dormouse.dev/memory"
	QuotaStorage corev1.ResourceName = "dormouse.dev/storage"
)
