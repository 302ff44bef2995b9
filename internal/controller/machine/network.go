package machine

import (
	"context"
	"hash/crc32"
	"net/netip"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/driver"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/restore"
)

const (
	// VXLAN IDs have 24 bits. The low ones are left for the cluster's own network plugin.
	firstVNI = 1 << 16
	lastVNI  = 1<<24 - 1
)

func (f *Family) networkKind() driver.Kind[*v1alpha1.Network] {
	return driver.Kind[*v1alpha1.Network]{Reconcile: f.reconcileNetwork, Finalize: f.reconcileNetwork}
}

// reconcileNetwork gives a Network a unique VXLAN ID, and blocks its deletion while it has Subnets.
func (f *Family) reconcileNetwork(ctx context.Context, p *driver.Pass[*v1alpha1.Network]) error {
	network := p.Object
	identify(network, &network.Status.HostIdentity)
	p.AfterStatus(func(ctx context.Context) error {
		return restore.State{Origin: network.Status.Origin}.Keep(ctx, f.Client, network)
	})
	subnets := usedBy(&v1alpha1.SubnetList{},
		client.InNamespace(network.Namespace), client.MatchingFields{networkIndex: network.Name})
	if err := f.protectInUse(ctx, subnets, p.Stored, network); err != nil {
		return err
	}
	if network.Status.VNI == 0 {
		p.LockUntilStatus(&f.allocationLock)
		var all v1alpha1.NetworkList
		if err := f.Client.List(ctx, &all, client.UnsafeDisableDeepCopy); err != nil {
			return health.Unobserved("Networks", err)
		}
		network.Status.VNI = freeVNI(network, all.Items)
	}
	p.SetReady(v1alpha1.ReasonAvailable, "")
	return nil
}

// freeVNI returns an unused VXLAN ID. The search starts from a hash of the Network's ID, so that the VXLAN ID of a
// Network that was just deleted is not reused straight away.
func freeVNI(network *v1alpha1.Network, all []v1alpha1.Network) int32 {
	vni := int32(firstVNI + crc32.ChecksumIEEE([]byte(network.Status.ID))%(lastVNI-firstVNI))
	for slices.ContainsFunc(all, func(other v1alpha1.Network) bool { return other.Status.VNI == vni }) {
		vni = max((vni+1)&lastVNI, firstVNI)
	}
	return vni
}

func (f *Family) subnetsOf(ctx context.Context, namespace, network string, options ...client.ListOption) ([]v1alpha1.Subnet, error) {
	var list v1alpha1.SubnetList
	options = append(options, client.UnsafeDisableDeepCopy, client.InNamespace(namespace), client.MatchingFields{networkIndex: network})
	err := f.Client.List(ctx, &list, options...)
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

// reconcileSubnet accepts each of a Subnet's ranges that overlaps no accepted range, and blocks the Subnet's deletion
// while Instances use it.
func (f *Family) reconcileSubnet(ctx context.Context, p *driver.Pass[*v1alpha1.Subnet]) error {
	subnet := p.Object
	users := usedBy(&v1alpha1.InstanceList{},
		client.InNamespace(subnet.Namespace), client.MatchingFields{subnetIndex: subnet.Name})
	if err := f.protectInUse(ctx, users, p.Stored, subnet); err != nil {
		return err
	}
	if err := f.get(ctx, subnet.Namespace, subnet.Spec.NetworkRef.Name, &v1alpha1.Network{}); err != nil {
		return err
	}
	for _, cidr := range subnet.Spec.CIDRs {
		if !slices.Contains(subnet.Status.CIDRs, cidr) {
			p.LockUntilStatus(&f.allocationLock)
			p.Report.Add(f.acceptRange(ctx, subnet, cidr))
		}
	}
	p.SetReady(v1alpha1.ReasonAvailable, "")
	return nil
}

// acceptRange adds a range to the Subnet's status.cidrs, unless it overlaps an accepted range of the same Network.
func (f *Family) acceptRange(ctx context.Context, subnet *v1alpha1.Subnet, text string) error {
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
