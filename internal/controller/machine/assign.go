package machine

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

const mebibyte = 1 << 20

// assign updates status.assignment. The first assignment is made only when everything that the machine needs is
// available. In later ones, an unavailable part is reported and left as it was, so that it does not affect the other
// parts.
func (p *pass) assign(ctx context.Context, verdict power.Verdict) {
	status := &p.instance.Status
	old := status.Assignment
	next := cmp.Or(old.DeepCopy(), &v1alpha1.Assignment{})
	wanted := p.powerFor(verdict)

	var kind v1alpha1.InstanceType
	size := next.Size
	typeErr := p.get(ctx, "", p.instance.Spec.InstanceTypeRef.Name, &kind)
	if typeErr == nil {
		size = v1alpha1.MachineSize{
			CPUs:        kind.Capabilities.CPU.Value(),
			MemoryBytes: (kind.Capabilities.Memory.Value() + mebibyte - 1) / mebibyte * mebibyte,
		}
	}
	disks, diskErrs := p.findDisks(ctx)
	interfaces, interfaceErrs := p.assignInterfaces(ctx, next.Interfaces)
	snapshot, snapshotErr := p.findSnapshot(ctx)
	if snapshotErr = p.refuseRestore(snapshotErr); p.refusal() != nil {
		snapshot = nil
	}
	complete := true
	for _, err := range slices.Concat([]error{typeErr, snapshotErr}, diskErrs, interfaceErrs) {
		if err != nil {
			p.Report.Add(err)
			complete = false
		}
	}
	if old == nil {
		if !complete {
			return
		}
		if err := p.place(ctx, size, wanted, disks, snapshot); err != nil {
			p.Report.Add(err)
			return
		}
		next.Power = wanted
		next.Size = size
		next.RootDiskBytes = rootDiskRequest(p.instance)
	} else {
		p.admit(ctx, next, size, wanted)
		p.growRootDisk(ctx, next)
	}
	assignedDisks, bound := p.bindDisks(ctx, disks, next.Disks)
	if old == nil && !bound {
		return
	}
	restore, err := assignRestore(p.instance, snapshot, assignedDisks)
	if err != nil {
		p.Report.Add(p.refuseRestore(err))
	}
	if old == nil && err != nil {
		return
	}
	// A clone has nothing to boot from without its snapshot, so it keeps that whatever has gone wrong.
	if _, sequence := pendingRestore(p.instance); restore != nil || sequence != v1alpha1.CloneSequence {
		next.Restore = restore
	}
	next.Disks = assignedDisks
	next.Interfaces = interfaces
	next.BootToken = health.ClipTo(p.instance.Annotations[v1alpha1.AnnotationRestart], 64)
	if !equality.Semantic.DeepEqual(old, next) {
		next.Revision++
	}
	status.Assignment = next
	if old == nil {
		status.Fleet = p.fleet.Name
	}
}

// powerFor returns the power state that the host should put the machine in.
func (p *pass) powerFor(verdict power.Verdict) v1alpha1.Power {
	switch {
	case p.draining() && verdict.Depth == power.DepthRunning:
		p.Report.Add(health.Waiting(v1alpha1.ReasonFleetDraining,
			"its host %s is being drained; it starts once an administrator has run dormouse fleet uncordon",
			p.fleet.Name))
	case verdict.Depth == power.DepthRunning:
		return v1alpha1.PowerOn
	case p.instance.Spec.Power == v1alpha1.PowerOff && !p.draining():
		return v1alpha1.PowerOff
	}
	return v1alpha1.PowerHibernate
}

// place schedules a machine that has no Fleet yet.
func (p *pass) place(
	ctx context.Context,
	size v1alpha1.MachineSize,
	wanted v1alpha1.Power,
	disks map[v1alpha1.DeviceName]*v1alpha1.Disk,
	snapshot *v1alpha1.Snapshot,
) (err error) {
	spec := &p.instance.Spec
	d := demand{
		pins:        map[string]string{},
		selectors:   []map[string]string{spec.FleetSelector},
		tolerations: spec.Tolerations,
		now:         rootDisk(p.instance),
		awake:       running(size, nil),
	}
	if wanted == v1alpha1.PowerOn {
		d.now = d.now.plus(d.awake)
	}
	p.LockUntilStatus(&p.allocationLock)
	p.RequeueAfter(roomRecheck)
	if err := checkQuota(ctx, p.Client, p.instance.Namespace, d.now); err != nil {
		return err
	}
	if spec.FleetRef != nil {
		d.pins[string(spec.FleetRef.Name)] = "which fleetRef names"
	}
	d.pinTo(p.restored, "it")
	if snapshot != nil {
		d.pins[snapshot.Status.Fleet] = "where its Snapshot is"
	}
	var errs []error
	for _, disk := range disks {
		errs = append(errs, p.forDisk(ctx, &d, disk))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	p.fleet, err = p.schedule(ctx, d)
	return err
}

// admit sets the power state and size of a machine that already has a Fleet, as far as the Fleet and the quota have
// room.
func (p *pass) admit(ctx context.Context, next *v1alpha1.Assignment, size v1alpha1.MachineSize, wanted v1alpha1.Power) {
	status := &p.Stored.Status
	saved := status.Host != nil && status.Host.State == v1alpha1.HostHibernated
	// Stopping needs no room, except that a hibernated guest has to be resumed before it can shut down.
	if wanted != v1alpha1.PowerOn && (wanted != v1alpha1.PowerOff || !saved) {
		next.Power = wanted
		// Do not resize a hibernated guest. It resumes at its old size, which may be all that there is room for.
		if isDown(status) && !saved {
			next.Size = size
		}
		return
	}
	has := usageOf(p.Stored).minus(rootDisk(p.Stored))
	if err := p.findRoom(ctx, running(size, status.Host).minus(has)); err != nil {
		p.Report.Add(err)
		// If the new size does not fit, try to run at the old size.
		size = next.Size
		if p.findRoom(ctx, running(size, status.Host).minus(has)) != nil {
			return
		}
	}
	next.Power = wanted
	next.Size = size
}

// growRootDisk grants the root disk its requested size, if the Fleet and the quota have room.
func (p *pass) growRootDisk(ctx context.Context, next *v1alpha1.Assignment) {
	requested := rootDiskRequest(p.instance)
	if err := p.findRoom(ctx, usage{storage: requested}.minus(rootDisk(p.Stored))); err != nil {
		p.Report.Add(err)
		return
	}
	next.RootDiskBytes = requested
}

// findRoom returns a problem unless both the machine's Fleet and the namespace's quota have room for more.
func (p *pass) findRoom(ctx context.Context, more usage) error {
	if more.cpus <= 0 && more.memory <= 0 && more.storage <= 0 {
		return nil
	}
	if problem := p.fleetProblem(); problem != nil {
		return problem
	}
	p.LockUntilStatus(&p.allocationLock)
	lack, err := lackOfRoom(ctx, p.Client, p.instance.Namespace, p.fleet, more)
	if lack != "" {
		err = health.Waiting(v1alpha1.ReasonNoRoom, "its host %s has no room for %s; it starts once another machine there sleeps",
			p.fleet.Name, lack)
	}
	if err != nil {
		p.RequeueAfter(roomRecheck)
	}
	return err
}

func (p *pass) fleetProblem() *health.Problem {
	switch name := p.instance.Status.Fleet; {
	case name == "" || isReady(p.fleet):
		return nil
	case p.fleet == nil:
		return health.Stalled(v1alpha1.ReasonFleetNotReady,
			"its host, the Fleet %s, has been deleted, and its disks are there; bring that host back, or delete this Instance",
			name)
	default:
		return health.Waiting(v1alpha1.ReasonFleetNotReady,
			"its host is not ready; an administrator can see why with: kubectl describe fleet %s",
			name)
	}
}
