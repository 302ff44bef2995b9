package machine

import (
	"context"
	"net/netip"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/restore"
)

// identify sets an object's identity if it has none yet, and returns the state from its restore annotation.
func identify(object client.Object, identity *v1alpha1.HostIdentity) restore.State {
	if identity.ID == "" {
		identity.ID = restore.ID(object)
		identity.Origin = restore.Origin(object)
	}
	return restore.Of(object)
}

// pinTo pins a restored object to the Fleet that has its data. what names the object in messages.
func (d *demand) pinTo(restored restore.State, what string) {
	if restored.Fleet != "" {
		d.pins[restored.Fleet] = "where " + what + " was, by its annotation " + v1alpha1.AnnotationRestoreState
	}
}

// saveRestoreState records the machine's Fleet, addresses and Disks in its restore annotation. It must run after status
// has been written. Otherwise a failed write could leave the machine pinned to a Fleet that it was never assigned to.
func (p *pass) saveRestoreState(ctx context.Context) error {
	status := &p.instance.Status
	if status.Assignment == nil || p.instance.DeletionTimestamp != nil {
		return nil
	}
	state := restore.State{Origin: status.Origin, Fleet: status.Fleet, Restored: restoredOf(p.instance)}
	state.Addresses = map[v1alpha1.DeviceName]netip.Addr{}
	for _, nic := range status.Assignment.Interfaces {
		if address, err := netip.ParsePrefix(nic.Address); err == nil && nic.Subnet != "" {
			state.Addresses[nic.Name] = address.Addr()
		}
	}
	for _, entry := range p.instance.Spec.Disks {
		if entry.DiskRef == nil {
			name := diskName(p.instance, entry)
			assigned := slices.ContainsFunc(status.Assignment.Disks, func(disk v1alpha1.AssignedDisk) bool { return disk.Disk == name })
			// Ignore the problem of a Disk that has yet to be restored, because applyDisk has reported it.
			_ = state.TrackData(p.instance, "Disk", name, assigned)
		}
	}
	return state.Keep(ctx, p.Client, p.instance)
}
