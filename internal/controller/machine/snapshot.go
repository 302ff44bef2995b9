package machine

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/driver"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/restore"
)

type snapshotReconciler struct{ *Family }

type snapshotPass = driver.Pass[*v1alpha1.Snapshot]

func (f *Family) snapshotKind() driver.Kind[*v1alpha1.Snapshot] {
	r := snapshotReconciler{f}
	return driver.Kind[*v1alpha1.Snapshot]{Reconcile: r.reconcile, Finalize: r.finalize}
}

// reconcile assigns a new Snapshot to its machine's host, which takes it. From then on it follows that machine between Fleets.
func (r snapshotReconciler) reconcile(ctx context.Context, p *snapshotPass) error {
	snapshot := p.Object
	status := &snapshot.Status
	if err := r.Client.SetFinalizer(ctx, hostFinalizer, true, p.Stored, snapshot); err != nil {
		return err
	}
	observeSnapshot(snapshot)
	if status.TakenAt == nil {
		p.Report.Add(r.assign(ctx, p))
		p.RequeueAfter(roomRecheck)
	} else {
		r.move(ctx, p)
		p.AfterStatus(func(ctx context.Context) error {
			state := restore.State{Origin: status.Origin, Fleet: status.Fleet, Snapshot: status.Source, TakenAt: status.TakenAt}
			return state.Keep(ctx, r.Client, snapshot)
		})
	}

	holds := "its machine's disks"
	switch host := status.Host; {
	case host != nil && host.Problem != nil:
		p.Report.Add(health.Stalled(host.Problem.Reason, "%s", host.Problem.Message))
	case host == nil && status.Fleet != "":
		p.Report.Add(health.Waiting(v1alpha1.ReasonSnapshotNotReady, "waiting for the Fleet %s", status.Fleet))
	case host != nil && host.Accelerator != "":
		holds = "its machine's memory and disks"
	}
	p.SetReady(v1alpha1.ReasonAvailable, holds+", in "+bytesText(status.SizeBytes))
	return nil
}

// observeSnapshot fills in status from the host's report or, after a restore from backup, from the annotation.
func observeSnapshot(snapshot *v1alpha1.Snapshot) {
	status := &snapshot.Status
	if restored := identify(snapshot, &status.HostIdentity); status.Source == nil && restored.Snapshot != nil {
		status.Source = restored.Snapshot
		status.Fleet = restored.Fleet
		status.TakenAt = restored.TakenAt
	}
	if host := status.Host; host != nil && host.TakenAt != nil {
		status.TakenAt = host.TakenAt
		status.SizeBytes = host.StoredBytes
	}
}

// assign gives the Snapshot to its machine's host, if the quota and that host have room for the most that it can take.
func (r snapshotReconciler) assign(ctx context.Context, p *snapshotPass) error {
	snapshot := p.Object
	status := &snapshot.Status
	if status.Fleet != "" && (status.Host == nil || status.Host.Problem == nil) {
		return nil
	}
	// The machine does not begin to move between this check and the assignment.
	p.LockUntilStatus(&r.allocationLock)
	var instance v1alpha1.Instance
	if err := r.get(ctx, snapshot.Namespace, snapshot.Spec.InstanceRef.Name, &instance); err != nil {
		return err
	}
	assigned, host := instance.Status.Assignment, instance.Status.Host
	pending, _ := pendingRestore(&instance)
	if assigned == nil || host == nil || host.ObservedRevision != assigned.Revision || instance.Status.IsCopying() || pending != "" {
		return health.Waiting(v1alpha1.ReasonSnapshotNotReady, "waiting for the Instance %s to settle on a host", instance.Name)
	}
	var fleet v1alpha1.Fleet
	if err := r.get(ctx, "", v1alpha1.ObjectName(instance.Status.Fleet), &fleet); err != nil {
		return err
	}
	most := rootDisk(&instance).storage + host.Size.MemoryBytes
	for _, disk := range assigned.Disks {
		most += disk.SizeBytes
	}
	more := usage{storage: most - status.SizeBytes}
	lack, err := lackOfRoom(ctx, r.Client, snapshot.Namespace, &fleet, more)
	if err != nil {
		return err
	}
	if lack != "" {
		return health.Waiting(v1alpha1.ReasonNoRoom, "the Fleet %s has no room for %s; delete another Snapshot there", fleet.Name, lack)
	}
	status.Fleet = fleet.Name
	status.SizeBytes = most
	status.Source = sourceOf(&instance, snapshot.Name)
	return nil
}

func sourceOf(instance *v1alpha1.Instance, snapshot string) *v1alpha1.SnapshotSource {
	spec := instance.Spec.DeepCopy()
	source := &v1alpha1.SnapshotSource{
		ID:            instance.Status.ID,
		RootDiskBytes: rootDisk(instance).storage,
		Disks:         slices.Clone(instance.Status.Assignment.Disks),
		CloneSpec: v1alpha1.InstanceSpec{
			PowerSpec:         v1alpha1.PowerSpec{Sleep: spec.Sleep},
			SnapshotRef:       &v1alpha1.NameRef{Name: v1alpha1.ObjectName(snapshot)},
			InstanceTypeRef:   spec.InstanceTypeRef,
			FleetSelector:     spec.FleetSelector,
			Tolerations:       spec.Tolerations,
			RootDiskSize:      spec.RootDiskSize,
			NetworkInterfaces: spec.NetworkInterfaces,
			Ports:             spec.Ports,
			AllowFrom:         spec.AllowFrom,
			ShutdownTimeout:   spec.ShutdownTimeout,
		},
	}
	for i := range source.CloneSpec.NetworkInterfaces {
		source.CloneSpec.NetworkInterfaces[i].IPs = nil
	}
	for _, disk := range source.Disks {
		source.CloneSpec.Disks = append(source.CloneSpec.Disks, v1alpha1.InstanceDisk{
			Name:      disk.Name,
			Device:    disk.Device,
			EmptyDisk: &v1alpha1.EmptyDisk{SizeLimit: resource.NewQuantity(disk.SizeBytes, resource.BinarySI)},
		})
	}
	return source
}

// move takes the Snapshot to the Fleet of its machine, which can be restored only there. One whose machine is gone moves only from a
// Fleet that is being emptied.
func (r snapshotReconciler) move(ctx context.Context, p *snapshotPass) {
	snapshot := p.Object
	m := mover[*v1alpha1.Snapshot]{Family: r.Family, Pass: p, isAtRest: true}
	var instance v1alpha1.Instance
	err := r.get(ctx, snapshot.Namespace, snapshot.Spec.InstanceRef.Name, &instance)
	if err == nil && snapshot.Status.Source != nil && instance.Status.ID == snapshot.Status.Source.ID {
		m.target = instance.Status.Fleet
		if m.target == snapshot.Status.Fleet && snapshot.Status.Move == nil {
			m.clear()
			return
		}
	}
	m.run(ctx, func() (demand, []string, error) {
		d := demand{pins: map[string]string{}, now: usage{storage: snapshot.Status.SizeBytes}}
		if m.target != "" {
			d.tolerations = tolerateAll
		}
		return d, nil, r.checkUnused(ctx, snapshot, snapshot.Status.Fleet)
	})
}

// checkUnused returns a problem while a machine has yet to be made from the Snapshot. With a fleet, only the machines there count.
func (r snapshotReconciler) checkUnused(ctx context.Context, snapshot *v1alpha1.Snapshot, fleet string) error {
	var users v1alpha1.InstanceList
	err := r.Client.List(ctx, &users, client.InNamespace(snapshot.Namespace), client.MatchingFields{snapshotIndex: snapshot.Name})
	if err != nil {
		return health.Unobserved("the Instances that need it", err)
	}
	var names []string
	for i := range users.Items {
		if user := &users.Items[i]; user.DeletionTimestamp == nil && (fleet == "" || user.Status.Fleet == fleet) {
			names = append(names, user.Name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	slices.Sort(names)
	return health.Waiting(v1alpha1.ReasonDeleting, "it is kept until %s has been made from it, or is deleted", health.Some(names))
}

// finalize removes the finalizer once no machine needs the Snapshot, and its host has deleted it or is itself gone.
func (r snapshotReconciler) finalize(ctx context.Context, p *snapshotPass) error {
	snapshot := p.Object
	status := &snapshot.Status
	observeSnapshot(snapshot)
	p.RequeueAfter(roomRecheck)
	if status.Move != nil {
		r.move(ctx, p)
		return health.Waiting(v1alpha1.ReasonDeleting, "waiting for its move to end")
	}
	p.LockUntilStatus(&r.allocationLock)
	if !status.Released && status.TakenAt != nil {
		if err := r.checkUnused(ctx, snapshot, ""); err != nil {
			return err
		}
	}
	status.Released = true
	return r.releaseFinalizer(ctx, p.Stored, snapshot, status.Host != nil && status.Host.Deleted)
}
