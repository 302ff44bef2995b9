package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Instance is a virtual machine. Asleep or suspended, its memory is saved to disk and it has no process.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=vm;vms,categories=dormouse
// +kubebuilder:selectablefield:JSONPath=`.status.fleet`
// +kubebuilder:selectablefield:JSONPath=`.spec.instanceTypeRef.name`
// +kubebuilder:printcolumn:name="Type",type=string,JSONPath=`.spec.instanceTypeRef.name`
// +kubebuilder:printcolumn:name="Fleet",type=string,JSONPath=`.status.fleet`
// +kubebuilder:printcolumn:name="State",type=string,JSONPath=`.status.state`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Address",type=string,JSONPath=`.status.address`
// +kubebuilder:printcolumn:name="Why",type=string,JSONPath=`.status.why`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:validation:XValidation:rule="self.metadata.name.size() <= 63 && self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')",message="metadata.name also names a Service, so it must be at most 63 lower-case letters, digits and dashes, and start with a letter"
type Instance struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec says what the machine is, and when it runs.
	Spec InstanceSpec `json:"spec"`

	// status says what the machine is doing, and why.
	// +optional
	Status InstanceStatus `json:"status,omitzero"`
}

// GetPowerSpec implements Sleepable. It treats power: Off as suspend, and adds spec.allowFrom to sleep.allowFrom.
func (i *Instance) GetPowerSpec() PowerSpec {
	spec := i.Spec.withSources(i.Spec.AllowFrom)
	spec.Suspend = spec.Suspend || i.Spec.Power == PowerOff
	return spec
}

// GetPowerStatus implements Sleepable.
func (i *Instance) GetPowerStatus() *PowerStatus { return &i.Status.PowerStatus }

// GetCommonStatus implements Object.
func (i *Instance) GetCommonStatus() *CommonStatus { return &i.Status.CommonStatus }

// GetLifetime implements Expirable.
func (i *Instance) GetLifetime() (Lifetime, *LifetimeStatus) {
	return i.Spec.TTL, &i.Status.LifetimeStatus
}

// InstanceList is a list of Instances.
//
// +kubebuilder:object:root=true
type InstanceList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Instance `json:"items"`
}

// NameRef names an object that is in the same namespace, or is cluster-scoped.
type NameRef struct {
	// name is the object's name.
	Name ObjectName `json:"name"`
}

// Power is what a machine should be doing.
type Power string

// The power states. A spec cannot ask for PowerHibernate, which is the result of sleep and suspend.
const (
	PowerOn        Power = "On"
	PowerOff       Power = "Off"
	PowerHibernate Power = "Hibernate"
)

// InstanceSpec describes a machine. Its disks and network interfaces can change while it runs.
//
// +kubebuilder:validation:XValidation:rule="has(self.image) || has(self.snapshotRef) || has(self.disks)",message="it has nothing to boot from; set image, or list a disk"
// +kubebuilder:validation:XValidation:rule="!has(self.snapshotRef) || !(has(self.image) || has(self.userDataRef) || has(self.ignitionRef) || has(self.firmware))",message="a clone gets its image, firmware and first boot from its snapshot; remove image, firmware, userDataRef and ignitionRef"
// +kubebuilder:validation:XValidation:rule="has(self.snapshotRef) ? has(oldSelf.snapshotRef) && self.snapshotRef.name == oldSelf.snapshotRef.name : !has(oldSelf.snapshotRef)",message="snapshotRef made the machine, and cannot change; create a new Instance"
// +kubebuilder:validation:XValidation:rule="!has(self.efiVars) || self.?firmware.orValue('BIOS') == 'UEFI'",message="efiVars need firmware: UEFI"
// +kubebuilder:validation:XValidation:rule="(self.?firmware.orValue('BIOS') == 'UEFI') == (oldSelf.?firmware.orValue('BIOS') == 'UEFI') && (has(self.efiVars) ? has(oldSelf.efiVars) && self.efiVars == oldSelf.efiVars : !has(oldSelf.efiVars))",message="firmware and efiVars are set before the first boot, and cannot change; create a new Instance"
// +kubebuilder:validation:XValidation:rule="(has(self.image) && self.image.matches('^https?://')) == has(self.imageChecksum)",message="an image that is a URL needs imageChecksum, and no other takes one"
// +kubebuilder:validation:XValidation:rule="(has(self.image) ? has(oldSelf.image) && self.image == oldSelf.image : !has(oldSelf.image)) && (!has(self.imageChecksum) || !has(oldSelf.imageChecksum) || self.imageChecksum == oldSelf.imageChecksum)",message="image and imageChecksum made the root disk, and cannot change; create a new Instance"
// +kubebuilder:validation:XValidation:rule="(has(self.sshKeys) ? has(oldSelf.sshKeys) && self.sshKeys == oldSelf.sshKeys : !has(oldSelf.sshKeys)) && (has(self.userDataRef) ? has(oldSelf.userDataRef) && self.userDataRef == oldSelf.userDataRef : !has(oldSelf.userDataRef)) && (has(self.ignitionRef) ? has(oldSelf.ignitionRef) && self.ignitionRef == oldSelf.ignitionRef : !has(oldSelf.ignitionRef))",message="sshKeys, userDataRef and ignitionRef are read only at the first boot, and cannot change; create a new Instance"
// +kubebuilder:validation:XValidation:rule="!has(self.allowFrom) || !self.?sleep.allowFrom.hasValue()",message="set allowFrom or sleep.allowFrom, not both; the first also holds with sleep off"
type InstanceSpec struct {
	PowerSpec `json:",inline"`

	// ttl is how long after its creation the machine is deleted, with its root disk. When unset, it never expires.
	// +optional
	TTL Lifetime `json:"ttl,omitempty"`

	// instanceTypeRef names the InstanceType that gives its CPUs and memory. A change applies from the next boot.
	InstanceTypeRef NameRef `json:"instanceTypeRef"`

	// fleetRef names its host. When unset, the scheduler chooses, and says which in status.fleet. A change moves the
	// machine there, with its disks and its memory.
	// +optional
	FleetRef *NameRef `json:"fleetRef,omitempty"`

	// fleetSelector lists labels that its Fleet must have.
	// +optional
	// +kubebuilder:validation:MaxProperties=64
	FleetSelector map[string]string `json:"fleetSelector,omitempty"`

	// tolerations let it be placed on a Fleet with those taints.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	Tolerations []Toleration `json:"tolerations,omitempty"`

	// power is On, the default, or Off, which shuts the guest down where suspend would hibernate it.
	// +optional
	// +kubebuilder:validation:Enum=On;Off
	Power Power `json:"power,omitempty"`

	// image is what its root disk starts as: an OCI reference, an http or https URL, or host:NAME
	// for one in the host's image folder. When unset it has no root disk, and boots from its first disk.
	// +optional
	// +kubebuilder:validation:MaxLength=2048
	// +kubebuilder:validation:Pattern=`^\S+$`
	Image string `json:"image,omitempty"`

	// imageChecksum is the checksum of the file at the URL, as sha256:HEX or sha512:HEX.
	// +optional
	// +kubebuilder:validation:MaxLength=135
	// +kubebuilder:validation:Pattern=`^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$`
	ImageChecksum string `json:"imageChecksum,omitempty"`

	// imagePullSecret names a Secret of the type kubernetes.io/dockerconfigjson.
	// +optional
	ImagePullSecret *NameRef `json:"imagePullSecret,omitempty"`

	// rootDiskSize is the size that the guest sees. The disk takes only the space that is written, and can grow. Defaults to 10Gi.
	// +optional
	// +kubebuilder:default="10Gi"
	// +kubebuilder:validation:XValidation:rule="quantity(string(self)).isGreaterThan(quantity('1Mi')) && quantity(string(self)).isLessThan(quantity('64Ti'))",message="must be between 1Mi and 64Ti"
	// +kubebuilder:validation:XValidation:rule="quantity(string(self)).compareTo(quantity(string(oldSelf))) >= 0",message="the root disk can grow but never shrink"
	RootDiskSize resource.Quantity `json:"rootDiskSize,omitzero"`

	// snapshotRef makes the machine a clone of that Snapshot, in place of an image.
	// +optional
	SnapshotRef *NameRef `json:"snapshotRef,omitempty"`

	// restore takes the machine back to one of its own Snapshots. What it has done since then is lost.
	// +optional
	Restore *RestoreRequest `json:"restore,omitempty"`

	// firmware is BIOS, the default, or UEFI.
	// +optional
	Firmware Firmware `json:"firmware,omitempty"`

	// efiVars are the EFI variables that it has at its first boot. From then on they are the guest's, and are kept.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	EFIVars []EFIVar `json:"efiVars,omitempty"`

	FirstBoot `json:",inline"`

	// disks are attached besides the root disk.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:XValidation:rule="self.all(a, self.exists_one(b, a.name == b.name || (has(a.device) && has(b.device) && a.device == b.device) || (has(a.diskRef) && has(b.diskRef) && a.diskRef.name == b.diskRef.name)))",message="two entries have the same device, or the same diskRef"
	Disks []InstanceDisk `json:"disks,omitempty"`

	// networkInterfaces connect it to Subnets. When unset it has one, on a private network with no outbound access.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=8
	NetworkInterfaces []NetworkInterface `json:"networkInterfaces,omitempty"`

	// ports are the guest's TCP ports that a Service with the Instance's name offers, on its first interface. Defaults to 22.
	// +optional
	// +listType=set
	// +kubebuilder:default={22}
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:Minimum=1
	// +kubebuilder:validation:items:Maximum=65535
	Ports []int32 `json:"ports"`

	// allowFrom lists who may connect to those ports, besides the pods of its own namespace.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	AllowFrom []Source `json:"allowFrom,omitempty"`

	// shutdownTimeout is how long the guest has to shut down before its power is cut. Defaults to 1m.
	// +optional
	// +kubebuilder:validation:XValidation:rule="duration(self) <= duration('10m')",message="can be at most 10m, since a drain of its host waits for it"
	ShutdownTimeout Duration `json:"shutdownTimeout,omitempty"`
}

// RestoreRequest asks for one restore.
type RestoreRequest struct {
	// snapshotRef names a Snapshot of this machine.
	SnapshotRef NameRef `json:"snapshotRef"`

	// requestedAt must be later than that of the previous restore. So applying an old manifest again restores nothing.
	RequestedAt metav1.Time `json:"requestedAt"`
}

// Firmware is what starts a guest's boot loader.
//
// +kubebuilder:validation:Enum=BIOS;UEFI
// +kubebuilder:validation:MaxLength=4
type Firmware string

// The kinds of firmware.
const (
	FirmwareBIOS Firmware = "BIOS"
	FirmwareUEFI Firmware = "UEFI"
)

// EFIVar is a variable in the firmware's store.
type EFIVar struct {
	// name is the variable's name.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=128
	Name string `json:"name"`

	// uuid is the GUID of its vendor.
	// +kubebuilder:validation:MaxLength=36
	// +kubebuilder:validation:Pattern=`^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$`
	UUID string `json:"uuid"`

	// value is its content, as text.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=2048
	Value string `json:"value"`
}

// FirstBoot configures a guest at its first boot, through Ignition or cloud-init.
type FirstBoot struct {
	// sshKeys are public keys, which cloud-init gives the image's default user.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=8192
	// +kubebuilder:validation:items:Pattern=`^(ssh|ecdsa|sk)-[^\r\n]+\n?$`
	SSHKeys []string `json:"sshKeys,omitempty"`

	// userDataRef names cloud-init's user data. The key defaults to user-data.
	// +optional
	UserDataRef *SecretKeyRef `json:"userDataRef,omitempty"`

	// ignitionRef names Ignition's configuration, which must be JSON. The key defaults to ignition.yaml.
	// +optional
	IgnitionRef *SecretKeyRef `json:"ignitionRef,omitempty"`
}

// SecretKeyRef names a key of a Secret in the same namespace.
type SecretKeyRef struct {
	// name is the Secret's name.
	Name ObjectName `json:"name"`

	// key is a key of the Secret's data.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	Key string `json:"key,omitempty"`
}

// Toleration matches taints of Fleets.
type Toleration struct {
	// key is the taint key to match. When unset it matches any.
	// +optional
	Key string `json:"key,omitempty"`

	// operator is Equal, the default, or Exists, which matches any value.
	// +optional
	// +kubebuilder:validation:Enum=Equal;Exists
	Operator corev1.TolerationOperator `json:"operator,omitempty"`

	// value is the taint value to match.
	// +optional
	Value string `json:"value,omitempty"`

	// effect can only be NoSchedule.
	// +optional
	// +kubebuilder:validation:Enum=NoSchedule
	Effect corev1.TaintEffect `json:"effect,omitempty"`
}

// DeviceName names one of a machine's disks or interfaces.
//
// +kubebuilder:validation:MaxLength=63
// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
type DeviceName string

// InstanceDisk is one disk of a machine.
//
// +kubebuilder:validation:XValidation:rule="[has(self.diskRef), has(self.emptyDisk), has(self.ephemeral)].exists_one(x, x)",message="set exactly one of diskRef, emptyDisk and ephemeral"
type InstanceDisk struct {
	// name identifies the entry, and must be unique.
	Name DeviceName `json:"name"`

	// device is the disk's serial number, so that the guest has it as /dev/disk/by-id/virtio-DEVICE. Defaults to the first free of oda to odz.
	// +optional
	// +kubebuilder:validation:MaxLength=4
	// +kubebuilder:validation:Pattern=`^[a-z]{3,4}$`
	Device string `json:"device,omitempty"`

	// diskRef names a Disk, which outlives the Instance.
	// +optional
	DiskRef *NameRef `json:"diskRef,omitempty"`

	// emptyDisk is the short form of ephemeral.
	// +optional
	EmptyDisk *EmptyDisk `json:"emptyDisk,omitempty"`

	// ephemeral makes a Disk that is deleted with this entry, and with the Instance.
	// +optional
	Ephemeral *EphemeralDisk `json:"ephemeral,omitempty"`
}

// EmptyDisk is a disk of which only the size is given.
type EmptyDisk struct {
	// sizeLimit is the size of the disk. It can grow. Defaults to 10Gi.
	// +optional
	SizeLimit *resource.Quantity `json:"sizeLimit,omitempty"`
}

// EphemeralDisk is a Disk that an Instance owns.
type EphemeralDisk struct {
	// diskTemplate describes the Disk.
	DiskTemplate DiskTemplate `json:"diskTemplate"`
}

// DiskTemplate describes a Disk.
type DiskTemplate struct {
	// metadata gives its labels and annotations.
	// +optional
	Metadata TemplateMetadata `json:"metadata,omitzero"`

	// spec is the Disk's spec.
	Spec DiskSpec `json:"spec"`
}

// TemplateMetadata is the metadata that a template can set on an object.
type TemplateMetadata struct {
	// labels are added to the object.
	// +optional
	Labels map[string]string `json:"labels,omitempty"`

	// annotations are added to the object.
	// +optional
	Annotations map[string]string `json:"annotations,omitempty"`
}

// NetworkInterface is one interface of a machine. The guest gets its address by DHCP.
type NetworkInterface struct {
	// name identifies the entry, and must be unique.
	Name DeviceName `json:"name"`

	// subnetRef names its Subnet.
	SubnetRef SubnetRef `json:"subnetRef"`

	// ips asks for one address of that Subnet. When unset it gets the first that is free.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=1
	IPs []IPv4 `json:"ips,omitempty"`
}

// IPv4 is an address.
//
// +kubebuilder:validation:MaxLength=15
// +kubebuilder:validation:XValidation:rule="isIP(self) && ip(self).family() == 4",message="must be an IPv4 address"
type IPv4 string

// SubnetRef names a Subnet of the same namespace.
type SubnetRef struct {
	// name is the Subnet's name.
	Name ObjectName `json:"name"`

	// networkName, if set, must be the name of the Subnet's Network.
	// +optional
	NetworkName ObjectName `json:"networkName,omitempty"`
}
