package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// InstanceStatus is what the controller has assigned to a machine, and what its host reports.
type InstanceStatus struct {
	CommonStatus   `json:",inline"`
	PowerStatus    `json:",inline"`
	LifetimeStatus `json:",inline"`
	HostIdentity   `json:",inline"`
	Placement      `json:",inline"`

	// disks has the state of each disk in the spec.
	// +optional
	// +listType=atomic
	Disks []DeviceStatus `json:"disks,omitempty"`

	// networkInterfaces has the state of each interface.
	// +optional
	// +listType=atomic
	NetworkInterfaces []DeviceStatus `json:"networkInterfaces,omitempty"`

	// refusedRestore is the latest request in spec.restore that could not be done. It is never tried again, since it would then take
	// newer work with it.
	// +optional
	RefusedRestore *RefusedRestore `json:"refusedRestore,omitempty"`

	// assignment is what the controller asks of the host.
	// +optional
	Assignment *Assignment `json:"assignment,omitempty"`

	// host is what the host reports. It is the only field that the agent may write.
	// +optional
	Host *HostStatus `json:"host,omitempty"`
}

// RefusedRestore says why a restore was not done.
type RefusedRestore struct {
	// requestedAt is that of the request.
	RequestedAt metav1.Time `json:"requestedAt"`

	// reason is SnapshotMismatch or RestoreFailed.
	Reason string `json:"reason"`

	// message has the cause and the remedy.
	Message string `json:"message"`
}

// HostIdentity identifies an object to hosts. Unlike its UID, it survives a restore from backup.
type HostIdentity struct {
	// id identifies the object and its files on its host. It is derived from the namespace, the name and origin.
	// +optional
	ID types.UID `json:"id,omitempty"`

	// origin is the UID that it was first created with.
	// +optional
	Origin types.UID `json:"origin,omitempty"`
}

// DeviceStatus is the state of a disk or an interface.
type DeviceStatus struct {
	// name is its name in the spec.
	Name DeviceName `json:"name"`

	// state is Pending or Attached.
	State string `json:"state"`

	// device is a disk's serial number.
	// +optional
	Device string `json:"device,omitempty"`

	// ips has an interface's address.
	// +optional
	// +listType=atomic
	IPs []string `json:"ips,omitempty"`
}

// Assignment is a spec with every reference resolved, and with room reserved for it.
type Assignment struct {
	// revision grows with each change.
	Revision int64 `json:"revision"`

	// power is On, Hibernate or Off.
	Power Power `json:"power"`

	// size is what its next boot gets.
	Size MachineSize `json:"size"`

	// rootDiskBytes is the size that its root disk has been granted.
	// +optional
	RootDiskBytes int64 `json:"rootDiskBytes,omitempty"`

	// restore is the latest Snapshot that it is to be made from, or taken back to.
	// +optional
	Restore *AssignedRestore `json:"restore,omitempty"`

	// bootToken restarts the guest when it changes.
	// +optional
	BootToken string `json:"bootToken,omitempty"`

	// disks are the Disks that are bound to the machine.
	// +optional
	// +listType=atomic
	Disks []AssignedDisk `json:"disks,omitempty"`

	// interfaces are the network interfaces, with their addresses.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=8
	Interfaces []AssignedInterface `json:"interfaces,omitempty"`
}

// AssignedRestore is a restore or a clone, with every reference resolved.
type AssignedRestore struct {
	// snapshot names the Snapshot.
	Snapshot string `json:"snapshot"`

	// id is the Snapshot's status.id.
	ID types.UID `json:"id"`

	// sequence is 1 for a clone, and for a restore the Unix time of its request.
	Sequence int64 `json:"sequence"`

	// disks has the id of the Disk to overwrite, by the id of each Disk that the Snapshot was taken of.
	// +optional
	Disks map[string]string `json:"disks,omitempty"`
}

// CloneSequence is the sequence of the restore with which a clone begins.
const CloneSequence = 1

// MachineSize is the resources that a machine uses while it runs.
type MachineSize struct {
	// cpus is the number of virtual CPUs.
	CPUs int64 `json:"cpus"`

	// memoryBytes is the guest's memory.
	MemoryBytes int64 `json:"memoryBytes"`
}

// AssignedDisk is a Disk that is bound to a machine.
type AssignedDisk struct {
	// name is its name in spec.disks.
	Name DeviceName `json:"name"`

	// device is its serial number.
	Device string `json:"device"`

	// disk names the Disk.
	Disk string `json:"disk"`

	// id is the Disk's status.id.
	ID types.UID `json:"id"`

	// sizeBytes is the size that it has been granted.
	SizeBytes int64 `json:"sizeBytes"`
}

// AssignedInterface is an interface with its address.
type AssignedInterface struct {
	// name is its name in spec.networkInterfaces.
	Name DeviceName `json:"name"`

	// subnet names its Subnet. It is unset on a machine's private network.
	// +optional
	Subnet string `json:"subnet,omitempty"`

	// address is its address with the prefix length, as in 10.0.0.2/24.
	Address string `json:"address"`

	// network is the id of its Network, or of the Instance.
	Network types.UID `json:"network"`

	// vni is the Network's VXLAN ID, or zero for a network that stays on its host.
	// +optional
	VNI int32 `json:"vni,omitempty"`

	// ranges are the CIDRs of all the Network's Subnets.
	// +optional
	// +listType=atomic
	Ranges []string `json:"ranges,omitempty"`

	// settings is the Network's spec.
	// +optional
	Settings NetworkSpec `json:"settings,omitzero"`
}

// HostState is what a machine is doing on its host.
type HostState string

// The host's states.
const (
	// HostAwaitingSecrets means that the machine is not created until the controller sends the content of its Secrets.
	HostAwaitingSecrets HostState = "AwaitingSecrets"
	HostStarting        HostState = "Starting"
	HostRunning         HostState = "Running"
	HostSaving          HostState = "Saving"
	HostHibernated      HostState = "Hibernated"
	HostStopping        HostState = "Stopping"
	HostStopped         HostState = "Stopped"
	HostDeleted         HostState = "Deleted"
)

// HostStatus is what an agent reports of a machine.
type HostStatus struct {
	// observedRevision is the revision of the latest assignment that the runtime has fully accepted.
	ObservedRevision int64 `json:"observedRevision"`

	// state is AwaitingSecrets, Starting, Running, Saving, Hibernated, Stopping, Stopped or Deleted.
	State HostState `json:"state"`

	// instanceID is RUNTIME://ID.
	// +optional
	InstanceID string `json:"instanceID,omitempty"`

	// size is the size of the guest that is running or hibernated.
	// +optional
	Size MachineSize `json:"size,omitzero"`

	// bootToken is the assignment's bootToken at the time that this guest booted.
	// +optional
	BootToken string `json:"bootToken,omitempty"`

	// accelerator is kvm, or tcg for emulation.
	// +optional
	Accelerator string `json:"accelerator,omitempty"`

	// silent is true from a boot until the guest shows that its operating system runs.
	// +optional
	Silent bool `json:"silent,omitempty"`

	// restored is the sequence of the latest restore that has been done.
	// +optional
	Restored int64 `json:"restored,omitempty"`

	// clockBehind is true if the guest has been paused, and could not be told the time afterwards.
	// +optional
	ClockBehind bool `json:"clockBehind,omitempty"`

	// savedBytes is the size of its saved memory.
	// +optional
	SavedBytes int64 `json:"savedBytes,omitempty"`

	// problem is what keeps the host from doing as assigned.
	// +optional
	Problem *HostProblem `json:"problem,omitempty"`

	// memoryLost says why this guest was booted anew, when the previous one should have continued.
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	MemoryLost string `json:"memoryLost,omitempty"`

	// devices lists the guest's attached and pending devices. One that is no longer assigned stays until the guest has
	// released it.
	// +optional
	// +listType=atomic
	Devices []HostDevice `json:"devices,omitempty"`
}

// HostProblem is a reason and a message for a condition.
type HostProblem struct {
	// reason is one word.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[A-Za-z]+$`
	Reason string `json:"reason"`

	// message names the cause and the remedy.
	// +kubebuilder:validation:MaxLength=1024
	Message string `json:"message"`
}

// HostDevice is a disk or an interface on the host.
type HostDevice struct {
	// id is a Disk's status.id, or an interface's NETWORK/ADDRESS/LENGTH.
	ID string `json:"id"`

	// attached is false until the device has been attached to the guest.
	Attached bool `json:"attached"`
}

// ID returns the interface's id among a host's devices.
func (a *AssignedInterface) ID() string { return string(a.Network) + "/" + a.Address }

// InstanceSecrets is what the controller sends to an agent, which may not read Secrets itself. It is never stored in
// the API.
type InstanceSecrets struct {
	Ignition     []byte `json:"ignition,omitempty"`
	UserData     []byte `json:"userData,omitempty"`
	DockerConfig []byte `json:"dockerConfig,omitempty"`
}

// HasSecrets reports whether the machine cannot be created without InstanceSecrets.
func (s *InstanceSpec) HasSecrets() bool {
	return s.ImagePullSecret != nil || s.IgnitionRef != nil || s.UserDataRef != nil
}
