//go:build linux

package gateway

import (
	"context"
	"net"
	"net/netip"
	"time"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/gateway/gate"
	"dormouse.dev/dormouse/internal/gateway/relay"
	"dormouse.dev/dormouse/internal/power/access"
)

// connection is one client, from accept to close.
type connection struct {
	*Gateway
	target  *target
	port    *v1alpha1.RoutePort
	source  source
	session gate.Session
	// admitted is false while the source has yet to be identified.
	admitted bool
}

// entrance accepts the clients of one port of one target.
type entrance struct {
	*Gateway
	target *target
	port   int32
}

// Accept is the fast path. An allowed client of an awake target is dialled straight from the event loop.
func (e entrance) Accept(client netip.AddrPort, link *relay.Link) relay.Plan {
	view := e.target.view.Load()
	port := view.port(e.port)
	// A port-forward to the gateway's pod arrives from loopback, and could otherwise reach every tenant.
	if port == nil || client.Addr().IsLoopback() {
		e.metrics.refused[refusedDenied].Inc()
		return relay.Plan{}
	}
	from := e.identify(client)
	c := e.newConnection(e.target, port, from)
	if c == nil {
		return relay.Plan{}
	}
	if !c.admit(view) {
		if from.Pod != nil {
			e.metrics.refused[refusedDenied].Inc()
			c.reportRefusal()
			c.Closed()
			return relay.Plan{}
		}
		return relay.Plan{Owner: c}
	}
	if state, epoch := c.target.gate.State(); state == gate.Open && !port.ADB {
		if backend, ok := c.target.view.Load().backend.pick(from, port); ok && c.target.gate.Open(&c.session, link, epoch) {
			return relay.Plan{Owner: c, Backend: backend, Preamble: c.preamble(backend)}
		}
	}
	return relay.Plan{Owner: c}
}

// newConnection returns nil if there is no room for it.
func (g *Gateway) newConnection(t *target, port *v1alpha1.RoutePort, from source) *connection {
	g.metrics.accepted.Inc()
	if !g.connections.take(t, g.connectionShare()) {
		g.metrics.refused[refusedConnectionLimit].Inc()
		return nil
	}
	return &connection{Gateway: g, target: t, port: port, source: from}
}

func (c *connection) admit(view *view) bool {
	grant := c.source.grant(view, c.port)
	c.admitted = grant != access.Denied
	c.session = gate.Session{Source: c.source.String(), Passive: grant == access.Passive || c.port.Passive}
	return c.admitted
}

func (c *connection) preamble(backend netip.AddrPort) []byte {
	if !c.port.ProxyProtocol {
		return nil
	}
	return proxyHeader(c.source.address(), backend)
}

// Detached is the slow path, for a client that has to wait for anything.
func (c *connection) Detached(client net.Conn) {
	if why := c.serve(client); why != "" {
		c.target.gate.Leave(&c.session)
		c.metrics.refused[why].Inc()
		turnAway(client, why, c.port.HTTP)
		c.Closed()
	}
}

// Closed gives back what the connection held.
func (c *connection) Closed() {
	c.target.gate.Leave(&c.session)
	c.connections.give(c.target)
}

// serve joins client to a backend, or says why not.
func (c *connection) serve(client net.Conn) refusal {
	arrived := time.Now()
	c.target.gate.Withdraw(&c.session)
	if !c.admitted {
		if why := c.awaitIdentity(client); why != "" {
			return why
		}
	}
	if c.port.ADB {
		return c.attachADB(client)
	}
	ctx := c.alive
	if c.port.WaitingPage {
		var release func()
		ctx, release = cutShortForBrowser(ctx, client)
		defer release()
	}
	return c.reach(ctx, arrived, client, func(backend net.Conn, epoch int64) (refusal, bool) {
		link := relay.NewLink()
		if !c.target.gate.Open(&c.session, link, epoch) {
			return "", false
		}
		server, _ := netip.ParseAddrPort(backend.RemoteAddr().String())
		if c.relay.Join(link, client, backend, c.preamble(server), c) != nil {
			return refusedInternal, true
		}
		return "", true
	})
}

// joiner takes a backend that was dialled in epoch through the gate, and reports whether it did. With why set, it has lost the client.
type joiner func(backend net.Conn, epoch int64) (why refusal, taken bool)

// reach gives join a backend, waking the target if need be, or says why not.
// client is nil if something else reads from it.
func (c *connection) reach(ctx context.Context, arrived time.Time, client net.Conn, join joiner) refusal {
	ctx, cancel := context.WithTimeout(ctx, c.target.view.Load().holdTimeout)
	defer cancel()

	state, epoch := c.target.gate.State()
	if state == gate.Open && c.target.view.Load().backend.expected(c.source, c.port) {
		if why, err := c.attempt(ctx, join, epoch); err == nil {
			return why
		}
	}
	switch {
	case c.session.Passive:
		return refusedPassive
	case state == gate.Stopped:
		return refusedStopped
	case relay.IsPortCheck(client):
		return refusedPortCheck
	}
	return c.hold(ctx, client, join, arrived)
}

// attempt dials once, the gate having been found open in epoch.
// With a nil error the connection is settled: joined or, with a refusal, lost.
func (c *connection) attempt(ctx context.Context, join joiner, epoch int64) (refusal, error) {
	backend, err := c.target.view.Load().backend.dial(ctx, c.source, c.port)
	if err != nil {
		return "", err
	}
	why, taken := join(backend, epoch)
	if !taken {
		_ = backend.Close()
		return "", errNotReady
	}
	return why, nil
}
