package machine

import (
	"context"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/driver"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/restore"
)

type diskReconciler struct{ *Family }

type diskPass = driver.Pass[*v1alpha1.Disk]

func (f *Family) diskKind() driver.Kind[*v1alpha1.Disk] {
	r := diskReconciler{f}
	return driver.Kind[*v1alpha1.Disk]{Reconcile: r.reconcile, Finalize: r.reconcile}
}

// reconcile unbinds a Disk that its Instance no longer uses. Then it provisions the Disk or, if it is being deleted,
// waits for its host to remove it.
func (r diskReconciler) reconcile(ctx context.Context, p *diskPass) error {
	disk := p.Object
	status := &disk.Status
	status.Gateway = new(r.Gateway)
	restored := identify(disk, &status.HostIdentity)
	p.Report.Add(r.release(ctx, disk))
	r.move(ctx, p)
	if disk.DeletionTimestamp != nil {
		p.Report.Add(r.finalize(ctx, p.Stored, disk))
	} else {
		p.Report.Add(r.provision(ctx, p, restored.Fleet != ""))
	}
	if host := status.Host; host != nil && host.Problem != nil {
		p.Report.Add(health.Stalled(host.Problem.Reason, "%s", host.Problem.Message))
	} else if status.Fleet != "" && (host == nil || host.SizeBytes < status.SizeBytes) {
		p.Report.Add(health.Waiting(v1alpha1.ReasonBooting, "the Fleet %s is making it", status.Fleet))
	}
	if p.Report.Worst() != nil {
		p.RequeueAfter(roomRecheck)
	}

	if status.Fleet == "" {
		p.SetReady(v1alpha1.ReasonAvailable, "it will be made where its first Instance is")
		return nil
	}
	p.SetReady(v1alpha1.ReasonAvailable, "it is on the Fleet "+status.Fleet)
	p.AfterStatus(func(ctx context.Context) error {
		return restore.State{Origin: status.Origin, Fleet: status.Fleet}.Keep(ctx, r.Client, disk)
	})
	return nil
}

// provision grants a Disk its requested size, and schedules it unless it waits for its first Instance.
func (r diskReconciler) provision(ctx context.Context, p *diskPass, restored bool) error {
	if err := r.Client.SetFinalizer(ctx, hostFinalizer, true, p.Stored, p.Object); err != nil {
		return err
	}
	if err := r.grant(ctx, p); err != nil {
		return err
	}
	return r.place(ctx, p, restored)
}

// move takes a Disk that no Instance has to the Fleet that it should be on. Any other Disk goes where its Instance does.
func (r diskReconciler) move(ctx context.Context, p *diskPass) {
	disk := p.Object
	m := mover[*v1alpha1.Disk]{Family: r.Family, Pass: p, target: nameOf(disk.Spec.FleetRef), isAtRest: true}
	if disk.Status.Move == nil && (disk.Status.InstanceRef != nil || disk.Status.Host == nil) {
		m.clear()
		return
	}
	m.run(ctx, func() (demand, []string, error) {
		d := demand{pins: map[string]string{}}
		if m.target != "" {
			d.tolerations = tolerateAll
		}
		err := r.forNewPlace(ctx, &d, disk)
		return d, nil, err
	})
}

// release unbinds a Disk once its Instance no longer uses it.
func (r diskReconciler) release(ctx context.Context, disk *v1alpha1.Disk) error {
	boundTo := disk.Status.InstanceRef
	if boundTo == nil {
		return nil
	}
	var user v1alpha1.Instance
	err := r.Client.Get(ctx, client.ObjectKey{Namespace: disk.Namespace, Name: boundTo.Name}, &user)
	if client.IgnoreNotFound(err) != nil {
		return health.Unobserved("Instance "+boundTo.Name, err)
	}
	// Test our finalizer, not whether the Instance exists. With foreground deletion, it exists until its Disks are gone.
	removed := user.DeletionTimestamp != nil && !slices.Contains(user.Finalizers, hostFinalizer)
	if user.UID != boundTo.UID || removed || !mayUseDisk(&user, disk) {
		disk.Status.InstanceRef = nil
	}
	return nil
}

// mayUseDisk reports whether instance lists disk, or its host has yet to confirm that the guest no longer has it.
func mayUseDisk(instance *v1alpha1.Instance, disk *v1alpha1.Disk) bool {
	status := &instance.Status
	switch {
	case slices.Contains(devicesOf(status), string(disk.Status.ID)), slices.Contains(disksNamedBy(instance), disk.Name):
		return true
	case status.Move != nil && slices.Contains(status.Move.Disks, disk.Name):
		return true
	case status.Assignment == nil:
		return false
	case status.Host == nil:
		return true
	}
	return status.Host.ObservedRevision != status.Assignment.Revision && status.Host.State != v1alpha1.HostAwaitingSecrets
}

// grant raises status.sizeBytes to the requested size, if the quota and the Disk's Fleet have room.
func (r diskReconciler) grant(ctx context.Context, p *diskPass) error {
	disk := p.Object
	more := usage{storage: disk.Spec.Resources.Storage.Value() - disk.Status.SizeBytes}
	if more.storage <= 0 {
		return nil
	}
	if disk.Spec.TypeRef != nil {
		if err := r.get(ctx, "", disk.Spec.TypeRef.Name, &v1alpha1.DiskType{}); err != nil {
			return err
		}
	}
	p.LockUntilStatus(&r.allocationLock)
	var fleet *v1alpha1.Fleet
	if disk.Status.Fleet != "" {
		fleet = &v1alpha1.Fleet{}
		if err := r.get(ctx, "", v1alpha1.ObjectName(disk.Status.Fleet), fleet); err != nil {
			return err
		}
	}
	lack, err := lackOfRoom(ctx, r.Client, disk.Namespace, fleet, more)
	if err != nil {
		return err
	}
	if lack != "" {
		return health.Waiting(v1alpha1.ReasonNoRoom, "it cannot grow, since the Fleet %s has no room for %s", disk.Status.Fleet, lack)
	}
	disk.Status.SizeBytes += more.storage
	return nil
}

// place schedules a Disk that is immediate, restored or has a fleetRef. Any other Disk goes to the Fleet of its first
// Instance.
func (r diskReconciler) place(ctx context.Context, p *diskPass, restored bool) error {
	disk := p.Object
	pinned := restored || disk.Spec.FleetRef != nil
	if disk.Status.Fleet != "" || !disk.Spec.Immediate && !pinned {
		return nil
	}
	d := demand{pins: map[string]string{}}
	if pinned {
		// Ignore the Fleet's taints. An Instance still has to tolerate them to use the Disk there.
		d.tolerations = tolerateAll
	}
	if err := r.forDisk(ctx, &d, disk); err != nil {
		return err
	}
	p.LockUntilStatus(&r.allocationLock)
	fleet, err := r.schedule(ctx, d)
	if err == nil {
		disk.Status.Fleet = fleet.Name
	}
	return err
}

// finalize removes the finalizer once no Instance uses the Disk, and its host has deleted it or is itself gone.
func (r diskReconciler) finalize(ctx context.Context, stored, disk *v1alpha1.Disk) error {
	status := &disk.Status
	if boundTo := status.InstanceRef; boundTo != nil {
		return health.Waiting(v1alpha1.ReasonDeleting, "the Instance %s still has it; remove it there and, if that sleeps, wake it",
			boundTo.Name)
	}
	if status.Move != nil {
		return health.Waiting(v1alpha1.ReasonDeleting, "waiting for its move to end")
	}
	return r.releaseFinalizer(ctx, stored, disk, status.Host != nil && status.Host.Deleted)
}
