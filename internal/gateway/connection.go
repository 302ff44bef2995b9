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
	// admitted is false until the source has been identified and found to be allowed.
	admitted bool
	// link is the latest link of a connection to an HTTP port.
	link *relay.Link
}

// portAcceptor implements relay.Acceptor for one port of one target.
type portAcceptor struct {
	*Gateway
	target *target
	port   int32
}

// Accept is the fast path: it has the event loop dial the backend directly for an allowed client of an awake target.
// Any client that has to wait goes to Detached.
func (e portAcceptor) Accept(client netip.AddrPort, link *relay.Link) relay.Plan {
	view := e.target.view.Load()
	port := view.port(e.port)
	// Refuse loopback clients. A port-forward to the gateway's pod arrives from loopback, and could otherwise reach the
	// targets of every tenant.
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
		// The address may belong to a pod that the API server has not reported yet.
		return relay.Plan{Owner: c}
	}
	if state, epoch := c.target.gate.State(); state == gate.Open && !port.ADB && !view.mayBeInsider(from) {
		// Load the view again: it must be at least as new as the gate's state. See target.update.
		backend, ok := c.target.view.Load().backendOf(port).pick(from, port)
		c.inspect(link)
		if ok && c.target.gate.Open(&c.session, link, epoch) {
			return relay.Plan{Owner: c, Backend: backend, Preamble: c.preamble(backend)}
		}
	}
	return relay.Plan{Owner: c}
}

// newConnection counts a connection against the connection limits. It returns nil if one of them has been reached.
func (g *Gateway) newConnection(t *target, port *v1alpha1.RoutePort, from source) *connection {
	g.metrics.accepted.Inc()
	if !g.connections.acquire(t, g.connectionLimits()) {
		g.metrics.refused[refusedConnectionLimit].Inc()
		return nil
	}
	return &connection{Gateway: g, target: t, port: port, source: from}
}

// admit applies the access rules to the source, starts a new gate session, and reports whether the source is allowed.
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
		switch why {
		case answeredInstead:
			c.metrics.answered.Inc()
			respond(client, passiveResponse)
		case closedWhileParked:
			_ = client.Close()
		default:
			c.metrics.refused[why].Inc()
			c.refuse(client, why)
		}
		c.Closed()
	}
}

// Closed removes the connection from the gate and releases its quota.
func (c *connection) Closed() {
	c.target.gate.Leave(&c.session)
	c.connections.release(c.target)
}

// serve joins client to a backend. If it cannot, it returns the reason.
func (c *connection) serve(client net.Conn) refusal {
	if c.link != nil && c.link.WasParked() {
		c.target.gate.Leave(&c.session)
		if why := c.awaitNextRequest(client); why != "" {
			return why
		}
	}
	arrived := time.Now()
	// Accept may have passed the session through the gate for a dial that then failed.
	c.target.gate.CancelOpen(&c.session)
	if !c.admitted {
		if why := c.awaitIdentity(client); why != "" {
			return why
		}
	}
	if c.port.ADB {
		return c.attachADB(client)
	}
	if c.target.view.Load().mayBeInsider(c.source) {
		c.identifyInsider()
	}
	if c.target.view.Load().insider(c.source) != nil {
		return c.reachFromInside(client)
	}
	ctx := c.lifetime
	if c.port.WaitingPage {
		var release func()
		ctx, release = withBrowserTimeout(ctx, client)
		defer release()
	}
	return c.reach(ctx, arrived, client, func(backend net.Conn, epoch int64) (refusal, bool) {
		link := relay.NewLink()
		c.inspect(link)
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

// joiner passes a connection through the gate, and hands it a backend that was dialled in epoch. If taken is false, the
// gate has closed since, and the caller still owns backend. If why is set, the client was lost and cannot be retried.
type joiner func(backend net.Conn, epoch int64) (why refusal, taken bool)

// reach dials a backend and passes it to join, waking the target if necessary. If it cannot, it returns the reason.
// client is nil if the caller reads from it, as for adb, in which case it is not watched for a disconnect.
func (c *connection) reach(ctx context.Context, arrived time.Time, client net.Conn, join joiner) refusal {
	ctx, cancel := context.WithTimeout(ctx, c.target.view.Load().holdTimeout)
	defer cancel()

	state, epoch := c.target.gate.State()
	if state == gate.Open && c.target.view.Load().backendOf(c.port).likelyReady(c.source, c.port) {
		if why, err := c.attempt(ctx, join, epoch); err == nil {
			return why
		}
	}
	switch {
	case state == gate.Stopped && !c.session.Passive:
		return refusedStopped
	case c.session.Passive && !c.port.HTTP:
		return refusedPassive
	case relay.IsPortCheck(client):
		return refusedPortCheck
	case c.port.HTTP && c.nextRequestIsPassive(ctx, client):
		return c.answerInstead()
	case c.session.Passive:
		return refusedPassive
	}
	return c.hold(ctx, client, join, arrived)
}

// attempt dials once, after the caller has found the gate open in epoch. An error means that the caller may retry.
// Without one, the connection has been joined or, if there is a refusal, lost.
func (c *connection) attempt(ctx context.Context, join joiner, epoch int64) (refusal, error) {
	backend, err := c.target.view.Load().backendOf(c.port).dial(ctx, c.source, c.port)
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
