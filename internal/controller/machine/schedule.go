package machine

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/restore"
)

// tolerateAll tolerates every taint, because a toleration with an empty key matches any.
var tolerateAll = []v1alpha1.Toleration{{}}

// demand is what an Instance or a Disk requires of a Fleet.
type demand struct {
	// pins maps the name of each Fleet that it must be on to the reason. Pins to two Fleets cannot be satisfied.
	pins        map[string]string
	selectors   []map[string]string
	tolerations []v1alpha1.Toleration
	// now must be free on the Fleet at present.
	now usage
	// awake is what the machine uses while it runs. It must fit within the Fleet's allocatable resources.
	awake usage
	// needsKVM is set for memory that was saved under KVM, which an emulator cannot load.
	needsKVM bool
}

// offer is a Fleet with its free resources.
type offer struct {
	*v1alpha1.Fleet
	free usage
}

func isReady(fleet *v1alpha1.Fleet) bool {
	return fleet != nil && meta.IsStatusConditionTrue(fleet.Status.Conditions, v1alpha1.ConditionReady)
}

func tolerates(toleration v1alpha1.Toleration, taint v1alpha1.Taint) bool {
	return toleration.Key == "" ||
		toleration.Key == taint.Key && (toleration.Operator == corev1.TolerationOpExists || toleration.Value == taint.Value)
}

// objection returns the reason why the Fleet cannot satisfy d, or "" if it can.
func (d demand) objection(o offer) string {
	for _, fleet := range slices.Sorted(maps.Keys(d.pins)) {
		if fleet != o.Name {
			return "is not " + fleet + ", " + d.pins[fleet]
		}
	}
	for _, selector := range d.selectors {
		if !labels.SelectorFromValidatedSet(selector).Matches(labels.Set(o.Labels)) {
			return "lacks the labels " + labels.Set(selector).String()
		}
	}
	for _, taint := range o.Spec.Taints {
		if !slices.ContainsFunc(d.tolerations, func(t v1alpha1.Toleration) bool { return tolerates(t, taint) }) {
			return "has the taint " + taint.Key
		}
	}
	all := o.Status.Allocatable
	lack := cmp.Or(d.now.lacks(o.free), d.awake.lacks(usage{cpus: all.Cpu().Value(), memory: all.Memory().Value()}))
	switch {
	case !isReady(o.Fleet):
		return "is not ready"
	case o.Spec.Unschedulable || o.Spec.Drain || o.Spec.Empty:
		return "is cordoned"
	case d.needsKVM && o.Status.Runtime.Accelerator != "kvm":
		return "has no KVM, which its guest runs with"
	case lack != "":
		return "has no room for " + lack
	}
	return ""
}

// choose returns the Fleet with the most free memory among those that satisfy d. If there is none, the problem gives
// the reasons for the first few Fleets.
func choose(d demand, offers []offer) (*v1alpha1.Fleet, *health.Problem) {
	slices.SortFunc(offers, func(a, b offer) int {
		return cmp.Or(cmp.Compare(b.free.memory, a.free.memory), strings.Compare(a.Name, b.Name))
	})
	var objections []string
	for _, o := range offers {
		objection := d.objection(o)
		if objection == "" {
			return o.Fleet, nil
		}
		// Put the reason for a pinned Fleet first. The reason for any other is only that it is not the pinned one.
		objections = append(objections, fmt.Sprintf("%s %s", o.Name, objection))
		if d.pins[o.Name] != "" {
			slices.Reverse(objections)
		}
	}
	if len(offers) == 0 {
		return nil, health.Waiting(v1alpha1.ReasonUnschedulable,
			"there is no Fleet; an administrator can add a host, as by labelling a node dormouse.dev/fleet=true")
	}
	return nil, health.Waiting(v1alpha1.ReasonUnschedulable, "no Fleet can take it: %s; change its spec, or free some room",
		health.Some(objections))
}

// schedule chooses a Fleet for d. The caller must have locked allocationLock.
func (f *Family) schedule(ctx context.Context, d demand) (*v1alpha1.Fleet, error) {
	var fleets v1alpha1.FleetList
	if err := f.Client.List(ctx, &fleets, kube.Unsynced, client.UnsafeDisableDeepCopy); err != nil {
		return nil, health.Unobserved("Fleets", err)
	}
	offers := make([]offer, len(fleets.Items))
	for i := range fleets.Items {
		free, err := freeOn(ctx, f.Client, &fleets.Items[i])
		if err != nil {
			return nil, err
		}
		offers[i] = offer{&fleets.Items[i], free}
	}
	fleet, problem := choose(d, offers)
	if problem != nil {
		return nil, problem
	}
	return fleet, nil
}

// forDisk adds the requirements of disk to d.
func (f *Family) forDisk(ctx context.Context, d *demand, disk *v1alpha1.Disk) error {
	if disk.Status.Fleet != "" {
		d.pins[disk.Status.Fleet] = "where the Disk " + disk.Name + " is"
		return nil
	}
	d.pinTo(restore.Of(disk), "the Disk "+disk.Name)
	return f.forNewPlace(ctx, d, disk)
}

// forNewPlace adds to d what disk requires of a Fleet that does not have it yet.
func (f *Family) forNewPlace(ctx context.Context, d *demand, disk *v1alpha1.Disk) error {
	d.now.storage += disk.Status.SizeBytes
	if disk.Spec.FleetRef != nil {
		d.pins[string(disk.Spec.FleetRef.Name)] = "which the Disk " + disk.Name + " names"
	}
	if disk.Spec.TypeRef == nil {
		return nil
	}
	var kind v1alpha1.DiskType
	err := f.get(ctx, "", disk.Spec.TypeRef.Name, &kind)
	d.selectors = append(d.selectors, kind.FleetSelector)
	return err
}
