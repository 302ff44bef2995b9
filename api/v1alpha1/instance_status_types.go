package v1alpha1

import "k8s.io/apimachinery/pkg/types"

// InstanceStatus is what the controller has decided for a machine, and what its host has made of that.
type InstanceStatus struct {
	CommonStatus `json:",inline"`
	PowerStatus  `json:",inline"`
	HostIdentity `json:",inline"`

	// fleet names its host. It never changes, since its disks are there.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	Fleet string `json:"fleet,omitempty"`

	// disks says how each disk of the spec stands.
	// +optional
	// +listType=atomic
	Disks []DeviceStatus `json:"disks,omitempty"`

	// networkInterfaces says how each interface stands.
	// +optional
	// +listType=atomic
	NetworkInterfaces []DeviceStatus `json:"networkInterfaces,omitempty"`

	// assignment is what the controller asks of the host.
	// +optional
	Assignment *Assignment `json:"assignment,omitempty"`

	// host is the host's answer. It is all that the agent may write.
	// +optional
	Host *HostStatus `json:"host,omitempty"`
}

// HostIdentity is how hosts know an object. Unlike its UID, it is the same again after a restore from a backup.
type HostIdentity struct {
	// id names it on its host, and so its files there. It comes from its namespace, its name and origin.
	// +optional
	ID types.UID `json:"id,omitempty"`

	// origin is the UID that it was first created with.
	// +optional
	Origin types.UID `json:"origin,omitempty"`
}

// DeviceStatus is how a disk or an interface stands.
type DeviceStatus struct {
	// name is the entry's.
	Name DeviceName `json:"name"`

	// state is Pending or Attached.
	State string `json:"state"`

	// device is a disk's serial number.
	// +optional
	Device string `json:"device,omitempty"`

	// ips holds an interface's address.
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

	// bootToken restarts the guest when it changes.
	// +optional
	BootToken string `json:"bootToken,omitempty"`

	// disks are claimed for it.
	// +optional
	// +listType=atomic
	Disks []AssignedDisk `json:"disks,omitempty"`

	// interfaces have their addresses.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=8
	Interfaces []AssignedInterface `json:"interfaces,omitempty"`
}

// MachineSize is what a machine takes of its host while it runs.
type MachineSize struct {
	// cpus is the number of virtual CPUs.
	CPUs int64 `json:"cpus"`

	// memoryBytes is the guest's memory.
	MemoryBytes int64 `json:"memoryBytes"`
}

// AssignedDisk is a Disk that a machine has claimed.
type AssignedDisk struct {
	// name is the entry's.
	Name DeviceName `json:"name"`

	// device is its serial number.
	Device string `json:"device"`

	// disk names the Disk.
	Disk string `json:"disk"`

	// id is the Disk's.
	ID types.UID `json:"id"`

	// sizeBytes is the size that it has been granted.
	SizeBytes int64 `json:"sizeBytes"`
}

// AssignedInterface is an interface with its address.
type AssignedInterface struct {
	// name is the entry's.
	Name DeviceName `json:"name"`

	// subnet names its Subnet. It is unset on a machine's own network.
	// +optional
	Subnet string `json:"subnet,omitempty"`

	// address is its address with the length of its range, as in 10.0.0.2/24.
	Address string `json:"address"`

	// network is the id of its Network, or of the Instance.
	Network types.UID `json:"network"`

	// vni is the Network's, or zero for one that stays on its host.
	// +optional
	VNI int32 `json:"vni,omitempty"`

	// ranges are those of all the Network's Subnets.
	// +optional
	// +listType=atomic
	Ranges []string `json:"ranges,omitempty"`

	// settings are the Network's.
	// +optional
	Settings NetworkSpec `json:"settings,omitzero"`
}

// HostState is what a machine is doing on its host.
type HostState string

// The host's states.
const (
	// HostAwaitingSecrets has not been created, since the controller has yet to bring what its Secrets hold.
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
	// observedRevision is the latest assignment that the runtime has taken whole.
	ObservedRevision int64 `json:"observedRevision"`

	// state is AwaitingSecrets, Starting, Running, Saving, Hibernated, Stopping, Stopped or Deleted.
	State HostState `json:"state"`

	// instanceID is RUNTIME://ID.
	// +optional
	InstanceID string `json:"instanceID,omitempty"`

	// size is that of the guest that runs, or is saved.
	// +optional
	Size MachineSize `json:"size,omitzero"`

	// bootToken is the one that this guest was booted for.
	// +optional
	BootToken string `json:"bootToken,omitempty"`

	// accelerator is kvm, or tcg for emulation.
	// +optional
	Accelerator string `json:"accelerator,omitempty"`

	// silent is true from a boot until the guest shows that its operating system runs.
	// +optional
	Silent bool `json:"silent,omitempty"`

	// savedBytes is the size of its saved memory.
	// +optional
	SavedBytes int64 `json:"savedBytes,omitempty"`

	// problem is what keeps the host from doing as assigned.
	// +optional
	Problem *HostProblem `json:"problem,omitempty"`

	// memoryLost says why this guest was booted, where another should have gone on.
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	MemoryLost string `json:"memoryLost,omitempty"`

	// devices lists what the guest has, or is to have. What has left the assignment stays here until the guest has let go of it.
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
	// id is a Disk's, or an interface's NETWORK/ADDRESS/LENGTH.
	ID string `json:"id"`

	// attached is false while the guest has yet to be given it.
	Attached bool `json:"attached"`
}

// ID returns the interface's id among a host's devices.
func (a *AssignedInterface) ID() string { return string(a.Network) + "/" + a.Address }

// InstanceSecrets is what the controller brings to an agent, which may read no Secret itself. It is never stored in the API.
type InstanceSecrets struct {
	Ignition     []byte `json:"ignition,omitempty"`
	UserData     []byte `json:"userData,omitempty"`
	DockerConfig []byte `json:"dockerConfig,omitempty"`
}

// HasSecrets reports whether the machine cannot be created without InstanceSecrets.
func (s *InstanceSpec) HasSecrets() bool {
	return s.ImagePullSecret != nil || s.IgnitionRef != nil || s.UserDataRef != nil
}
