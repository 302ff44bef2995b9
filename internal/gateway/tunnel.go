//go:build linux

package gateway

import (
	"context"
	"crypto/subtle"
	"net/http"
	"strconv"
	"time"

	"github.com/coder/websocket"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/gateway/relay"
	"dormouse.dev/dormouse/internal/gateway/tunnel"
	"dormouse.dev/dormouse/internal/netutil/pipe"
	"dormouse.dev/dormouse/internal/power"
)

// tunnelHandler serves dormouse connect. Anyone can reach it; only a Tunnel's key opens anything.
func (g *Gateway) tunnelHandler(tickets client.Reader) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc(tunnel.Pattern, func(response http.ResponseWriter, request *http.Request) {
		ticket := g.checkTicket(request, tickets)
		if ticket == nil {
			g.metrics.refused[refusedDenied].Inc()
			http.Error(response, "no such Tunnel, or it has expired, or this is not its key", http.StatusForbidden)
			return
		}
		if ticket.Spec.Access != v1alpha1.AccessConnect {
			g.serveAccess(response, request, ticket)
			return
		}
		g.mu.RLock()
		t := g.byName[client.ObjectKey{Namespace: ticket.Namespace, Name: power.RouteName(ticket.Spec.Target)}]
		g.mu.RUnlock()
		number, _ := strconv.ParseInt(request.PathValue("port"), 10, 32)
		var port *v1alpha1.RoutePort
		// Only the route's own gateway is asked before a sleep, so no other may carry its connections.
		if t != nil {
			if view := t.view.Load(); view.Spec.Target == ticket.Spec.Target && len(g.listenersOf(view.WakeRoute)) > 0 {
				port = view.port(int32(number))
			}
		}
		if port == nil {
			http.Error(response, "that target has no such port at this gateway; run dormouse connect again", http.StatusNotFound)
			return
		}
		g.serveTunnel(response, request, t, port, tunnelSource(ticket.Spec.User))
	})
	return mux
}

func (g *Gateway) checkTicket(request *http.Request, tickets client.Reader) *v1alpha1.Tunnel {
	ctx, cancel := context.WithTimeout(request.Context(), 2*catchUp)
	defer cancel()
	var ticket v1alpha1.Tunnel
	key := client.ObjectKey{Namespace: request.PathValue("namespace"), Name: request.PathValue("name")}
	if !g.await(ctx, func() bool { return tickets.Get(ctx, key, &ticket) == nil }) ||
		time.Since(ticket.CreationTimestamp.Time) > v1alpha1.TunnelLifetime ||
		subtle.ConstantTimeCompare([]byte(tunnel.Digest(request.Header.Get(tunnel.KeyHeader))), []byte(ticket.Spec.KeyDigest)) != 1 {
		return nil
	}
	return &ticket
}

func (g *Gateway) serveTunnel(response http.ResponseWriter, request *http.Request, t *target, port *v1alpha1.RoutePort, user source) {
	c := g.newConnection(t, port, user)
	if c == nil {
		http.Error(response, "the gateway has too many connections", http.StatusServiceUnavailable)
		return
	}
	socket, err := websocket.Accept(response, request, nil)
	if err != nil {
		c.Closed()
		return
	}
	stream := tunnel.NewStream(g.alive, socket)
	near, far, err := relay.SocketPair()
	if err != nil {
		c.Closed()
		_ = stream.Close()
		return
	}
	c.admit(t.view.Load())
	go c.Detached(near)
	pipe.Join(stream, far)
}
