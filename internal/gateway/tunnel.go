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

// tunnelHandler serves dormouse connect. It does not authenticate at the TLS level: each request must have the key of a
// Tunnel.
func (g *Gateway) tunnelHandler(tunnels client.Reader) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc(tunnel.Pattern, func(response http.ResponseWriter, request *http.Request) {
		tunnelObject := g.authenticateTunnel(request, tunnels)
		if tunnelObject == nil {
			g.metrics.refused[refusedDenied].Inc()
			http.Error(response, "no such Tunnel, or it has expired, or this is not its key", http.StatusForbidden)
			return
		}
		if tunnelObject.Spec.Access != v1alpha1.AccessConnect {
			g.serveAccess(response, request, tunnelObject)
			return
		}
		g.mu.RLock()
		t := g.byName[client.ObjectKey{Namespace: tunnelObject.Namespace, Name: power.RouteName(tunnelObject.Spec.Target)}]
		g.mu.RUnlock()
		number, _ := strconv.ParseInt(request.PathValue("port"), 10, 32)
		var port *v1alpha1.RoutePort
		// The controller asks only the route's own gateway before a sleep, so no other gateway may carry its
		// connections.
		if t != nil {
			if view := t.view.Load(); view.Spec.Target == tunnelObject.Spec.Target && len(g.listenersOf(view.WakeRoute)) > 0 {
				port = view.port(int32(number))
			}
		}
		if port == nil {
			http.Error(response, "that target has no such port at this gateway; run dormouse connect again", http.StatusNotFound)
			return
		}
		g.serveTunnel(response, request, t, port, tunnelSource(tunnelObject.Spec.User))
	})
	return mux
}

// authenticateTunnel returns the Tunnel that a request names. It returns nil if that does not exist, has expired, or
// has another key.
func (g *Gateway) authenticateTunnel(request *http.Request, tunnels client.Reader) *v1alpha1.Tunnel {
	ctx, cancel := context.WithTimeout(request.Context(), 2*cacheSyncTimeout)
	defer cancel()
	var tunnelObject v1alpha1.Tunnel
	key := client.ObjectKey{Namespace: request.PathValue("namespace"), Name: request.PathValue("name")}
	if !g.await(ctx, func() bool { return tunnels.Get(ctx, key, &tunnelObject) == nil }) {
		return nil
	}
	if time.Since(tunnelObject.CreationTimestamp.Time) > v1alpha1.TunnelLifetime {
		return nil
	}
	digest := tunnel.Digest(request.Header.Get(tunnel.KeyHeader))
	if subtle.ConstantTimeCompare([]byte(digest), []byte(tunnelObject.Spec.KeyDigest)) != 1 {
		return nil
	}
	return &tunnelObject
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
	stream := tunnel.NewStream(g.lifetime, socket)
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
