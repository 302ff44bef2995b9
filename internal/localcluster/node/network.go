//go:build linux

package node

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"dormouse.dev/dormouse/internal/netutil/netns"
)

const (
	// APIPort is the API server's port.
	APIPort = 6443
	// PullProxyAddress is where containerd expects an HTTP proxy to the host's network.
	PullProxyAddress = "127.0.0.1:3128"
	// Interface carries a node's addresses. On the first node it is a bridge. On any other it is a veth, whose peer has
	// that node's name and is a port of the bridge.
	Interface = "node0"
)

// ownTable is a routing table with a default route that leads nowhere. Only the node's own processes use it, because they
// need a route to a Service before kube-proxy's rules can apply. If pods used it too, a connection to a Service that
// has no rules yet would not be refused. Its packet would be dropped, and conntrack would then drop later packets from
// the same source port too.
const ownTable = 100

// createNetwork sets up the node's network namespace. firstNode is the first node's, and is nil for that node itself.
func (n Node) createNetwork(firstNode *os.File) error {
	loopback, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	if err := netlink.LinkSetUp(loopback); err != nil {
		return err
	}
	for _, name := range []string{
		// Traffic between two other nodes crosses the first node's bridge, and must not meet that node's firewall.
		"bridge/bridge-nf-call-iptables",
		"bridge/bridge-nf-call-ip6tables",
		// No address is used twice, so none needs to wait while that is checked.
		"ipv6/conf/default/accept_dad",
	} {
		if err := setNetworkSysctl(name, "0"); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	link, err := n.createInterface(firstNode)
	if err != nil {
		return fmt.Errorf("creating %s: %w", Interface, err)
	}
	for _, family := range n.families() {
		if err := n.route(link, family); err != nil {
			return err
		}
	}
	if n.IsFirst() && !n.Shape.Offline {
		return createUplink()
	}
	return nil
}

func (n Node) createInterface(firstNode *os.File) (netlink.Link, error) {
	attributes := netlink.NewLinkAttrs()
	attributes.Name = Interface
	attributes.Flags = net.FlagUp
	// A node that is started again keeps its MAC address, so that its neighbours' ARP caches stay right.
	attributes.HardwareAddr = net.HardwareAddr{0x02, 0x89, 0, 0, 0, byte(n.Number)}
	if n.IsFirst() {
		bridge := &netlink.Bridge{LinkAttrs: attributes}
		return bridge, netlink.LinkAdd(bridge)
	}

	inFirstNode := netns.Namespace(fmt.Sprintf("/proc/self/fd/%d", firstNode.Fd()))
	err := inFirstNode.Do(func() error {
		// The kernel removes an earlier run's veth only some time after that run has ended.
		if earlier, err := netlink.LinkByName(n.Name()); err == nil {
			_ = netlink.LinkDel(earlier)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	veth := &netlink.Veth{LinkAttrs: attributes, PeerName: n.Name(), PeerNamespace: netlink.NsFd(firstNode.Fd())}
	if err := netlink.LinkAdd(veth); err != nil {
		return nil, err
	}
	return veth, inFirstNode.Do(n.Plug)
}

// Plug connects the node to the others. It must run in the first node's network namespace.
func (n Node) Plug() error {
	bridge, err := netlink.LinkByName(Interface)
	if err != nil {
		return err
	}
	port, err := netlink.LinkByName(n.Name())
	if err != nil {
		return err
	}
	if err := netlink.LinkSetMaster(port, bridge); err != nil {
		return err
	}
	return netlink.LinkSetUp(port)
}

// route gives the node its address and its routes in one IP family.
func (n Node) route(link netlink.Link, family family) error {
	if err := netlink.AddrAdd(link, &netlink.Addr{IPNet: ipNet(family.address(n))}); err != nil {
		return fmt.Errorf("adding the address %s: %w", family.address(n), err)
	}
	routes := []netlink.Route{
		{Dst: ipNet(family.everywhere), LinkIndex: link.Attrs().Index, Scope: netlink.SCOPE_LINK, Table: ownTable},
		// An address of the cluster that nothing has must not follow the default route out of the cluster.
		{Dst: ipNet(family.services), Type: unix.RTN_THROW},
		{Dst: ipNet(family.allPods), Type: unix.RTN_THROW},
	}
	via := func(destination netip.Prefix, router Node) netlink.Route {
		return netlink.Route{Dst: ipNet(destination), Gw: family.address(router).Addr().AsSlice()}
	}
	for number := 1; number <= n.Shape.NodeCount(); number++ {
		if other := n.numbered(number); number != n.Number {
			routes = append(routes, via(family.podRange(other), other))
		}
	}
	if !n.IsFirst() {
		routes = append(routes, via(family.everywhere, n.numbered(1)))
	}
	if err := addRoutes(routes...); err != nil {
		return err
	}

	afterMainTable := netlink.NewRule()
	afterMainTable.Priority = 40000
	afterMainTable.IifName = "lo"
	afterMainTable.Table = ownTable
	if family.everywhere.Addr().Is6() {
		afterMainTable.Family = netlink.FAMILY_V6
	}
	if err := netlink.RuleAdd(afterMainTable); err != nil {
		return fmt.Errorf("adding a routing rule: %w", err)
	}
	return setNetworkSysctl(family.forwarding, "1")
}

func addRoutes(routes ...netlink.Route) error {
	for _, route := range routes {
		if err := netlink.RouteAdd(&route); err != nil {
			return fmt.Errorf("adding the route to %s: %w", route.Dst, err)
		}
	}
	return nil
}

func ipNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}

func setNetworkSysctl(name, value string) error {
	return os.WriteFile("/proc/sys/net/"+name, []byte(value), 0)
}
