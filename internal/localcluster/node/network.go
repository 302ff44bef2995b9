//go:build linux

package node

import (
	"fmt"
	"net"
	"os"

	"github.com/vishvananda/netlink"
)

// The node's network. It exists only in the node's namespace, so it cannot clash with the host's.
const (
	// Name is the node's name.
	Name = "dormouse"
	// Address is the node's address, and that of the cluster's DNS.
	Address = "10.89.0.1"
	// PodRange is the CIDR of pods' addresses.
	PodRange = "10.244.0.0/16"
	// APIPort is the API server's port.
	APIPort = 6443
	// PullProxyAddress is where containerd expects an HTTP proxy to the host's network.
	PullProxyAddress = "127.0.0.1:3128"
)

// ownTable is the routing table with the default route. Only the node's own processes use it, because they need a route
// before kube-proxy's rules can apply. If pods used it too, a connection to a Service that has no rules yet would not
// be refused. Its packet would be dropped, and conntrack would then drop later packets from the same source port too.
const ownTable = 100

// createNetwork creates a bridge with no ports, which only carries the node's address. No traffic leaves through it.
func createNetwork() error {
	loopback, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	if err := netlink.LinkSetUp(loopback); err != nil {
		return err
	}
	bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "node0", Flags: net.FlagUp}}
	if err := netlink.LinkAdd(bridge); err != nil {
		return fmt.Errorf("creating a bridge: %w", err)
	}
	err = netlink.AddrAdd(bridge, &netlink.Addr{IPNet: &net.IPNet{IP: net.ParseIP(Address), Mask: net.CIDRMask(24, 32)}})
	if err != nil {
		return err
	}
	everywhere := &net.IPNet{IP: net.IPv4zero, Mask: net.CIDRMask(0, 32)}
	err = netlink.RouteAdd(&netlink.Route{LinkIndex: bridge.Index, Dst: everywhere, Scope: netlink.SCOPE_LINK, Table: ownTable})
	if err != nil {
		return fmt.Errorf("adding the default route: %w", err)
	}
	afterMainTable := netlink.NewRule()
	afterMainTable.Priority = 40000
	afterMainTable.IifName = "lo"
	afterMainTable.Table = ownTable
	if err := netlink.RuleAdd(afterMainTable); err != nil {
		return fmt.Errorf("adding a routing rule: %w", err)
	}
	return os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0)
}
