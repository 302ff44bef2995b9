//go:build linux

// Package hostnet sets up the Networks of a host's guests.
//
// Each Network that a running guest uses has its own network namespace, so Networks are isolated from each other and
// may use the same addresses. The namespace contains a bridge with the router's addresses, a tap for each interface, a
// VXLAN device that leads to the other hosts and, if the Network has outbound access, one end of a veth pair.
package hostnet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/internal/netutil/netns"
)

// MTU is the MTU of every Network. It leaves room for the VXLAN header in an ordinary Ethernet frame.
const MTU = 1450

// Options are the settings that the host's administrator chooses.
type Options struct {
	// Dir is the folder in which each Network's namespace is mounted.
	Dir       string
	VXLANPort int
	// Denied lists the ranges that guests cannot reach with outbound access, in addition to the hosts themselves.
	Denied []netip.Prefix
}

// Networks manages all the Networks of one host.
type Networks struct {
	Options

	mu       sync.Mutex
	networks map[string]*network
	peers    []netip.Addr
	// peersKnown is false until the agent has sent the peers. Until then, what an earlier run set up for them is left
	// alone.
	peersKnown bool
}

// New returns a host's Networks, none of which is known to be in use.
func New(options Options) (*Networks, error) {
	return &Networks{Options: options, networks: map[string]*network{}}, os.MkdirAll(options.Dir, 0o700)
}

// MAC returns the hardware address of the interface with this IP address. Being derived from that, it is equally unique
// and need not be stored.
func MAC(address netip.Addr) net.HardwareAddr {
	return append(net.HardwareAddr{0x02, 0x44}, address.AsSlice()...)
}

func routerOf(address netip.Prefix) netip.Prefix {
	return netip.PrefixFrom(address.Masked().Addr().Next(), address.Bits())
}

func (n *Networks) namespace(id string) netns.Namespace {
	return netns.Namespace(filepath.Join(n.Dir, id))
}

// Use sets the interfaces that a guest has now. It sets up the Networks that they need, and removes those that no guest
// needs any more.
func (n *Networks) Use(guest string, interfaces []*runtimev1.NetworkInterface) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	var failures []error
	for _, nic := range interfaces {
		if id := nic.GetNetwork().GetId(); n.networks[id] == nil {
			n.networks[id] = &network{Networks: n, namespace: n.namespace(id), leases: map[netip.Prefix]string{}}
		}
	}
	for id, network := range n.networks {
		own := slices.DeleteFunc(slices.Clone(interfaces), func(nic *runtimev1.NetworkInterface) bool {
			return nic.GetNetwork().GetId() != id
		})
		if err := network.use(guest, own); err != nil {
			failures = append(failures, fmt.Errorf("setting up a network: %w", err))
		}
		if len(network.leases) == 0 {
			failures = append(failures, network.remove())
			delete(n.networks, id)
		}
	}
	return errors.Join(failures...)
}

// Sweep removes the unused Networks that an earlier run has left. Call it after Use has been called for every guest
// that still runs.
func (n *Networks) Sweep() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	entries, err := os.ReadDir(n.Dir)
	for _, entry := range entries {
		if n.networks[entry.Name()] == nil {
			err = errors.Join(err, (&network{Networks: n, namespace: n.namespace(entry.Name())}).remove())
		}
	}
	return err
}

// SetPeers sets the addresses of the other hosts.
func (n *Networks) SetPeers(peers []netip.Addr) (err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.peersKnown && slices.Equal(peers, n.peers) {
		return nil
	}
	hadPeers := len(n.peers) > 0
	n.peers, n.peersKnown = peers, true
	// Update the rules even if this host has no guest yet, because it must not forward packets to the other hosts'
	// VXLAN port.
	if hadPeers || len(peers) > 0 {
		err = n.guardPort()
	}
	for network := range maps.Values(n.networks) {
		err = errors.Join(err, network.apply())
	}
	n.peersKnown = err == nil
	return err
}

// HasSentFrame reports whether an interface has sent a frame recently, which shows in its bridge having learnt its MAC
// address.
func (n *Networks) HasSentFrame(nic *runtimev1.NetworkInterface) bool {
	address := MAC(netip.MustParsePrefix(nic.GetAddress()).Addr())
	var learnt []netlink.Neigh
	// If the entries cannot be read, report false.
	_ = n.namespace(nic.GetNetwork().GetId()).Do(func() (err error) {
		learnt, err = netlink.NeighList(0, unix.AF_BRIDGE)
		return err
	})
	return slices.ContainsFunc(learnt, func(entry netlink.Neigh) bool { return slices.Equal(entry.HardwareAddr, address) })
}

// Dial connects to a guest, from its router's address.
func (n *Networks) Dial(ctx context.Context, nic *runtimev1.NetworkInterface, port uint16) (net.Conn, error) {
	address := netip.MustParsePrefix(nic.GetAddress()).Addr()
	return n.namespace(nic.GetNetwork().GetId()).DialContext(ctx, "tcp", netip.AddrPortFrom(address, port).String())
}
