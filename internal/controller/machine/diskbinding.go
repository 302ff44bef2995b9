package machine

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/restore"
)

var defaultEmptyDisk = resource.MustParse("10Gi")

// diskName returns the name of the Disk for an entry of spec.disks.
func diskName(instance *v1alpha1.Instance, entry v1alpha1.InstanceDisk) string {
	if entry.DiskRef != nil {
		return string(entry.DiskRef.Name)
	}
	return children.UniqueName(validation.DNS1123LabelMaxLength, "", instance.Name, string(entry.Name))
}

func buildDisk(instance *v1alpha1.Instance, entry v1alpha1.InstanceDisk) *v1alpha1.Disk {
	disk := &v1alpha1.Disk{ObjectMeta: metav1.ObjectMeta{Name: diskName(instance, entry)}}
	if entry.EmptyDisk != nil {
		disk.Spec.Resources.Storage = cmp.Or(entry.EmptyDisk.SizeLimit, &defaultEmptyDisk).DeepCopy()
		return disk
	}
	template := entry.Ephemeral.DiskTemplate.DeepCopy()
	disk.Labels = template.Metadata.Labels
	disk.Annotations = template.Metadata.Annotations
	disk.Spec = template.Spec
	return disk
}

// findDisks returns the Disks that are bound or can be bound to the machine, keyed by entry name, and a problem for
// each of the others. It also prunes the Instance's own Disks that the spec no longer lists.
func (p *pass) findDisks(ctx context.Context) (found map[v1alpha1.DeviceName]*v1alpha1.Disk, problems []error) {
	found = map[v1alpha1.DeviceName]*v1alpha1.Disk{}
	for _, entry := range p.instance.Spec.Disks {
		// Keep it by name first, so that a failed read cannot lead to a listed Disk being pruned.
		p.Children.Keep(&v1alpha1.Disk{ObjectMeta: metav1.ObjectMeta{Name: diskName(p.instance, entry)}})
		disk := &v1alpha1.Disk{}
		var err error
		if entry.DiskRef != nil {
			err = p.get(ctx, p.instance.Namespace, entry.DiskRef.Name, disk)
			// If diskRef names a Disk that this Instance owns, orphan the Disk so that it outlives the Instance.
			if err == nil && p.Children.Owns(disk) {
				err = p.Children.Disown(ctx, disk)
			}
		} else {
			disk = buildDisk(p.instance, entry)
			err = p.applyDisk(ctx, disk)
		}
		if err == nil {
			err = p.checkBindable(disk)
		}
		problems = append(problems, err)
		if err == nil {
			found[entry.Name] = disk
		}
	}
	return found, append(problems, p.Children.Prune(ctx, &v1alpha1.DiskList{}))
}

// applyDisk applies a Disk that the Instance owns, unless that Disk has yet to be restored from a backup.
func (p *pass) applyDisk(ctx context.Context, disk *v1alpha1.Disk) error {
	if awaited := restore.Awaited(p.instance, "Disk", disk.Name); awaited != nil {
		if live, err := children.Find[v1alpha1.Disk](ctx, p.Children, disk.Name); live == nil {
			return cmp.Or(err, error(awaited))
		}
	}
	return p.Children.Apply(ctx, disk, children.Policy{})
}

// checkBindable returns a problem unless disk is bound to this Instance, or can be.
func (p *pass) checkBindable(disk *v1alpha1.Disk) error {
	user := disk.Status.InstanceRef
	fleet := p.instance.Status.Fleet
	switch ready := meta.FindStatusCondition(disk.Status.Conditions, v1alpha1.ConditionReady); {
	case user != nil && user.UID == p.instance.UID:
		return nil
	case user != nil:
		return health.Stalled(v1alpha1.ReasonDiskInUse,
			"the Disk %s is held by the Instance %s, until that has let go of it; remove it there, or name another",
			disk.Name, user.Name)
	case disk.DeletionTimestamp != nil:
		return health.Stalled(v1alpha1.ReasonDiskNotReady, "the Disk %s is being deleted; name another", disk.Name)
	case disk.Status.Move != nil:
		return health.Waiting(v1alpha1.ReasonDiskNotReady, "waiting for the move of the Disk %s to end", disk.Name)
	case disk.Status.SizeBytes == 0 && ready != nil:
		return health.Waiting(v1alpha1.ReasonDiskNotReady, "the Disk %s is not ready: %s", disk.Name, ready.Message)
	case disk.Status.SizeBytes == 0:
		return health.Waiting(v1alpha1.ReasonBooting, "the Disk %s is being made", disk.Name)
	case fleet != "" && disk.Status.Fleet != "" && disk.Status.Fleet != fleet:
		return health.Stalled(v1alpha1.ReasonDiskNotReady,
			"the Disk %s is on the Fleet %s, and this machine on %s; to move the Disk, set its fleetRef",
			disk.Name, disk.Status.Fleet, fleet)
	}
	return nil
}

// bindDisks binds the found Disks. It returns the disks to assign, and whether every entry was bound. An entry whose
// Disk is unavailable keeps its previous assignment.
func (p *pass) bindDisks(
	ctx context.Context,
	found map[v1alpha1.DeviceName]*v1alpha1.Disk,
	old []v1alpha1.AssignedDisk,
) (assigned []v1alpha1.AssignedDisk, all bool) {
	all = true
	for _, entry := range p.instance.Spec.Disks {
		var previous v1alpha1.AssignedDisk
		if at := slices.IndexFunc(old, func(d v1alpha1.AssignedDisk) bool { return d.Name == entry.Name }); at >= 0 {
			previous = old[at]
		}
		if disk := found[entry.Name]; disk != nil {
			err := p.bindDisk(ctx, disk)
			if err == nil {
				assigned = append(assigned, v1alpha1.AssignedDisk{
					Name:      entry.Name,
					Device:    cmp.Or(entry.Device, previous.Device),
					Disk:      disk.Name,
					ID:        disk.Status.ID,
					SizeBytes: disk.Status.SizeBytes,
				})
				continue
			}
			p.Report.Add(err)
		}
		all = false
		if previous.Disk == diskName(p.instance, entry) {
			assigned = append(assigned, previous)
		}
	}
	nameDevices(assigned, p.instance.Spec.Disks)
	return assigned, all
}

// nameDevices gives the first free device name to each disk that has none, or whose name another entry now asks for.
func nameDevices(assigned []v1alpha1.AssignedDisk, entries []v1alpha1.InstanceDisk) {
	askedByAnother := func(device string, of v1alpha1.DeviceName) bool {
		return slices.ContainsFunc(entries, func(entry v1alpha1.InstanceDisk) bool { return entry.Device == device && entry.Name != of })
	}
	for i := range assigned {
		disk := &assigned[i]
		for letter := 'a'; disk.Device == "" || askedByAnother(disk.Device, disk.Name); letter++ {
			device := fmt.Sprintf("od%c", letter)
			if !slices.ContainsFunc(assigned, func(other v1alpha1.AssignedDisk) bool { return other.Device == device }) {
				disk.Device = device
			}
		}
	}
}

// bindDisk records this Instance in the Disk's status. The update is conditional on the resourceVersion, so only one of
// two competing Instances succeeds.
func (p *pass) bindDisk(ctx context.Context, disk *v1alpha1.Disk) error {
	if disk.Status.InstanceRef != nil {
		return nil
	}
	if problem := p.fleetProblem(); problem != nil {
		return problem
	}
	// Check that the Disk fits on the machine's Fleet. If the machine is only now being scheduled, place has already
	// done so.
	if disk.Status.Fleet == "" && p.instance.Status.Fleet != "" {
		p.LockUntilStatus(&p.allocationLock)
		d := demand{pins: map[string]string{}, tolerations: tolerateAll}
		free, err := freeOn(ctx, p.Client, p.fleet)
		if err != nil {
			return err
		}
		if err := p.forDisk(ctx, &d, disk); err != nil {
			return err
		}
		if objection := d.objection(offer{p.fleet, free}); objection != "" {
			return health.Stalled(v1alpha1.ReasonDiskNotReady, "the Disk %s cannot be put on this machine's host, since %s %s",
				disk.Name, p.fleet.Name, objection)
		}
	}
	disk.Status.Fleet = p.fleet.Name
	disk.Status.InstanceRef = &v1alpha1.ClaimRef{Name: p.instance.Name, UID: p.instance.UID}
	return p.Client.Status().Update(ctx, disk, children.FieldOwner)
}
