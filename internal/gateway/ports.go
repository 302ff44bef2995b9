//go:build linux

package gateway

import (
	"log/slog"
	"maps"
	"slices"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/gateway/relay"
)

// binding is a port that should be bound. listener is nil if the last attempt to bind it failed.
type binding struct {
	portAcceptor
	listener *relay.Listener
}

// bind binds port to the acceptor, unless that has been done, and reports whether it is now bound. The caller must have
// locked g.mu.
func (g *Gateway) bind(port int32, to portAcceptor) bool {
	if old := g.ports[port]; old != nil {
		if old.portAcceptor == to && old.listener != nil {
			return true
		}
		g.unbind(old.target, port)
	}
	if g.shuttingDown {
		return false
	}
	listener, err := g.relay.Listen(g.Address, int(port), to)
	g.ports[port] = &binding{portAcceptor: to, listener: listener}
	if err != nil {
		slog.Error("binding a port failed", "port", port, "error", err)
		return false
	}
	g.listening.Add(1)
	return true
}

// unbind closes port, unless it has since been given to another target than t. The caller must have locked g.mu.
func (g *Gateway) unbind(t *target, port int32) {
	bound := g.ports[port]
	if bound == nil || bound.target != t {
		return
	}
	delete(g.ports, port)
	if bound.listener != nil {
		bound.listener.Close()
		g.listening.Add(-1)
	}
}

// allBound retries the ports that could not be bound, and reports whether all are bound now.
func (g *Gateway) allBound() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	all := true
	for _, port := range slices.Collect(maps.Keys(g.ports)) {
		all = g.bind(port, g.ports[port].portAcceptor) && all
	}
	return all
}

// listens reports whether every one of listeners is bound to t. It retries those that could not be bound.
func (g *Gateway) listens(t *target, listeners []v1alpha1.Listener) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, listener := range listeners {
		to := portAcceptor{g, t, listener.Port}
		if bound := g.ports[listener.GatewayPort]; bound == nil || bound.portAcceptor != to || !g.bind(listener.GatewayPort, to) {
			return false
		}
	}
	return true
}

func (g *Gateway) closeListeners() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.shuttingDown = true
	for port, bound := range g.ports {
		g.unbind(bound.target, port)
		bound.target.stopAccepting()
	}
}
