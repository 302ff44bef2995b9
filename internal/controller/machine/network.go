package machine

import (
	"context"
	"hash/crc32"
	"net/netip"
	"slices"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/driver"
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

func (f *Family) networkKind() driver.Kind[*v1alpha1.Network] {
	return driver.Kind[*v1alpha1.Network]{Reconcile: f.reconcileNetwork, Finalize: f.reconcileNetwork}
}

// reconcileNetwork gives a Network a VXLAN id that no other has, and keeps it while it has Subnets.
func (f *Family) reconcileNetwork(ctx context.Context, p *driver.Pass[*v1alpha1.Network]) error {
	network := p.Object
	identify(network, &network.Status.HostIdentity)
	p.AfterStatus(func(ctx context.Context) error {
		return restore.State{Origin: network.Status.Origin}.Keep(ctx, f.Client, network)
	})
	subnets := kube.Requests(
		ctx,
		f.Client,
		&v1alpha1.SubnetList{},
		client.InNamespace(network.Namespace),
		client.MatchingFields{networkIndex: network.Name},
	)
	if err := f.guard(ctx, subnets, p.Stored, network); err != nil {
		return err
	}
	if network.Status.VNI == 0 {
		p.LockUntilStatus(&f.ledger)
		var all v1alpha1.NetworkList
		if err := f.Client.List(ctx, &all, client.UnsafeDisableDeepCopy); err != nil {
			return health.Unobserved("Networks", err)
		}
		network.Status.VNI = freeVNI(network, all.Items)
	}
	p.SetReady(v1alpha1.ReasonAvailable, "")
	return nil
}

// freeVNI starts its search from a hash, so that the id of a Network which has just been deleted is not the next to be given.
func freeVNI(network *v1alpha1.Network, all []v1alpha1.Network) int32 {
	vni := int32(firstVNI + crc32.ChecksumIEEE([]byte(network.Status.ID))%(lastVNI-firstVNI))
	for slices.ContainsFunc(all, func(other v1alpha1.Network) bool { return other.Status.VNI == vni }) {
		vni = max((vni+1)&lastVNI, firstVNI)
	}
	return vni
}

func (f *Family) subnetsOf(ctx context.Context, namespace, network string, options ...client.ListOption) ([]v1alpha1.Subnet, error) {
	var list v1alpha1.SubnetList
	err := f.Client.List(
		ctx,
		&list,
		append(options, client.UnsafeDisableDeepCopy, client.InNamespace(namespace), client.MatchingFields{networkIndex: network})...,
	)
	return list.Items, health.Unobserved("Subnets", err)
}

func rangesOf(subnets []v1alpha1.Subnet) (ranges []string) {
	for _, subnet := range subnets {
		ranges = append(ranges, subnet.Status.CIDRs...)
	}
	slices.Sort(ranges)
	return ranges
}

func (f *Family) subnetKind() driver.Kind[*v1alpha1.Subnet] {
	return driver.Kind[*v1alpha1.Subnet]{Reconcile: f.reconcileSubnet, Finalize: f.reconcileSubnet}
}

// reconcileSubnet puts in force those of a Subnet's ranges that overlap none which already is, and keeps it while Instances use it.
func (f *Family) reconcileSubnet(ctx context.Context, p *driver.Pass[*v1alpha1.Subnet]) error {
	subnet := p.Object
	users := kube.Requests(
		ctx,
		f.Client,
		&v1alpha1.InstanceList{},
		client.InNamespace(subnet.Namespace),
		client.MatchingFields{subnetIndex: subnet.Name},
	)
	if err := f.guard(ctx, users, p.Stored, subnet); err != nil {
		return err
	}
	if err := f.get(ctx, subnet.Namespace, subnet.Spec.NetworkRef.Name, &v1alpha1.Network{}); err != nil {
		return err
	}
	for _, cidr := range subnet.Spec.CIDRs {
		if !slices.Contains(subnet.Status.CIDRs, cidr) {
			p.LockUntilStatus(&f.ledger)
			p.Report.Add(f.enforce(ctx, subnet, cidr))
		}
	}
	p.SetReady(v1alpha1.ReasonAvailable, "")
	return nil
}

func (f *Family) enforce(ctx context.Context, subnet *v1alpha1.Subnet, text string) error {
	siblings, err := f.subnetsOf(ctx, subnet.Namespace, string(subnet.Spec.NetworkRef.Name))
	if err != nil {
		return err
	}
	for _, other := range append(siblings, *subnet) {
		for _, taken := range other.Status.CIDRs {
			if netip.MustParsePrefix(taken).Overlaps(netip.MustParsePrefix(text)) {
				return health.Stalled(v1alpha1.ReasonRangesOverlap,
					"%s overlaps %s of the Subnet %s, and is not used; delete one of the two Subnets",
					text, taken, other.Name)
			}
		}
	}
	subnet.Status.CIDRs = append(subnet.Status.CIDRs, text)
	return nil
}
