package machine

import (
	"context"
	"net/netip"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/restore"
)

// identify gives an object its identity if it has none yet, and returns what it remembers.
func identify(object client.Object, identity *v1alpha1.HostIdentity) restore.State {
	if identity.ID == "" {
		identity.ID = restore.ID(object)
		identity.Origin = restore.Origin(object)
	}
	return restore.Of(object)
}

// pinTo holds what has been restored to the Fleet that has its data.
func (d *demand) pinTo(recalled restore.State, what string) {
	if recalled.Fleet != "" {
		d.pins[recalled.Fleet] = "where " + what + " was, by its annotation " + v1alpha1.AnnotationRestoreState
	}
}

// remember must follow the write of status, or a place that was never granted could bind the machine.
func (p *pass) remember(ctx context.Context) error {
	status := &p.instance.Status
	if status.Assignment == nil || p.instance.DeletionTimestamp != nil {
		return nil
	}
	kept := restore.State{Origin: status.Origin, Fleet: status.Fleet, Addresses: map[v1alpha1.DeviceName]netip.Addr{}}
	for _, nic := range status.Assignment.Interfaces {
		if address, err := netip.ParsePrefix(nic.Address); err == nil && nic.Subnet != "" {
			kept.Addresses[nic.Name] = address.Addr()
		}
	}
	for _, entry := range p.instance.Spec.Disks {
		if entry.DiskRef == nil {
			name := diskName(p.instance, entry)
			assigned := slices.ContainsFunc(status.Assignment.Disks, func(disk v1alpha1.AssignedDisk) bool { return disk.Disk == name })
			// applyDisk has reported one that is awaited.
			_ = kept.TrackData(p.instance, "Disk", name, assigned)
		}
	}
	return kept.Keep(ctx, p.Client, p.instance)
}
