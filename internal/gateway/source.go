//go:build linux

package gateway

import (
	"context"
	"net/netip"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/gateway/directory"
	"dormouse.dev/dormouse/internal/power/access"
)

// identifyTimeout is how long to wait for an unknown address to be reported as a pod's. A new pod can connect a second
// or more before the API server has its address.
const identifyTimeout = 3 * time.Second

// source is the client that a connection comes from.
type source interface {
	// String returns its name, for messages and status.
	String() string
	// address returns its address, if it has one on the cluster's network.
	address() netip.AddrPort
	// grant returns what it may do with a port of a target.
	grant(view *view, port *v1alpha1.RoutePort) access.Grant
	// mayReach reports whether NetworkPolicies let it reach that port on a pod with these labels.
	mayReach(view *view, port *v1alpha1.RoutePort, pod labels.Set) bool
}

// networkSource is a client that came through the target's Service. It is identified by its address.
type networkSource struct {
	access.Client
	port      uint16
	directory *directory.Directory
	// pod is nil unless the API server has reported the address as a pod's.
	pod *directory.Pod
}

func (g *Gateway) identify(client netip.AddrPort) *networkSource {
	identity, pod := g.directory.Identify(client.Addr())
	return &networkSource{Client: identity, port: client.Port(), directory: g.directory, pod: pod}
}

// awaitPod returns the pod at address, or nil if none appears in time.
func (g *Gateway) awaitPod(ctx context.Context, address netip.Addr) *directory.Pod {
	ctx, cancel := context.WithTimeout(ctx, identifyTimeout)
	defer cancel()
	for {
		changed := g.directory.Changed.Next()
		if _, pod := g.directory.Identify(address); pod != nil {
			return pod
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil
		}
	}
}

func (s *networkSource) address() netip.AddrPort { return netip.AddrPortFrom(s.Address, s.port) }

func (s *networkSource) grant(view *view, port *v1alpha1.RoutePort) access.Grant {
	if pods := view.Spec.PodsOf(port); pods != nil && !s.mayReach(view, port, pods.Labels) {
		return access.Denied
	}
	grant := view.rules.Grant(s.Client)
	if grant == access.Denied && port.Intercepts != nil {
		// allowFrom guards only the target's own Service. Whoever could connect to another one before still can.
		return access.Active
	}
	return grant
}

func (s *networkSource) mayReach(view *view, port *v1alpha1.RoutePort, pod labels.Set) bool {
	return s.directory.Admit(
		view.Namespace,
		s.Client,
		access.Destination{Labels: pod, Port: port.TargetPort, PortName: port.TargetPortName},
	)
}

// tunnelSource is a user whom the API server has authorized for this one target. As with kubectl port-forward,
// allowFrom and NetworkPolicies do not apply.
type tunnelSource string

func (s tunnelSource) String() string                                     { return string(s) }
func (tunnelSource) address() netip.AddrPort                              { return netip.AddrPort{} }
func (tunnelSource) grant(*view, *v1alpha1.RoutePort) access.Grant        { return access.Active }
func (tunnelSource) mayReach(*view, *v1alpha1.RoutePort, labels.Set) bool { return true }
