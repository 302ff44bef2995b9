//go:build linux

package worker

import (
	"context"
	"net"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"
	"k8s.io/apimachinery/pkg/util/wait"

	"dormouse.dev/dormouse/internal/host/link"
)

// withByte returns the first address of a range, with one of its bytes set.
func withByte(within string, at int, value byte) netip.Addr {
	address := netip.MustParsePrefix(within).Addr().As4()
	address[at] = value
	return netip.AddrFrom4(address)
}

func podsOf(worker byte) netip.Prefix {
	return netip.PrefixFrom(withByte(link.PodRange, 2, worker), 24)
}

func ipNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), 32)}
}

// setUpNetwork waits for an address from DHCP, and returns it with the interface's MTU. It adds a route to the pods of
// every possible worker, so that nothing has to track which workers exist.
func setUpNetwork(ctx context.Context) (own netip.Addr, mtu int, err error) {
	var nic netlink.Link
	err = wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(context.Context) (bool, error) {
		if found, err := netlink.LinkByName("eth0"); err == nil {
			nic = found
			addresses, _ := netlink.AddrList(nic, netlink.FAMILY_V4)
			for _, address := range addresses {
				own, _ = netip.AddrFromSlice(address.IP.To4())
			}
		}
		return own.IsValid(), nil
	})
	if err != nil {
		return own, 0, err
	}
	loopback, err := netlink.LinkByName("lo")
	if err != nil {
		return own, 0, err
	}
	local := netip.MustParsePrefix(link.LocalAddress + "/32")
	if err := netlink.AddrReplace(loopback, &netlink.Addr{IPNet: ipNet(local)}); err != nil {
		return own, 0, err
	}
	// A packet for a Service needs a route before kube-proxy's rules can see it.
	err = netlink.RouteReplace(&netlink.Route{
		LinkIndex: nic.Attrs().Index,
		Dst:       ipNet(netip.MustParsePrefix(link.ServiceRange)),
		Scope:     netlink.SCOPE_LINK,
	})
	if err != nil {
		return own, 0, err
	}
	for other := byte(2); other < 255; other++ {
		if other == own.As4()[3] {
			continue
		}
		route := &netlink.Route{Dst: ipNet(podsOf(other)), Gw: withByte(link.NodeRange, 3, other).AsSlice()}
		if err := netlink.RouteReplace(route); err != nil {
			return own, 0, err
		}
	}
	return own, nic.Attrs().MTU, nil
}
