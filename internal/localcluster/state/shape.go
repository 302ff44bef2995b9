package state

import (
	"errors"
	"fmt"

	"k8s.io/utils/ptr"
)

// MaxNodes is the most nodes that a local cluster can have.
const MaxNodes = 8

// Shape is what the user has chosen for a cluster. The zero value is one node that can connect out.
type Shape struct {
	Nodes int `json:"nodes,omitempty"`
	// IngressPort is Traefik's port on the host's loopback address, or zero for no Traefik.
	IngressPort int `json:"ingressPort,omitempty"`
	// NetworkPolicies says whether they are enforced. If it is nil, they are on a cluster with several nodes.
	NetworkPolicies *bool `json:"networkPolicies,omitempty"`
	DualStack       bool  `json:"dualStack,omitempty"`
	Offline         bool  `json:"offline,omitempty"`
	// LimitedSwap gives the kubelets that swapBehavior, in place of NoSwap.
	LimitedSwap bool `json:"limitedSwap,omitempty"`
}

// NodeCount returns how many nodes the cluster has.
func (s Shape) NodeCount() int { return max(s.Nodes, 1) }

// EnforcesPolicies reports whether the nodes enforce NetworkPolicies.
func (s Shape) EnforcesPolicies() bool { return ptr.Deref(s.NetworkPolicies, s.NodeCount() > 1) }

// Equal reports whether both shapes describe the same cluster.
func (s Shape) Equal(other Shape) bool {
	return s.NodeCount() == other.NodeCount() &&
		s.IngressPort == other.IngressPort &&
		s.EnforcesPolicies() == other.EnforcesPolicies() &&
		s.DualStack == other.DualStack &&
		s.LimitedSwap == other.LimitedSwap &&
		s.Offline == other.Offline
}

// Check returns an error if no cluster can have the shape.
func (s Shape) Check() error {
	if s.Nodes < 0 || s.Nodes > MaxNodes {
		return fmt.Errorf("a local cluster has 1 to %d nodes, not %d", MaxNodes, s.Nodes)
	}
	if s.IngressPort < 0 || s.IngressPort > 65535 {
		return fmt.Errorf("the ingress needs a port from 1 to 65535, not %d", s.IngressPort)
	}
	return nil
}

// CheckChange returns an error if a cluster that has run in this shape cannot take the next one.
func (s Shape) CheckChange(next Shape) error {
	if next.NodeCount() < s.NodeCount() {
		return fmt.Errorf("this cluster has %d nodes, and each may hold volumes, so it cannot go down to %d; "+
			"use kubectl drain to empty a node, or another --dir", s.NodeCount(), next.NodeCount())
	}
	if next.DualStack != s.DualStack {
		return errors.New("--dual-stack is fixed when a cluster first starts, because a Node's pod CIDRs cannot change; use another --dir")
	}
	return nil
}
