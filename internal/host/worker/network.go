//go:build linux

package worker

import (
	"context"
	"errors"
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

// setUpNetwork waits for DHCP.
// It then routes to the pods of every worker that there could ever be, so nothing has to follow which there are.
func setUpNetwork(ctx context.Context) (own netip.Addr, mtu int, err error) {
	var nic netlink.Link
	if err := wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(context.Context) (bool, error) {
		nic, err = netlink.LinkByName("eth0")
		if err == nil {
			addresses, _ := netlink.AddrList(nic, netlink.FAMILY_V4)
			for _, address := range addresses {
				own, _ = netip.AddrFromSlice(address.IP.To4())
			}
		}
		return own.IsValid(), nil
	}); err != nil {
		return own, 0, err
	}
	loopback, err := netlink.LinkByName("lo")
	if err != nil {
		return own, 0, err
	}
	err = errors.Join(netlink.AddrReplace(loopback, &netlink.Addr{IPNet: ipNet(netip.MustParsePrefix(link.LocalAddress + "/32"))}),
		// A packet needs a route before kube-proxy's rules see it.
		netlink.RouteReplace(&netlink.Route{
			LinkIndex: nic.Attrs().Index,
			Dst:       ipNet(netip.MustParsePrefix(link.ServiceRange)),
			Scope:     netlink.SCOPE_LINK,
		}))
	for other := byte(2); other < 255; other++ {
		if other != own.As4()[3] {
			err = errors.Join(err, netlink.RouteReplace(&netlink.Route{
				Dst: ipNet(podsOf(other)),
				Gw:  withByte(link.NodeRange, 3, other).AsSlice(),
			}))
		}
	}
	return own, nic.Attrs().MTU, err
}
