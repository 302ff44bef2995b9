package v1alpha1

import (
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Disk is a block device that lives on one Fleet, and is attached to at most one Instance at a time.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:categories=dormouse
// +kubebuilder:selectablefield:JSONPath=`.status.fleet`
// +kubebuilder:printcolumn:name="Size",type=string,JSONPath=`.spec.resources.storage`
// +kubebuilder:printcolumn:name="Fleet",type=string,JSONPath=`.status.fleet`
// +kubebuilder:printcolumn:name="Instance",type=string,JSONPath=`.status.instanceRef.name`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type Disk struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec says how large it is, and where it may be.
	// ---
	// The rules are not on the field itself. In each of an Instance's disks, they would cost more than Kubernetes 1.31 allows.
	// +kubebuilder:validation:XValidation:rule="!quantity(string(self.resources.storage)).isLessThan(quantity('1Mi')) && quantity(string(self.resources.storage)).isLessThan(quantity('64Ti'))",message="must be between 1Mi and 64Ti",fieldPath=".resources.storage"
	// +kubebuilder:validation:XValidation:rule="!quantity(string(self.resources.storage)).isLessThan(quantity(string(oldSelf.resources.storage)))",message="a disk can grow but never shrink",fieldPath=".resources.storage"
	Spec DiskSpec `json:"spec"`

	// status says where it is, and which Instance uses it.
	// +optional
	Status DiskStatus `json:"status,omitzero"`
}

// GetCommonStatus implements Object.
func (d *Disk) GetCommonStatus() *CommonStatus { return &d.Status.CommonStatus }

// DiskList is a list of Disks.
//
// +kubebuilder:object:root=true
type DiskList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Disk `json:"items"`
}

// DiskSpec describes a disk.
type DiskSpec struct {
	// resources gives its size.
	Resources DiskResources `json:"resources"`

	// typeRef names a DiskType, which limits the Fleets that it can be on.
	// +optional
	TypeRef *NameRef `json:"typeRef,omitempty"`

	// fleetRef names its Fleet. When unset, it goes to the Fleet of its first Instance. A change moves a Disk that no Instance has.
	// +optional
	FleetRef *NameRef `json:"fleetRef,omitempty"`

	// immediate creates the Disk without waiting for an Instance, so that data can be imported.
	// +optional
	Immediate bool `json:"immediate,omitempty"`
}

// DiskResources is a disk's size.
type DiskResources struct {
	// storage is the size that the guest sees. It takes only the space that is written, and can grow while in use.
	Storage resource.Quantity `json:"storage"`
}

// DiskStatus is what the controller has allocated to a Disk, and what its host reports.
type DiskStatus struct {
	CommonStatus `json:",inline"`
	HostIdentity `json:",inline"`
	Placement    `json:",inline"`

	// sizeBytes is the size that has been granted.
	// +optional
	SizeBytes int64 `json:"sizeBytes,omitempty"`

	// instanceRef names the Instance that the Disk is bound to, until that Instance has detached it.
	// +optional
	InstanceRef *ClaimRef `json:"instanceRef,omitempty"`

	// gateway names the Service through which it is exported and imported.
	// +optional
	Gateway *ChildRef `json:"gateway,omitempty"`

	// host is what the host reports. It is the only field that the agent may write.
	// +optional
	Host *DiskHostStatus `json:"host,omitempty"`
}

// ClaimRef names the object that something is bound to.
type ClaimRef struct {
	// name is the object's name.
	Name string `json:"name"`

	// uid is the object's UID. A new object with the same name does not inherit the binding.
	UID types.UID `json:"uid"`
}

// DiskHostStatus is what an agent reports of a Disk.
type DiskHostStatus struct {
	// sizeBytes is its size on the host.
	SizeBytes int64 `json:"sizeBytes"`

	// deleted is true once its data has been removed.
	// +optional
	Deleted bool `json:"deleted,omitempty"`

	// problem is what keeps the host from doing as asked.
	// +optional
	Problem *HostProblem `json:"problem,omitempty"`
}

// DiskType is a kind of storage, such as that of the Fleets with fast drives.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
type DiskType struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// fleetSelector selects the Fleets that offer this type, by their labels. When unset, all do.
	// +optional
	// +kubebuilder:validation:MaxProperties=64
	FleetSelector map[string]string `json:"fleetSelector,omitempty"`
}

// DiskTypeList is a list of DiskTypes.
//
// +kubebuilder:object:root=true
type DiskTypeList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []DiskType `json:"items"`
}
