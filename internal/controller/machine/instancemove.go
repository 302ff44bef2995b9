package machine

import (
	"context"
	"errors"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// move takes the next step of a move, and reports whether the machine must be kept hibernated and unchanged for it.
func (p *pass) move(ctx context.Context) (isHeld bool) {
	status := &p.instance.Status
	if status.Assignment == nil {
		return false
	}
	mover[*v1alpha1.Instance]{
		Family:   p.Family,
		Pass:     p.basePass,
		target:   nameOf(p.instance.Spec.FleetRef),
		isAtRest: isDown(status) && status.Assignment.Power == v1alpha1.PowerHibernate,
	}.run(ctx, func() (demand, []string, error) { return p.planMove(ctx) })
	// The pass that changes status.fleet still has the old Fleet.
	return status.IsCopying() || status.Fleet != p.Stored.Status.Fleet
}

// holdForMove hibernates the machine, and leaves the rest of its assignment as it is.
func (p *pass) holdForMove() {
	status := &p.instance.Status
	if status.Assignment.Power != v1alpha1.PowerHibernate {
		status.Assignment.Power = v1alpha1.PowerHibernate
		status.Assignment.Revision++
	}
}

// planMove returns what the machine needs of another Fleet, and the names of its Disks.
func (p *pass) planMove(ctx context.Context) (d demand, names []string, _ error) {
	status := &p.instance.Status
	_, host := p.onHost()
	switch snapshot, _ := pendingRestore(p.instance); {
	case host.InstanceID == "":
		return d, nil, errors.New("its host has yet to create it")
	case snapshot != "":
		return d, nil, errors.New("it moves once it has been restored from the Snapshot " + snapshot)
	}
	if err := p.awaitSnapshots(ctx); err != nil {
		return d, nil, err
	}
	d = demand{
		pins:        map[string]string{},
		selectors:   []map[string]string{p.instance.Spec.FleetSelector},
		tolerations: p.instance.Spec.Tolerations,
		now:         usageOf(p.instance),
		awake:       running(status.Assignment.Size, host),
		needsKVM:    host.Accelerator == "kvm",
	}
	var disks v1alpha1.DiskList
	err := p.Client.List(ctx, &disks, client.InNamespace(p.instance.Namespace), client.MatchingFields{diskIndex: p.instance.Name})
	if err != nil {
		return d, nil, health.Unobserved("its Disks", err)
	}
	for i := range disks.Items {
		if disk := &disks.Items[i]; disk.Status.InstanceRef.UID == p.instance.UID {
			names = append(names, disk.Name)
			err = errors.Join(err, p.forNewPlace(ctx, &d, disk))
		}
	}
	slices.Sort(names)
	return d, names, err
}

// awaitSnapshots fails while the machine's host is taking a snapshot of it.
func (p *pass) awaitSnapshots(ctx context.Context) error {
	var snapshots v1alpha1.SnapshotList
	err := p.Client.List(ctx, &snapshots, client.InNamespace(p.instance.Namespace), client.MatchingFields{sourceIndex: p.instance.Name})
	for i := range snapshots.Items {
		status := &snapshots.Items[i].Status
		if status.Fleet != "" && status.TakenAt == nil && (status.Host == nil || status.Host.Problem == nil) {
			return errors.New("it moves once the Snapshot " + snapshots.Items[i].Name + " has been taken")
		}
	}
	return health.Unobserved("its Snapshots", err)
}
