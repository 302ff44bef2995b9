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

// routerMAC is the same on every host, each of which answers for the router itself.
var routerMAC = net.HardwareAddr{0x02, 0x45, 0, 0, 0, 1}

// network is one Network on this host. The lock of Networks guards it.
type network struct {
	*Networks
	namespace netns.Namespace
	settings  *runtimev1.Network
	// leases says whose each address is.
	leases  map[netip.Prefix]string
	applied bool

	dhcp  io.Closer
	offer atomic.Pointer[offer]
}

func (n *network) use(guest string, own []*runtimev1.NetworkInterface) error {
	before := maps.Clone(n.leases)
	maps.DeleteFunc(n.leases, func(_ netip.Prefix, holder string) bool { return holder == guest })
	for _, nic := range own {
		n.leases[netip.MustParsePrefix(nic.GetAddress())] = guest
		// An interface that is on its way out comes with no settings, and must not take the others' away.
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

// apply makes the namespace as it should be, from whatever it is.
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
	// Nothing here needs IPv6, and its chatter would cross to every host.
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
		// With a fixed neighbour, the first packet after a wake waits for no ARP.
		err := errors.Join(
			netlink.AddrReplace(link, &netlink.Addr{IPNet: ipNet(routerOf(address))}),
			netlink.NeighSet(&netlink.Neigh{
				LinkIndex:    link.Attrs().Index,
				State:        netlink.NUD_PERMANENT,
				IP:           address.Addr().AsSlice(),
				HardwareAddr: MAC(address.Addr()),
			}),
		)
		if err != nil {
			return err
		}
	}
	if n.dhcp == nil {
		n.dhcp, err = serveDHCP(&n.offer)
	}
	return err
}

// Tap returns a new port on the bridge of a Network that is in use.
// It lasts as long as any process has it open, so none can be left behind.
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
		if err := errors.Join(netlink.LinkSetMTU(link, MTU), netlink.LinkSetMaster(link, bridge), netlink.LinkSetUp(link)); err != nil {
			return errors.Join(err, tap.Close())
		}
		return nil
	})
	return tap, err
}

// addLink creates a link from the host's namespace, unless the Network's has one called name. where is the latter's descriptor.
func (n *network) addLink(name string, build func(where netlink.NsFd) netlink.Link) error {
	if n.namespace.Do(func() error { _, err := netlink.LinkByName(name); return err }) == nil {
		return nil
	}
	namespace, err := os.Open(string(n.namespace))
	if err != nil {
		return err
	}
	defer namespace.Close()
	return netlink.LinkAdd(build(netlink.NsFd(namespace.Fd())))
}

// applyTunnel relies on a VXLAN device keeping its socket in the namespace that it was made from, which is the host's.
func (n *network) applyTunnel() error {
	if err := n.guardPort(); err != nil {
		return err
	}
	err := n.addLink(tunnelName, func(where netlink.NsFd) netlink.Link {
		return &netlink.Vxlan{
			LinkAttrs: netlink.LinkAttrs{Name: tunnelName, MTU: MTU, Namespace: where},
			VxlanId:   int(n.settings.GetVni()),
			Port:      n.VXLANPort,
			Learning:  true,
		}
	})
	if err != nil {
		return err
	}
	return n.namespace.Do(func() error {
		bridge, bridgeErr := netlink.LinkByName(bridgeName)
		tunnel, err := netlink.LinkByName(tunnelName)
		if err := errors.Join(bridgeErr, err); err != nil {
			return err
		}
		// Suppression keeps a guest's question for its router from also being answered by every other host.
		if err := errors.Join(
			netlink.LinkSetMaster(tunnel, bridge),
			netlink.LinkSetBrNeighSuppress(tunnel, true),
			netlink.LinkSetUp(tunnel),
		); err != nil || !n.peersKnown {
			return err
		}
		// An entry for the address of all zeros has each broadcast copied to that peer.
		flood := func(peer net.IP) *netlink.Neigh {
			return &netlink.Neigh{
				LinkIndex:    tunnel.Attrs().Index,
				Family:       unix.AF_BRIDGE,
				Flags:        netlink.NTF_SELF,
				State:        netlink.NUD_PERMANENT,
				IP:           peer,
				HardwareAddr: make(net.HardwareAddr, 6),
			}
		}
		entries, err := netlink.NeighList(tunnel.Attrs().Index, unix.AF_BRIDGE)
		for _, entry := range entries {
			peer, ok := netip.AddrFromSlice(entry.IP)
			if ok && entry.State&netlink.NUD_PERMANENT != 0 && !slices.Contains(n.peers, peer.Unmap()) {
				err = errors.Join(err, netlink.NeighDel(flood(entry.IP)))
			}
		}
		for _, peer := range n.peers {
			err = errors.Join(err, netlink.NeighAppend(flood(peer.AsSlice())))
		}
		return err
	})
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
	if n.dhcp != nil {
		_ = n.dhcp.Close()
	}
	// The kernel would remove it with the namespace, but late, and its id may be wanted again at once.
	n.deleteLink(tunnelName)
	return errors.Join(n.removeUplink(), n.namespace.Remove())
}
