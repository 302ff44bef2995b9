package agent

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// The labels of a runtime's instance.
const (
	labelNamespace = "agent.dormouse.dev/namespace"
	labelName      = "agent.dormouse.dev/name"
	labelFleet     = "agent.dormouse.dev/fleet"
	downwardPrefix = "downward-api.dormouse.dev/"
)

const defaultShutdownTimeout = time.Minute

var fieldPath = regexp.MustCompile(`^metadata\.(?:(name|namespace|uid)|(labels|annotations)\['([^']+)'\])$`)

func checkFieldPaths(paths map[string]string) error {
	for name, path := range paths {
		if !fieldPath.MatchString(path) {
			return fmt.Errorf(
				"%s=%s: that is no field to pass on; use metadata.name, .namespace or .uid, "+
					"or metadata.labels['KEY'] or .annotations['KEY']",
				name, path)
		}
	}
	return nil
}

// downward returns the values of the Instance's fields at paths, which checkFieldPaths has accepted.
func downward(instance *v1alpha1.Instance, paths map[string]string) map[string]string {
	values := map[string]string{}
	for name, path := range paths {
		parts := fieldPath.FindStringSubmatch(path)
		values[downwardPrefix+name] = map[string]string{
			"name":        instance.Name,
			"namespace":   instance.Namespace,
			"uid":         string(instance.UID),
			"labels":      instance.Labels[parts[3]],
			"annotations": instance.Annotations[parts[3]],
		}[parts[1]+parts[2]]
	}
	return values
}

// keyOf returns the name of the Instance that a runtime's instance was created for, and whether it was created for this
// Fleet.
func (a *Agent) keyOf(instance *runtimev1.Instance) (key client.ObjectKey, ours bool) {
	labels := instance.GetLabels()
	return client.ObjectKey{Namespace: labels[labelNamespace], Name: labels[labelName]}, labels[labelFleet] == a.Fleet
}

// desiredInstance converts an Instance's spec and assignment to the runtime's API.
func (a *Agent) desiredInstance(instance *v1alpha1.Instance) *runtimev1.Instance {
	spec := &instance.Spec
	assigned := instance.Status.Assignment
	want := &runtimev1.Instance{
		Id: string(instance.Status.ID), Labels: downward(instance, a.DownwardLabels),
		Origin: &runtimev1.Origin{
			Image:         spec.Image,
			ImageChecksum: spec.ImageChecksum,
			RootDiskBytes: cmp.Or(assigned.RootDiskBytes, spec.RootDiskSize.Value()),
			Hostname:      instance.Name,
			SshKeys:       spec.SSHKeys,
			Uefi:          spec.Firmware == v1alpha1.FirmwareUEFI,
		},
		Settings: &runtimev1.Settings{
			Power:           powers[assigned.Power],
			Cpus:            assigned.Size.CPUs,
			MemoryBytes:     assigned.Size.MemoryBytes,
			BootToken:       assigned.BootToken,
			RootDiskBytes:   assigned.RootDiskBytes,
			ShutdownSeconds: int64(spec.ShutdownTimeout.Or(defaultShutdownTimeout).Seconds()),
			Annotations:     downward(instance, a.DownwardAnnotations),
		},
	}
	maps.Copy(want.Labels, map[string]string{labelNamespace: instance.Namespace, labelName: instance.Name, labelFleet: a.Fleet})
	for _, variable := range spec.EFIVars {
		converted := &runtimev1.EfiVariable{Name: variable.Name, Uuid: variable.UUID, Value: []byte(variable.Value)}
		want.Origin.EfiVariables = append(want.Origin.EfiVariables, converted)
	}
	if restore := assigned.Restore; restore != nil {
		want.Settings.Restore = &runtimev1.Restore{
			SnapshotId: string(restore.ID),
			Sequence:   restore.Sequence,
			Clone:      restore.Sequence == v1alpha1.CloneSequence,
			Disks:      restore.Disks,
		}
	}
	for _, disk := range assigned.Disks {
		want.Settings.BootDisk = cmp.Or(want.Settings.BootDisk, string(disk.ID))
		want.Disks = append(want.Disks, &runtimev1.Disk{Id: string(disk.ID), Serial: disk.Device})
	}
	for _, nic := range assigned.Interfaces {
		network := &runtimev1.Network{Id: string(nic.Network), Vni: uint32(nic.VNI), Ranges: nic.Ranges, Outbound: nic.Settings.Outbound}
		for _, server := range nic.Settings.DNS {
			network.Dns = append(network.Dns, string(server))
		}
		want.Settings.PrimaryInterface = cmp.Or(want.Settings.PrimaryInterface, nic.ID())
		want.NetworkInterfaces = append(want.NetworkInterfaces, &runtimev1.NetworkInterface{Address: nic.Address, Network: network})
	}
	return want
}

var powers = map[v1alpha1.Power]runtimev1.Power{
	v1alpha1.PowerOn:        runtimev1.Power_POWER_ON,
	v1alpha1.PowerHibernate: runtimev1.Power_POWER_HIBERNATE,
	v1alpha1.PowerOff:       runtimev1.Power_POWER_OFF,
}

var states = map[runtimev1.State]v1alpha1.HostState{
	runtimev1.State_STATE_STARTING:   v1alpha1.HostStarting,
	runtimev1.State_STATE_RUNNING:    v1alpha1.HostRunning,
	runtimev1.State_STATE_SAVING:     v1alpha1.HostSaving,
	runtimev1.State_STATE_HIBERNATED: v1alpha1.HostHibernated,
	runtimev1.State_STATE_STOPPING:   v1alpha1.HostStopping,
	runtimev1.State_STATE_STOPPED:    v1alpha1.HostStopped,
}

// describe fills in host from the runtime's instance.
func (a *Agent) describe(ctx context.Context, host *v1alpha1.HostStatus, have *runtimev1.Instance) {
	status := have.GetStatus()
	host.State = states[status.GetState()]
	// If the runtime does not give its name now, a later pass fills the ID in.
	if about, err := a.runtime.Status(ctx, &runtimev1.StatusRequest{}); err == nil {
		host.InstanceID = about.GetName() + "://" + have.GetId()
	}
	host.Size = v1alpha1.MachineSize{CPUs: status.GetCpus(), MemoryBytes: status.GetMemoryBytes()}
	host.BootToken = status.GetBootToken()
	host.Accelerator = status.GetAccelerator()
	host.SavedBytes = status.GetSavedBytes()
	host.MemoryLost = health.Clip(status.GetMemoryLost())
	host.Silent = status.GetSilent()
	host.Restored = status.GetRestored()
	host.ClockBehind = status.GetClockBehind()
	if problem := status.GetProblem(); problem != nil {
		host.Problem = &v1alpha1.HostProblem{Reason: problem.GetReason(), Message: health.Clip(problem.GetMessage())}
	}
	ids := slices.Clone(status.GetDevices())
	for _, disk := range have.GetDisks() {
		ids = append(ids, disk.GetId())
	}
	for _, nic := range have.GetNetworkInterfaces() {
		ids = append(ids, nic.DeviceID())
	}
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		host.Devices = append(host.Devices, v1alpha1.HostDevice{ID: id, Attached: slices.Contains(status.GetDevices(), id)})
	}
}
