//go:build linux

package kit

import (
	"syscall"

	"github.com/vishvananda/netlink"

	"dormouse.dev/dormouse/internal/localcluster"
	"dormouse.dev/dormouse/internal/localcluster/node"
)

// Node returns a node by its number, which counts from 1.
func (c *Cluster) Node(number int) node.Node {
	return node.Node{Dir: c.Dir, Shape: c.Shape, Number: number}
}

// OnFirstNode runs work in the first node's network namespace.
func (c *Cluster) OnFirstNode(work func() error) error {
	network, err := localcluster.Network(c.Node(1))
	if err != nil {
		return err
	}
	return network.Do(work)
}

// CutOff makes every packet to and from a node vanish, while the node runs on. The first node cannot be cut off.
func (c *Cluster) CutOff(n node.Node) error {
	return c.OnFirstNode(func() error {
		port, err := netlink.LinkByName(n.Name())
		if err != nil {
			return err
		}
		return netlink.LinkSetNoMaster(port)
	})
}

// Reconnect undoes CutOff.
func (c *Cluster) Reconnect(n node.Node) error { return c.OnFirstNode(n.Plug) }

// Kill stops a node as a power failure would: it closes no connection, and tells nobody. Up starts it again.
func (c *Cluster) Kill(n node.Node) error {
	if err := c.CutOff(n); err != nil {
		return err
	}
	pid, err := localcluster.NodePID(n)
	if err != nil {
		return err
	}
	return syscall.Kill(pid, syscall.SIGKILL)
}
