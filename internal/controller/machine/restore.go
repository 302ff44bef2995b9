package machine

import (
	"context"
	"errors"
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
	case spec.Restore != nil && spec.Restore.RequestedAt.Unix() > max(done, refusedOf(instance), v1alpha1.CloneSequence):
		return string(spec.Restore.SnapshotRef.Name), spec.Restore.RequestedAt.Unix()
	}
	return "", 0
}

// refusedOf returns the sequence of the latest restore that has been refused, or 0.
func refusedOf(instance *v1alpha1.Instance) int64 {
	if refused := instance.Status.RefusedRestore; refused != nil {
		return refused.RequestedAt.Unix()
	}
	return 0
}

// refuseRestore gives the pending restore up for good if err, or the host, says that it cannot be done. It returns any other error.
// A clone is never given up, since it has nothing to lose.
func (p *pass) refuseRestore(err error) error {
	_, sequence := pendingRestore(p.instance)
	if sequence <= v1alpha1.CloneSequence {
		return err
	}
	problem, _ := errors.AsType[*health.Problem](err)
	assigned, host := p.onHost()
	if err == nil && assigned.Restore != nil && assigned.Restore.Sequence == sequence && host.ObservedRevision == assigned.Revision {
		problem = p.hostProblem()
	}
	if problem == nil || problem.Reason != v1alpha1.ReasonSnapshotMismatch && problem.Reason != v1alpha1.ReasonRestoreFailed {
		return err
	}
	p.instance.Status.RefusedRestore = &v1alpha1.RefusedRestore{
		RequestedAt: p.instance.Spec.Restore.RequestedAt,
		Reason:      problem.Reason,
		Message:     problem.Message,
	}
	return nil
}

// refusal returns a problem for as long as the spec has a restore that has been refused.
func (p *pass) refusal() *health.Problem {
	request, refused := p.instance.Spec.Restore, p.instance.Status.RefusedRestore
	if request == nil || refused == nil || !request.RequestedAt.Equal(&refused.RequestedAt) {
		return nil
	}
	return health.Stalled(refused.Reason, "%s. This restore is not tried again; ask for another, or remove spec.restore", refused.Message)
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
			"the Snapshot %s is of another machine; make a clone of it instead", name)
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
				"it is left as it was, because it no longer has the Disk %s as the device %s; attach that very Disk again, which a "+
					"new one of its name is not, or make a clone instead", was.Disk, was.Device)
		}
		if assigned.Disks == nil {
			assigned.Disks = map[string]string{}
		}
		assigned.Disks[string(was.ID)] = string(disks[at].ID)
	}
	return assigned, nil
}
