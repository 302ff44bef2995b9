//go:build linux

package gateway

import (
	"context"
	"encoding/json"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"strconv"
	"strings"

	"github.com/coder/websocket"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/gateway/relay"
	"dormouse.dev/dormouse/internal/gateway/tunnel"
	"dormouse.dev/dormouse/internal/netutil/pipe"
	"dormouse.dev/dormouse/internal/power/control"
)

// setFleet handles a Fleet event. before is nil for a creation, and after is nil for a deletion.
func (g *Gateway) setFleet(before, after *v1alpha1.Fleet) {
	if after == nil {
		g.agents.Delete(before.Name)
	} else {
		g.agents.Store(after.Name, control.AgentOf(after, g.identity))
	}
}

func (g *Gateway) agentOf(fleet string) (control.Agent, bool) {
	found, _ := g.agents.Load(fleet)
	agent, ok := found.(control.Agent)
	return agent, ok
}

// machineBackend reaches a guest through its host's agent, since a guest has no address on the cluster's network.
type machineBackend struct {
	*Gateway
	v1alpha1.MachineBackend
}

func (machineBackend) pick(source, *v1alpha1.RoutePort) (netip.AddrPort, bool) {
	return netip.AddrPort{}, false
}

// likelyReady is always true, because only the guest's host knows whether it is ready.
func (machineBackend) likelyReady(source, *v1alpha1.RoutePort) bool { return true }

func (b machineBackend) dial(ctx context.Context, _ source, port *v1alpha1.RoutePort) (net.Conn, error) {
	agent, ok := b.agentOf(b.Fleet)
	if !ok {
		return nil, errNoBackend
	}
	url := agent.URL.JoinPath("instances", string(b.ID), "ports", strconv.Itoa(int(port.TargetPort)))
	options := &websocket.DialOptions{HTTPClient: agent.Client}
	socket, response, err := websocket.Dial(ctx, url.String(), options) //nolint:bodyclose // Dial closes it.
	if err != nil {
		if response != nil && response.StatusCode == http.StatusBadGateway {
			return nil, errPortClosed
		}
		return nil, errNotReady
	}
	near, far, err := relay.SocketPair()
	if err != nil {
		_ = socket.CloseNow()
		return nil, err
	}
	go pipe.Join(tunnel.NewStream(b.lifetime, socket), far)
	return near, nil
}

// fleetOf returns the name of the Fleet that an Instance or a Disk is on, or "" if that is not known.
func (g *Gateway) fleetOf(ctx context.Context, kind string, key client.ObjectKey) string {
	switch kind {
	case "Instance":
		var instance v1alpha1.Instance
		if err := g.api.Get(ctx, key, &instance); err == nil {
			return instance.Status.Fleet
		}
	case "Disk":
		var disk v1alpha1.Disk
		if err := g.api.Get(ctx, key, &disk); err == nil {
			return disk.Status.Fleet
		}
	}
	return ""
}

// serveAccess proxies a user's request for a console, a log or a disk's data to the agent of the target's host.
// The agent authorizes the user again.
func (g *Gateway) serveAccess(response http.ResponseWriter, request *http.Request, tunnelObject *v1alpha1.Tunnel) {
	key := client.ObjectKey{Namespace: tunnelObject.Namespace, Name: tunnelObject.Spec.Target.Name}
	fleet := g.fleetOf(request.Context(), tunnelObject.Spec.Target.Kind, key)
	agent, ok := g.agentOf(fleet)
	if !ok {
		http.Error(response, "it is on no Fleet", http.StatusNotFound)
		return
	}
	user, _ := json.Marshal(control.User{Name: tunnelObject.Spec.User, Groups: tunnelObject.Spec.Groups})
	(&httputil.ReverseProxy{
		Transport: agent.Transport,
		Rewrite: func(proxied *httputil.ProxyRequest) {
			out := proxied.Out
			out.URL = agent.URL.JoinPath(
				"namespaces",
				key.Namespace,
				strings.ToLower(tunnelObject.Spec.Target.Kind)+"s",
				key.Name,
				string(tunnelObject.Spec.Access),
			)
			out.URL.RawQuery = request.Header.Get(tunnel.QueryHeader)
			out.Header.Del(tunnel.KeyHeader)
			out.Header.Set(control.UserHeader, string(user))
		},
		ErrorHandler: func(response http.ResponseWriter, _ *http.Request, _ error) {
			http.Error(response, "the agent of the Fleet "+fleet+" does not answer", http.StatusBadGateway)
		},
	}).ServeHTTP(response, request)
}
