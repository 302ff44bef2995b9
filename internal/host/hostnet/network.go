//go:build linux

package hostnet

import (
	"errors"
	"io"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync/atomic"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/internal/netutil/netns"
)

const bridgeName, tunnelName = "bridge", "vxlan"

// routerMAC is the same on every host, because each host acts as the router for its own guests.
var routerMAC = net.HardwareAddr{0x02, 0x45, 0, 0, 0, 1}

// network is one Network on this host. The lock of Networks guards it.
type network struct {
	*Networks
	namespace netns.Namespace
	settings  *runtimev1.Network
	// leases maps each address to the guest that has it.
	leases  map[netip.Prefix]string
	applied bool

	dhcp, ntp io.Closer
	offer     atomic.Pointer[offer]
}

// use replaces the interfaces that guest has in this Network, and applies the result if anything has changed.
func (n *network) use(guest string, own []*runtimev1.NetworkInterface) error {
	before := maps.Clone(n.leases)
	maps.DeleteFunc(n.leases, func(_ netip.Prefix, owner string) bool { return owner == guest })
	for _, nic := range own {
		n.leases[netip.MustParsePrefix(nic.GetAddress())] = guest
		// An interface that is being detached has only the Network's id. That must not erase the settings that other
		// interfaces use.
		if settings := nic.GetNetwork(); n.settings == nil || !proto.Equal(settings, &runtimev1.Network{Id: settings.GetId()}) {
			n.applied = n.applied && proto.Equal(n.settings, settings)
			n.settings = settings
		}
	}
	n.applied = n.applied && maps.Equal(before, n.leases)
	if n.applied || len(own) == 0 {
		return nil
	}
	return n.apply()
}

// apply brings the Network's namespace to the desired state, from any state.
func (n *network) apply() error {
	n.offer.Store(&offer{settings: n.settings, addresses: slices.Collect(maps.Keys(n.leases))})
	err := n.namespace.Create()
	if err == nil {
		err = n.namespace.Do(n.applyBridge)
	}
	if err == nil && n.settings.GetVni() != 0 {
		err = n.applyTunnel()
	}
	if err == nil {
		err = n.applyUplink()
	}
	n.applied = err == nil
	return err
}

func ipNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}

func (n *network) applyBridge() error {
	// Nothing here needs IPv6, and its multicast traffic would be copied to every host.
	_ = os.WriteFile("/proc/sys/net/ipv6/conf/default/disable_ipv6", []byte("1"), 0)
	bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: bridgeName, HardwareAddr: routerMAC, MTU: MTU, Flags: net.FlagUp}}
	if err := netlink.LinkAdd(bridge); err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	link, err := netlink.LinkByName(bridgeName)
	if err != nil {
		return err
	}
	for address := range n.leases {
		if err := netlink.AddrReplace(link, &netlink.Addr{IPNet: ipNet(routerOf(address))}); err != nil {
			return err
		}
		// With a permanent neighbour entry, the first packet after a wake does not wait for ARP.
		err := netlink.NeighSet(&netlink.Neigh{
			LinkIndex:    link.Attrs().Index,
			State:        netlink.NUD_PERMANENT,
			IP:           address.Addr().AsSlice(),
			HardwareAddr: MAC(address.Addr()),
		})
		if err != nil {
			return err
		}
	}
	if n.dhcp == nil {
		n.dhcp, err = serveDHCP(&n.offer)
	}
	if err == nil && n.ntp == nil {
		n.ntp, err = serveNTP()
	}
	return err
}

// Tap returns a new tap device on the bridge of a Network that is in use. The device exists only while some process has
// it open, so it cannot leak.
func (n *Networks) Tap(nic *runtimev1.NetworkInterface) (tap *os.File, err error) {
	err = n.namespace(nic.GetNetwork().GetId()).Do(func() error {
		bridge, err := netlink.LinkByName(bridgeName)
		if err != nil {
			return err
		}
		link := &netlink.Tuntap{
			LinkAttrs:  netlink.LinkAttrs{Name: "tap%d"},
			Mode:       netlink.TUNTAP_MODE_TAP,
			Flags:      netlink.TUNTAP_NO_PI | netlink.TUNTAP_VNET_HDR,
			NonPersist: true,
			Queues:     1,
		}
		if err := netlink.LinkAdd(link); err != nil {
			return err
		}
		tap = link.Fds[0]
		if err := attachTap(link, bridge); err != nil {
			return errors.Join(err, tap.Close())
		}
		return nil
	})
	return tap, err
}

func attachTap(tap, bridge netlink.Link) error {
	if err := netlink.LinkSetMTU(tap, MTU); err != nil {
		return err
	}
	if err := netlink.LinkSetMaster(tap, bridge); err != nil {
		return err
	}
	return netlink.LinkSetUp(tap)
}

// hasLink reports whether the Network's namespace has a link with this name.
func (n *network) hasLink(name string) bool {
	err := n.namespace.Do(func() error {
		_, err := netlink.LinkByName(name)
		return err
	})
	return err == nil
}

// addLink creates the link that build returns, unless the Network's namespace already has one called name.
// It runs in the host's namespace, and passes build a descriptor of the Network's.
func (n *network) addLink(name string, build func(where netlink.NsFd) netlink.Link) error {
	if n.hasLink(name) {
		return nil
	}
	namespace, err := os.Open(string(n.namespace))
	if err != nil {
		return err
	}
	defer namespace.Close()
	return netlink.LinkAdd(build(netlink.NsFd(namespace.Fd())))
}

func (n *network) deleteLink(name string) {
	_ = n.namespace.Do(func() error {
		link, err := netlink.LinkByName(name)
		if err != nil {
			return err
		}
		return netlink.LinkDel(link)
	})
}

func (n *network) remove() error {
	for _, server := range []io.Closer{n.dhcp, n.ntp} {
		if server != nil {
			_ = server.Close()
		}
	}
	// The kernel would remove the tunnel with the namespace, but only later, and its VNI may be needed again at once.
	n.deleteLink(tunnelName)
	return errors.Join(n.removeUplink(), n.namespace.Remove())
}
