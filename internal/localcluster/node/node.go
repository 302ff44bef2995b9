//go:build linux

// Package node runs the inside of a local cluster's nodes. Each node has its own Linux namespaces, and everything in it
// ends when their init process does. The first node also runs the control plane and the cluster's DNS.
package node

import (
	"fmt"
	"net/netip"
	"os"

	"dormouse.dev/dormouse/internal/localcluster/state"
	"dormouse.dev/dormouse/internal/packaging/programs"
)

// The first node's name and address. The address is also that of the API server and of the cluster's DNS.
const (
	Name    = "dormouse"
	Address = "10.89.0.1"
)

// ReadyFile appears in a node's run folder once it can run pods.
const ReadyFile = "node.ready"

// Node is one node of a local cluster.
type Node struct {
	Dir   state.Dir
	Shape state.Shape
	// Number counts from 1.
	Number int
}

// All returns the nodes of the cluster in dir, in order.
func All(dir state.Dir) ([]Node, error) {
	settings, err := dir.Open()
	if err != nil {
		return nil, err
	}
	nodes := make([]Node, settings.NodeCount())
	for i := range nodes {
		nodes[i] = Node{Dir: dir, Shape: settings.Shape, Number: i + 1}
	}
	return nodes, nil
}

// Programs returns the programs that the nodes of a cluster need, those of the control plane aside.
func Programs(shape state.Shape) []programs.Program {
	wanted := append([]programs.Program{}, programs.Node...)
	if shape.EnforcesPolicies() {
		wanted = append(wanted, programs.Policies...)
	}
	return wanted
}

// IsFirst reports whether this is the node that runs the control plane.
func (n Node) IsFirst() bool { return n.Number == 1 }

// IsReady reports whether the node runs, and has finished starting.
func (n Node) IsReady() bool {
	_, err := os.Stat(n.Run(ReadyFile))
	return err == nil
}

// Name returns the name of the Node object.
func (n Node) Name() string {
	if n.IsFirst() {
		return Name
	}
	return fmt.Sprintf("%s-%d", Name, n.Number)
}

// numbered returns another node of the same cluster.
func (n Node) numbered(number int) Node {
	n.Number = number
	return n
}

// Path returns a path in the folder of the node's own data. For the first node that is the state folder itself.
func (n Node) Path(parts ...string) string {
	if n.IsFirst() {
		return n.Dir.Path(parts...)
	}
	return state.Dir(n.Dir.Path("nodes", n.Name())).Path(parts...)
}

// Run returns a path in the folder of the node's sockets, and of other files that matter only while it runs.
func (n Node) Run(parts ...string) string {
	if n.IsFirst() {
		return n.Dir.Run(parts...)
	}
	return state.Dir(n.Dir.Run(n.Name())).Path(parts...)
}

// Logs returns the folder of the node's logs.
func (n Node) Logs() string {
	if n.IsFirst() {
		return n.Dir.Logs()
	}
	return n.Dir.Path("logs", n.Name())
}

// Addresses returns the node's address in each IP family, IPv4 first.
func (n Node) Addresses() (addresses []string) {
	for _, family := range n.families() {
		addresses = append(addresses, family.address(n).Addr().String())
	}
	return addresses
}

// podRanges returns the CIDR of the node's pods in each IP family.
func (n Node) podRanges() (ranges []string) {
	for _, family := range n.families() {
		ranges = append(ranges, family.podRange(n).String())
	}
	return ranges
}

// family is the cluster's plan of addresses in one IP family. They exist only inside the nodes' namespaces, so they
// cannot clash with the host's.
type family struct {
	// address is a node's, with the length of the network that the nodes share.
	address  func(Node) netip.Prefix
	podRange func(Node) netip.Prefix
	allPods  netip.Prefix
	// services covers the cluster IPs, and the addresses of load balancers.
	services   netip.Prefix
	everywhere netip.Prefix
	// forwarding is the sysctl that makes a node a router.
	forwarding string
}

func prefix(format string, args ...any) netip.Prefix {
	return netip.MustParsePrefix(fmt.Sprintf(format, args...))
}

var (
	ipv4 = family{
		address:    func(n Node) netip.Prefix { return prefix("10.89.0.%d/24", n.Number) },
		podRange:   func(n Node) netip.Prefix { return prefix("10.%d.0.0/16", 243+n.Number) },
		allPods:    prefix("10.240.0.0/12"),
		services:   prefix("10.96.0.0/15"),
		everywhere: prefix("0.0.0.0/0"),
		forwarding: "ipv4/ip_forward",
	}
	ipv6 = family{
		address:    func(n Node) netip.Prefix { return prefix("fd89::%d/64", n.Number) },
		podRange:   func(n Node) netip.Prefix { return prefix("fd44:0:0:%d::/64", n.Number) },
		allPods:    prefix("fd44::/48"),
		services:   prefix("fd96::/15"),
		everywhere: prefix("::/0"),
		forwarding: "ipv6/conf/all/forwarding",
	}
)

func (n Node) families() []family {
	if n.Shape.DualStack {
		return []family{ipv4, ipv6}
	}
	return []family{ipv4}
}
