package machine

import (
	"context"
	"slices"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/restore"
)

// restoredOf returns the sequence of the latest restore that has been done. The annotation has it for a machine that has lost its
// status in a backup.
func restoredOf(instance *v1alpha1.Instance) int64 {
	if host := instance.Status.Host; host != nil && host.InstanceID != "" {
		return host.Restored
	}
	return restore.Of(instance).Restored
}

// pendingRestore returns the Snapshot that the machine has yet to be made from or taken back to, or "".
func pendingRestore(instance *v1alpha1.Instance) (snapshot string, sequence int64) {
	spec := &instance.Spec
	if spec.SnapshotRef == nil && spec.Restore == nil {
		return "", 0
	}
	switch done := restoredOf(instance); {
	case spec.SnapshotRef != nil && done < v1alpha1.CloneSequence:
		return string(spec.SnapshotRef.Name), v1alpha1.CloneSequence
	case spec.Restore != nil && spec.Restore.RequestedAt.Unix() > max(done, v1alpha1.CloneSequence):
		return string(spec.Restore.SnapshotRef.Name), spec.Restore.RequestedAt.Unix()
	}
	return "", 0
}

// findSnapshot returns the Snapshot of a pending restore if that can be used now, and nil if no restore is pending.
func (p *pass) findSnapshot(ctx context.Context) (*v1alpha1.Snapshot, error) {
	name, sequence := pendingRestore(p.instance)
	if name == "" {
		return nil, nil
	}
	// A Snapshot is neither released nor moved between this check and the assignment.
	p.LockUntilStatus(&p.allocationLock)
	snapshot := &v1alpha1.Snapshot{}
	if err := p.get(ctx, p.instance.Namespace, v1alpha1.ObjectName(name), snapshot); err != nil {
		return nil, err
	}
	status := &snapshot.Status
	isClone := sequence == v1alpha1.CloneSequence
	switch fleet := p.instance.Status.Fleet; {
	case status.Released:
		return nil, health.Stalled(v1alpha1.ReasonNotFound, "the Snapshot %s is being deleted; name another", name)
	case status.TakenAt == nil:
		return nil, health.Waiting(v1alpha1.ReasonSnapshotNotReady, "the Snapshot %s has not been taken yet", name)
	case !isClone && status.Source.ID != p.instance.Status.ID:
		return nil, health.Stalled(v1alpha1.ReasonSnapshotMismatch,
			"the Snapshot %s is of another machine; remove spec.restore, and make a clone of it instead", name)
	case status.IsCopying() || fleet != "" && fleet != status.Fleet:
		return nil, health.Waiting(v1alpha1.ReasonSnapshotNotReady, "waiting for the Snapshot %s to move between Fleets", name)
	case isClone && status.Source.RootDiskBytes > p.instance.Spec.RootDiskSize.Value():
		return nil, health.Stalled(v1alpha1.ReasonSnapshotMismatch, "the root disk in the Snapshot %s has %s; set rootDiskSize to that or more",
			name, bytesText(status.Source.RootDiskBytes))
	}
	return snapshot, nil
}

// assignRestore matches each of the Snapshot's disks with one of those that the machine is assigned. A clone must have a new Disk in
// its place, so that nobody's data is overwritten. Any other machine must still have the very same.
func assignRestore(instance *v1alpha1.Instance, snapshot *v1alpha1.Snapshot, disks []v1alpha1.AssignedDisk) (*v1alpha1.AssignedRestore, error) {
	if snapshot == nil {
		return nil, nil
	}
	_, sequence := pendingRestore(instance)
	assigned := &v1alpha1.AssignedRestore{Snapshot: snapshot.Name, ID: snapshot.Status.ID, Sequence: sequence}
	for _, was := range snapshot.Status.Source.Disks {
		isClone := sequence == v1alpha1.CloneSequence
		isNew := slices.ContainsFunc(instance.Spec.Disks, func(entry v1alpha1.InstanceDisk) bool {
			return entry.Name == was.Name && entry.DiskRef == nil
		})
		at := slices.IndexFunc(disks, func(is v1alpha1.AssignedDisk) bool {
			isMatch := isClone && isNew && is.Name == was.Name || !isClone && is.ID == was.ID
			return isMatch && is.Device == was.Device && is.SizeBytes >= was.SizeBytes
		})
		switch {
		case at < 0 && isClone:
			return nil, health.Stalled(v1alpha1.ReasonSnapshotMismatch,
				"the Snapshot %s has a disk that it lacks; add to disks: {name: %s, device: %s, emptyDisk: {sizeLimit: %d}}",
				snapshot.Name, was.Name, was.Device, was.SizeBytes)
		case at < 0:
			return nil, health.Stalled(v1alpha1.ReasonSnapshotMismatch,
				"it is left as it was, because it no longer has the Disk %s as the device %s; attach that again, or make a clone "+
					"instead; to give up, remove spec.restore", was.Disk, was.Device)
		}
		if assigned.Disks == nil {
			assigned.Disks = map[string]string{}
		}
		assigned.Disks[string(was.ID)] = string(disks[at].ID)
	}
	return assigned, nil
}
