package machine

import (
	"context"
	"hash/crc32"
	"net/netip"
	"slices"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/restore"
)

const (
	// inUseFinalizer keeps an InstanceType, a Network or a Subnet until nothing uses it.
	inUseFinalizer = "dormouse.dev/in-use"
	// VXLAN ids have 24 bits. The low ones are left to the cluster's own network.
	firstVNI, lastVNI = 1 << 16, 1<<24 - 1
)

// guard keeps the finalizer on an object, and says of one that is being deleted what it waits for.
func (f *Family) guard(ctx context.Context, users []ctrl.Request, stored client.Object, copies ...client.Object) error {
	deleting := stored.GetDeletionTimestamp() != nil
	if !deleting || len(users) == 0 {
		return f.Client.SetFinalizer(ctx, inUseFinalizer, !deleting, stored, copies...)
	}
	var names []string
	for _, user := range users {
		names = append(names, user.Name)
	}
	slices.Sort(names)
	return health.Waiting(v1alpha1.ReasonDeleting, "it is still used by %s", health.Some(names))
}

type typeReconciler struct{ *Family }

func (r typeReconciler) Reconcile(ctx context.Context, kind *v1alpha1.InstanceType) (ctrl.Result, error) {
	var report health.Report
	report.Add(r.guard(ctx, kube.Requests(ctx, r.Client, &v1alpha1.InstanceList{}, client.MatchingFields{typeIndex: kind.Name}), kind))
	return report.Result(0)
}

type networkReconciler struct{ *Family }

// Reconcile gives a Network a number that no other has.
func (r networkReconciler) Reconcile(ctx context.Context, network *v1alpha1.Network) (ctrl.Result, error) {
	stored, ledger := network.DeepCopy(), hold{lock: &r.ledger}
	defer ledger.release()
	var report health.Report
	identify(network, &network.Status.HostIdentity)
	subnets := kube.Requests(ctx, r.Client, &v1alpha1.SubnetList{}, client.InNamespace(network.Namespace), client.MatchingFields{networkIndex: network.Name})
	if report.Add(r.guard(ctx, subnets, stored, network)) && network.Status.VNI == 0 {
		ledger.take()
		var all v1alpha1.NetworkList
		if report.Add(health.Unobserved("Networks", r.Client.List(ctx, &all, client.UnsafeDisableDeepCopy))) {
			// It starts from a hash, so that the number of a Network which has just been deleted is not the next to be given.
			vni := int32(firstVNI + crc32.ChecksumIEEE([]byte(network.Status.ID))%(lastVNI-firstVNI))
			for slices.ContainsFunc(all.Items, func(other v1alpha1.Network) bool { return other.Status.VNI == vni }) {
				vni = max((vni+1)&lastVNI, firstVNI)
			}
			network.Status.VNI = vni
		}
	}
	if power.Conditions(network).SetReady(report.Worst(), v1alpha1.ReasonAvailable, ""); !report.Outdated() && report.Add(r.Publish(ctx, stored, network)) {
		ledger.release()
		report.Add(restore.Memento{Origin: network.Status.Origin}.Keep(ctx, r.Client, network))
	}
	return report.Result(0)
}

func (f *Family) subnetsOf(ctx context.Context, namespace, network string, options ...client.ListOption) ([]v1alpha1.Subnet, error) {
	var list v1alpha1.SubnetList
	err := f.Client.List(ctx, &list, append(options, client.UnsafeDisableDeepCopy, client.InNamespace(namespace), client.MatchingFields{networkIndex: network})...)
	return list.Items, health.Unobserved("Subnets", err)
}

func rangesOf(subnets []v1alpha1.Subnet) (ranges []string) {
	for _, subnet := range subnets {
		ranges = append(ranges, subnet.Status.CIDRs...)
	}
	slices.Sort(ranges)
	return ranges
}

type subnetReconciler struct{ *Family }

// Reconcile puts those of a Subnet's ranges in force that overlap none which already is.
func (r subnetReconciler) Reconcile(ctx context.Context, subnet *v1alpha1.Subnet) (ctrl.Result, error) {
	stored, ledger := subnet.DeepCopy(), hold{lock: &r.ledger}
	defer ledger.release()
	var report health.Report
	users := kube.Requests(ctx, r.Client, &v1alpha1.InstanceList{}, client.InNamespace(subnet.Namespace), client.MatchingFields{subnetIndex: subnet.Name})
	if report.Add(r.guard(ctx, users, stored, subnet)) && report.Add(r.get(ctx, subnet.Namespace, subnet.Spec.NetworkRef.Name, &v1alpha1.Network{})) {
		for _, text := range subnet.Spec.CIDRs {
			if !slices.Contains(subnet.Status.CIDRs, text) {
				ledger.take()
				report.Add(r.enforce(ctx, subnet, text))
			}
		}
	}
	if power.Conditions(subnet).SetReady(report.Worst(), v1alpha1.ReasonAvailable, ""); !report.Outdated() {
		report.Add(r.Publish(ctx, stored, subnet))
	}
	return report.Result(0)
}

func (r subnetReconciler) enforce(ctx context.Context, subnet *v1alpha1.Subnet, text string) error {
	siblings, err := r.subnetsOf(ctx, subnet.Namespace, string(subnet.Spec.NetworkRef.Name))
	if err != nil {
		return err
	}
	for _, other := range append(siblings, *subnet) {
		for _, taken := range other.Status.CIDRs {
			if netip.MustParsePrefix(taken).Overlaps(netip.MustParsePrefix(text)) {
				return health.Stalled(v1alpha1.ReasonRangesOverlap, "%s overlaps %s of the Subnet %s, and is not used; delete one of the two Subnets", text, taken, other.Name)
			}
		}
	}
	subnet.Status.CIDRs = append(subnet.Status.CIDRs, text)
	return nil
}
