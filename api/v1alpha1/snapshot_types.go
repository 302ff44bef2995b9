package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Snapshot is a virtual machine's memory and disks, from one instant. It outlives that machine.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:categories=dormouse
// +kubebuilder:selectablefield:JSONPath=`.status.fleet`
// +kubebuilder:selectablefield:JSONPath=`.spec.instanceRef.name`
// +kubebuilder:printcolumn:name="Instance",type=string,JSONPath=`.spec.instanceRef.name`
// +kubebuilder:printcolumn:name="Fleet",type=string,JSONPath=`.status.fleet`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Holds",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type Snapshot struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec says which machine it is taken of.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="a Snapshot cannot change; create another"
	Spec SnapshotSpec `json:"spec"`

	// status says where it is, and what it holds.
	// +optional
	Status SnapshotStatus `json:"status,omitzero"`
}

// GetCommonStatus implements Object.
func (s *Snapshot) GetCommonStatus() *CommonStatus { return &s.Status.CommonStatus }

// SnapshotList is a list of Snapshots.
//
// +kubebuilder:object:root=true
type SnapshotList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Snapshot `json:"items"`
}

// SnapshotSpec describes a snapshot.
type SnapshotSpec struct {
	// instanceRef names the machine. It may run, sleep or be off.
	InstanceRef NameRef `json:"instanceRef"`
}

// SnapshotStatus is what the controller has allocated to a Snapshot, and what its host reports.
type SnapshotStatus struct {
	CommonStatus `json:",inline"`
	HostIdentity `json:",inline"`
	Placement    `json:",inline"`

	// source describes the machine as it was.
	// +optional
	Source *SnapshotSource `json:"source,omitempty"`

	// sizeBytes is what it counts for in quotas: the most that it can take until it has been taken, and then what it takes.
	// +optional
	SizeBytes int64 `json:"sizeBytes,omitempty"`

	// takenAt is the instant that it holds. Once that is set, it is never taken again.
	// +optional
	TakenAt *metav1.Time `json:"takenAt,omitempty"`

	// released lets its host remove it. It is set once it is being deleted, and no machine is still being made from it.
	// +optional
	Released bool `json:"released,omitempty"`

	// host is what the host reports. It is the only field that the agent may write.
	// +optional
	Host *SnapshotHostStatus `json:"host,omitempty"`
}

// SnapshotSource describes the machine that a Snapshot was taken of.
type SnapshotSource struct {
	// id is that Instance's status.id.
	ID types.UID `json:"id"`

	// rootDiskBytes is the size of its root disk, if it had one.
	// +optional
	RootDiskBytes int64 `json:"rootDiskBytes,omitempty"`

	// disks are the Disks that it had.
	// +optional
	// +listType=atomic
	Disks []AssignedDisk `json:"disks,omitempty"`

	// cloneSpec is the spec of an Instance that is a clone like it.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=object
	// +kubebuilder:pruning:PreserveUnknownFields
	CloneSpec InstanceSpec `json:"cloneSpec"`
}

// SnapshotHostStatus is what an agent reports of a Snapshot.
type SnapshotHostStatus struct {
	// takenAt is set while the host has it.
	// +optional
	TakenAt *metav1.Time `json:"takenAt,omitempty"`

	// storedBytes is the space that it takes, including what it shares with machines and other Snapshots.
	// +optional
	StoredBytes int64 `json:"storedBytes,omitempty"`

	// accelerator is how its guest was run. It is unset if the machine was off, so that there is no memory.
	// +optional
	Accelerator string `json:"accelerator,omitempty"`

	// deleted is true once its data has been removed.
	// +optional
	Deleted bool `json:"deleted,omitempty"`

	// problem is what keeps the host from doing as asked.
	// +optional
	Problem *HostProblem `json:"problem,omitempty"`
}
