package machine

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// privateAddress returns the address of a machine that has no networkInterfaces, and so gets a private network. A clone gets one
// that follows from its id, so that it differs from its original's.
func privateAddress(instance *v1alpha1.Instance) string {
	if instance.Spec.SnapshotRef == nil {
		return "10.0.2.15/24"
	}
	sum := sha256.Sum256([]byte(instance.Status.ID))
	return fmt.Sprintf("10.0.%d.%d/24", sum[0], 16+sum[1]%200)
}

// assignInterfaces returns the interfaces to assign, and a problem for each one that cannot be assigned. An interface
// with a problem keeps its previous assignment.
func (p *pass) assignInterfaces(
	ctx context.Context,
	old []v1alpha1.AssignedInterface,
) (assigned []v1alpha1.AssignedInterface, problems []error) {
	if len(p.instance.Spec.NetworkInterfaces) == 0 {
		return []v1alpha1.AssignedInterface{{Name: "default", Address: privateAddress(p.instance), Network: p.instance.Status.ID}}, nil
	}
	for _, entry := range p.instance.Spec.NetworkInterfaces {
		var previous v1alpha1.AssignedInterface
		at := slices.IndexFunc(old, func(nic v1alpha1.AssignedInterface) bool {
			return nic.Name == entry.Name && nic.Subnet == string(entry.SubnetRef.Name)
		})
		if at >= 0 {
			previous = old[at]
		}
		nic, err := p.assignInterface(ctx, entry, previous, assigned)
		problems = append(problems, err)
		if err == nil {
			assigned = append(assigned, nic)
		} else if previous.Name != "" {
			assigned = append(assigned, previous)
		}
	}
	return assigned, problems
}

func (p *pass) assignInterface(
	ctx context.Context,
	entry v1alpha1.NetworkInterface,
	previous v1alpha1.AssignedInterface,
	earlier []v1alpha1.AssignedInterface,
) (nic v1alpha1.AssignedInterface, err error) {
	var subnet v1alpha1.Subnet
	var network v1alpha1.Network
	if err := p.get(ctx, p.instance.Namespace, entry.SubnetRef.Name, &subnet); err != nil {
		return nic, err
	}
	if named := entry.SubnetRef.NetworkName; named != "" && named != subnet.Spec.NetworkRef.Name {
		return nic, health.Stalled(v1alpha1.ReasonSubnetNotReady, "the Subnet %s is of the Network %s, and not of %s; remove networkName",
			subnet.Name, subnet.Spec.NetworkRef.Name, named)
	}
	if err := p.get(ctx, p.instance.Namespace, subnet.Spec.NetworkRef.Name, &network); err != nil {
		return nic, err
	}
	siblings, err := p.subnetsOf(ctx, subnet.Namespace, network.Name, kube.Unsynced)
	if err != nil {
		return nic, err
	}
	nic = v1alpha1.AssignedInterface{
		Name:     entry.Name,
		Subnet:   subnet.Name,
		Network:  network.Status.ID,
		VNI:      network.Status.VNI,
		Settings: network.Spec,
		Ranges:   rangesOf(siblings),
	}
	var asked netip.Addr
	if len(entry.IPs) > 0 {
		asked, _ = netip.ParseAddr(string(entry.IPs[0]))
	}
	// Keep the current address, unless the network has changed or the spec asks for another address.
	current, err := netip.ParsePrefix(previous.Address)
	if err == nil && previous.Network == nic.Network && cmp.Or(asked, current.Addr()) == current.Addr() {
		nic.Address = previous.Address
		return nic, nil
	}
	if subnet.DeletionTimestamp != nil || len(subnet.Status.CIDRs) == 0 || network.Status.VNI == 0 {
		return nic, health.Waiting(v1alpha1.ReasonSubnetNotReady,
			"the Subnet %s is not ready; see why with: kubectl describe subnet -n %s %[1]s",
			subnet.Name, subnet.Namespace)
	}
	p.LockUntilStatus(&p.allocationLock)
	taken, err := p.addressesTaken(ctx, nic.Network, earlier)
	if err != nil {
		return nic, err
	}
	// A restored machine gets the address that its guest had before, if that is still free.
	address, problem := allocate(&subnet, cmp.Or(asked, p.restored.Addresses[entry.Name]), taken)
	if problem != nil {
		address, problem = allocate(&subnet, asked, taken)
	}
	if problem != nil {
		return nic, problem
	}
	nic.Address = address.String()
	return nic, nil
}

// addressesTaken maps each used address of a Network to the name of its Instance. An address stays in use until the
// host reports that the guest no longer has the interface.
func (p *pass) addressesTaken(ctx context.Context, network types.UID, own []v1alpha1.AssignedInterface) (map[netip.Addr]string, error) {
	var list v1alpha1.InstanceList
	if err := p.Client.List(ctx, &list, client.UnsafeDisableDeepCopy, client.InNamespace(p.instance.Namespace)); err != nil {
		return nil, health.Unobserved("Instances", err)
	}
	taken := map[netip.Addr]string{}
	note := func(user string, devices []string) {
		for _, id := range devices {
			text, ok := strings.CutPrefix(id, string(network)+"/")
			if address, err := netip.ParsePrefix(text); ok && err == nil {
				taken[address.Addr()] = user
			}
		}
	}
	note(p.instance.Name, devicesOf(&v1alpha1.InstanceStatus{Assignment: &v1alpha1.Assignment{Interfaces: own}}))
	for i := range list.Items {
		note(list.Items[i].Name, devicesOf(&list.Items[i].Status))
	}
	return taken, nil
}

// devicesOf returns the IDs of the disks and interfaces that are assigned to a machine, or that its host reports as
// still attached.
func devicesOf(status *v1alpha1.InstanceStatus) (ids []string) {
	if assigned := status.Assignment; assigned != nil {
		for _, disk := range assigned.Disks {
			ids = append(ids, string(disk.ID))
		}
		for i := range assigned.Interfaces {
			ids = append(ids, assigned.Interfaces[i].ID())
		}
	}
	if status.Host != nil {
		for _, device := range status.Host.Devices {
			ids = append(ids, device.ID)
		}
	}
	return ids
}

// allocate returns the address asked or, if that is the zero Addr, the first free one. The first two addresses and the
// last address of each range are reserved.
func allocate(subnet *v1alpha1.Subnet, asked netip.Addr, taken map[netip.Addr]string) (netip.Prefix, *health.Problem) {
	for _, text := range subnet.Status.CIDRs {
		within := netip.MustParsePrefix(text)
		first := within.Addr().Next().Next()
		for address := cmp.Or(asked, first); !address.Less(first) && within.Contains(address.Next()); address = address.Next() {
			if taken[address] == "" {
				return netip.PrefixFrom(address, within.Bits()), nil
			}
			if asked.IsValid() {
				return netip.Prefix{}, health.Stalled(v1alpha1.ReasonAddressTaken,
					"the address %s is the Instance %s's; ask for another, or remove ips",
					asked, taken[asked])
			}
		}
	}
	if asked.IsValid() {
		return netip.Prefix{}, health.Stalled(v1alpha1.ReasonAddressTaken,
			"%s is no address for a machine in the Subnet %s (%s); ask for another, or remove ips",
			asked, subnet.Name, strings.Join(subnet.Status.CIDRs, ", "))
	}
	return netip.Prefix{}, health.Stalled(v1alpha1.ReasonSubnetFull, "the Subnet %s has no free address; add a range to its cidrs",
		subnet.Name)
}
