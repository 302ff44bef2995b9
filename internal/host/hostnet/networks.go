//go:build linux

// Package hostnet gives a host's guests their Networks.
//
// Each Network that a running guest uses has a namespace of its own, so Networks cannot meet and may
// use the same addresses. In it are a bridge with the router's addresses, a tap for each interface,
// a VXLAN device that leads to the other hosts and, for a way out, one end of a veth pair.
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

// MTU leaves room for VXLAN on an ordinary Ethernet.
const MTU = 1450

// Options are the administrator's.
type Options struct {
	// Dir has a mount for each Network.
	Dir       string
	VXLANPort int
	// Denied is what no guest reaches through its way out, besides the hosts themselves.
	Denied []netip.Prefix
}

// Networks is all those of one host.
type Networks struct {
	Options

	mu       sync.Mutex
	networks map[string]*network
	peers    []netip.Addr
	// peersKnown is false until the agent has named them, and what an earlier run set up is then left alone.
	peersKnown bool
}

// New returns a host's Networks, none of which is known to be in use.
func New(options Options) (*Networks, error) {
	return &Networks{Options: options, networks: map[string]*network{}}, os.MkdirAll(options.Dir, 0o700)
}

// MAC follows from an interface's address, so it needs no record and is as unique as that.
func MAC(address netip.Addr) net.HardwareAddr {
	return append(net.HardwareAddr{0x02, 0x44}, address.AsSlice()...)
}

func routerOf(address netip.Prefix) netip.Prefix {
	return netip.PrefixFrom(address.Masked().Addr().Next(), address.Bits())
}

func (n *Networks) namespace(id string) netns.Namespace {
	return netns.Namespace(filepath.Join(n.Dir, id))
}

// Use says which interfaces a guest has now. It sets up what they need, and removes the Networks that nobody needs any more.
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

// Sweep removes what an earlier run has left. Call it once each guest that still runs has said what it uses.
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

// SetPeers names the other hosts.
func (n *Networks) SetPeers(peers []netip.Addr) (err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.peersKnown && slices.Equal(peers, n.peers) {
		return nil
	}
	hadPeers := len(n.peers) > 0
	n.peers, n.peersKnown = peers, true
	// A host with no guest yet must not forward to the others' port either.
	if hadPeers || len(peers) > 0 {
		err = n.guardPort()
	}
	for network := range maps.Values(n.networks) {
		err = errors.Join(err, network.apply())
	}
	n.peersKnown = err == nil
	return err
}

// HasSpoken reports whether an interface has sent a frame lately, from which its bridge has learnt its address.
func (n *Networks) HasSpoken(nic *runtimev1.NetworkInterface) bool {
	address := MAC(netip.MustParsePrefix(nic.GetAddress()).Addr())
	var learnt []netlink.Neigh
	// A Network that cannot be read has heard nothing.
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
