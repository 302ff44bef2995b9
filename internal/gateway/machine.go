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

// setFleet follows a change to a Fleet. Either may be nil.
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

// expected is always true: only its host knows.
func (machineBackend) expected(source, *v1alpha1.RoutePort) bool { return true }

func (b machineBackend) dial(ctx context.Context, _ source, port *v1alpha1.RoutePort) (net.Conn, error) {
	agent, ok := b.agentOf(b.Fleet)
	if !ok {
		return nil, errNoBackend
	}
	url := agent.URL.JoinPath("instances", string(b.ID), "ports", strconv.Itoa(int(port.TargetPort)))
	socket, response, err := websocket.Dial(
		ctx,
		url.String(),
		&websocket.DialOptions{HTTPClient: agent.Client},
	) //nolint:bodyclose // Dial closes it.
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
	go pipe.Join(tunnel.NewStream(b.alive, socket), far)
	return near, nil
}

// serveAccess passes a user on to the agent that has their target's console, log or data. That asks about their rights again.
func (g *Gateway) serveAccess(response http.ResponseWriter, request *http.Request, ticket *v1alpha1.Tunnel) {
	key := client.ObjectKey{Namespace: ticket.Namespace, Name: ticket.Spec.Target.Name}
	fleet := ""
	if instance := (&v1alpha1.Instance{}); ticket.Spec.Target.Kind == "Instance" && g.api.Get(request.Context(), key, instance) == nil {
		fleet = instance.Status.Fleet
	} else if disk := (&v1alpha1.Disk{}); ticket.Spec.Target.Kind == "Disk" && g.api.Get(request.Context(), key, disk) == nil {
		fleet = disk.Status.Fleet
	}
	agent, ok := g.agentOf(fleet)
	if !ok {
		http.Error(response, "it is on no Fleet", http.StatusNotFound)
		return
	}
	user, _ := json.Marshal(control.User{Name: ticket.Spec.User, Groups: ticket.Spec.Groups})
	(&httputil.ReverseProxy{
		Transport: agent.Transport,
		Rewrite: func(proxied *httputil.ProxyRequest) {
			out := proxied.Out
			out.URL = agent.URL.JoinPath(
				"namespaces",
				key.Namespace,
				strings.ToLower(ticket.Spec.Target.Kind)+"s",
				key.Name,
				string(ticket.Spec.Access),
			)
			out.URL.RawQuery = request.URL.RawQuery
			out.Header.Del(tunnel.KeyHeader)
			out.Header.Set(control.UserHeader, string(user))
		},
		ErrorHandler: func(response http.ResponseWriter, _ *http.Request, _ error) {
			http.Error(response, "the agent of the Fleet "+fleet+" does not answer", http.StatusBadGateway)
		},
	}).ServeHTTP(response, request)
}
