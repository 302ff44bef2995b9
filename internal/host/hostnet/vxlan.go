//go:build linux

package hostnet

import (
	"errors"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// applyTunnel connects the Network's bridge to the other hosts. It relies on a VXLAN device keeping its socket in the
// namespace that it was created from, which is the host's.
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
		bridge, err := netlink.LinkByName(bridgeName)
		if err != nil {
			return err
		}
		tunnel, err := netlink.LinkByName(tunnelName)
		if err != nil {
			return err
		}
		if err := netlink.LinkSetMaster(tunnel, bridge); err != nil {
			return err
		}
		// Without suppression, every other host would also answer a guest's ARP request for its router.
		if err := netlink.LinkSetBrNeighSuppress(tunnel, true); err != nil {
			return err
		}
		if err := netlink.LinkSetUp(tunnel); err != nil {
			return err
		}
		if !n.peersKnown {
			return nil
		}
		return n.syncFloodEntries(tunnel)
	})
}

// syncFloodEntries gives the tunnel a forwarding entry with the all-zero MAC address for each peer, which makes it
// copy broadcasts to that peer. A failure for one peer does not stop the others.
func (n *network) syncFloodEntries(tunnel netlink.Link) error {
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
}
