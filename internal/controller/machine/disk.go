package machine

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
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

// reconcile frees a Disk that its Instance has given up, and then provisions it or, if it is being deleted, waits for
// its host to remove it.
func (r diskReconciler) reconcile(ctx context.Context, p *diskPass) error {
	disk := p.Object
	status := &disk.Status
	status.Gateway = new(r.Gateway)
	recalled := identify(disk, &status.HostIdentity)
	p.Report.Add(r.release(ctx, disk))
	if disk.DeletionTimestamp != nil {
		p.Report.Add(r.finalize(ctx, p.Stored, disk))
	} else {
		p.Report.Add(r.provision(ctx, p, recalled.Fleet != ""))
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

// provision grants a Disk its size, and places one that does not wait for an Instance.
func (r diskReconciler) provision(ctx context.Context, p *diskPass, restored bool) error {
	if err := r.Client.SetFinalizer(ctx, hostFinalizer, true, p.Stored, p.Object); err != nil {
		return err
	}
	if err := r.grant(ctx, p); err != nil {
		return err
	}
	return r.place(ctx, p, restored)
}

// release ends a claim only once the holder's host has said that the guest no longer has the disk.
func (r diskReconciler) release(ctx context.Context, disk *v1alpha1.Disk) error {
	claim := disk.Status.InstanceRef
	if claim == nil {
		return nil
	}
	var holder v1alpha1.Instance
	err := r.Client.Get(ctx, client.ObjectKey{Namespace: disk.Namespace, Name: claim.Name}, &holder)
	if client.IgnoreNotFound(err) != nil {
		return health.Unobserved("Instance "+claim.Name, err)
	}
	// One that is deleted in the foreground stays until its Disks have gone.
	removed := holder.DeletionTimestamp != nil && !slices.Contains(holder.Finalizers, hostFinalizer)
	status := &holder.Status
	if holder.UID == claim.UID && !removed && (slices.Contains(devicesOf(status), string(disk.Status.ID)) ||
		slices.ContainsFunc(holder.Spec.Disks, func(entry v1alpha1.InstanceDisk) bool { return diskName(&holder, entry) == disk.Name }) ||
		status.Assignment != nil &&
			(status.Host == nil ||
				status.Host.ObservedRevision != status.Assignment.Revision && status.Host.State != v1alpha1.HostAwaitingSecrets)) {
		return nil
	}
	disk.Status.InstanceRef = nil
	return nil
}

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
	p.LockUntilStatus(&r.ledger)
	if err := checkQuota(ctx, r.Client, disk.Namespace, more); err != nil {
		return err
	}
	if disk.Status.Fleet != "" {
		var fleet v1alpha1.Fleet
		if err := r.get(ctx, "", v1alpha1.ObjectName(disk.Status.Fleet), &fleet); err != nil {
			return err
		}
		if free, err := freeOn(ctx, r.Client, &fleet); err != nil {
			return err
		} else if lack := more.lacks(free); lack != "" {
			return health.Waiting(v1alpha1.ReasonNoRoom, "it cannot grow, since the Fleet %s has no room for %s", fleet.Name, lack)
		}
	}
	disk.Status.SizeBytes += more.storage
	return nil
}

func (r diskReconciler) place(ctx context.Context, p *diskPass, restored bool) error {
	disk := p.Object
	pinned := restored || disk.Spec.FleetRef != nil
	if disk.Status.Fleet != "" || !disk.Spec.Immediate && !pinned {
		return nil
	}
	d := demand{pins: map[string]string{}}
	if pinned {
		// Only an Instance that tolerates its taints can use it there.
		d.tolerations = []v1alpha1.Toleration{{}}
	}
	if err := r.forDisk(ctx, &d, disk); err != nil {
		return err
	}
	p.LockUntilStatus(&r.ledger)
	fleet, err := r.schedule(ctx, d)
	if err == nil {
		disk.Status.Fleet = fleet.Name
	}
	return err
}

func (r diskReconciler) finalize(ctx context.Context, stored, disk *v1alpha1.Disk) error {
	status := &disk.Status
	if claim := status.InstanceRef; claim != nil {
		return health.Waiting(v1alpha1.ReasonDeleting, "the Instance %s still has it; remove it there and, if that sleeps, wake it",
			claim.Name)
	}
	if status.Fleet != "" && (status.Host == nil || !status.Host.Deleted) {
		if err := r.Client.Get(ctx, client.ObjectKey{Name: status.Fleet}, &v1alpha1.Fleet{}); !apierrors.IsNotFound(err) {
			return health.Waiting(v1alpha1.ReasonDeleting, "waiting for the Fleet %s to remove it", status.Fleet)
		}
	}
	return r.Client.SetFinalizer(ctx, hostFinalizer, false, stored, disk)
}
