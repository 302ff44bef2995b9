//go:build linux

// Package gateway holds connections to things that sleep, asks for their wakes, and reports their use.
//
// Three things vary by the kind of target, and each is an interface: how it is reached
// (backend), who is calling (source), and what counts as use (gate.Meter).
package gateway

import (
	"context"
	"crypto/tls"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/gateway/directory"
	"dormouse.dev/dormouse/internal/gateway/gate"
	"dormouse.dev/dormouse/internal/gateway/relay"
	"dormouse.dev/dormouse/internal/netutil/notify"
	"dormouse.dev/dormouse/internal/power"
)

// Gateway is one replica.
type Gateway struct {
	// alive ends when the replica stops for good, which is long after it is asked to.
	alive context.Context
	Options
	api       client.Client
	directory *directory.Directory
	relay     *relay.Relay
	metrics   *metrics
	identity  *tls.Config
	// peers reaches the other replicas.
	peers *http.Client
	// agents holds a control.Agent for each Fleet's name.
	agents sync.Map

	descriptors                       int
	connections, unidentified, waking *quota
	held                              *room
	// refusalWrites bounds the reports of refused clients, over all targets.
	refusalWrites *rate.Limiter

	// routesChanged fires after each change to a WakeRoute or a Tunnel.
	routesChanged notify.Signal
	listening     atomic.Int32

	mu sync.RWMutex
	// These have the routes of every gateway, since a lease may be brought to any.
	targets map[types.UID]*target
	byName  map[client.ObjectKey]*target
	ports   map[int32]*binding
	// retiring is set once no port may be bound any more.
	retiring bool
}

// binding is a port that should be bound. listener is nil while it could not be.
type binding struct {
	entrance
	listener *relay.Listener
}

func newGateway(alive context.Context, api client.Client, identity *tls.Config, options Options) (*Gateway, error) {
	g := &Gateway{
		Options: options, alive: alive, api: api, identity: identity, directory: directory.New(),
		connections: newQuota(), held: &room{quota: newQuota()}, unidentified: newQuota(), waking: newQuota(),
		peers:         &http.Client{Transport: &http.Transport{TLSClientConfig: identity, IdleConnTimeout: time.Minute}},
		refusalWrites: rate.NewLimiter(refusalRate, refusalBurst),
		targets:       map[types.UID]*target{}, byName: map[client.ObjectKey]*target{}, ports: map[int32]*binding{},
	}
	g.metrics = newMetrics(g)
	var err error
	g.descriptors, err = descriptorLimit()
	if err != nil {
		return nil, err
	}
	g.relay, err = relay.Start(options.Threads)
	return g, err
}

func (g *Gateway) connectionShare() share {
	return g.Limits.connections(g.descriptors, int(g.listening.Load()))
}

func (g *Gateway) find(route types.UID) *target {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return g.targets[route]
}

// setRoute follows a change to a WakeRoute. Either may be nil.
func (g *Gateway) setRoute(before, after *v1alpha1.WakeRoute) {
	defer g.routesChanged.Broadcast()
	g.mu.Lock()
	defer g.mu.Unlock()
	if before != nil && (after == nil || after.UID != before.UID) {
		g.retire(before)
		before = nil
	}
	if after == nil {
		return
	}
	t := g.targets[after.UID]
	if t == nil {
		t = &target{namespace: after.Namespace, gate: gate.New(clock.RealClock{})}
		t.reachable, t.withdraw = context.WithCancel(context.Background())
		g.targets[after.UID] = t
		g.byName[client.ObjectKeyFromObject(after)] = t
	}
	t.update(after, g)

	wanted := g.listenersOf(after)
	for _, listener := range g.listenersOf(before) {
		if !slices.Contains(wanted, listener) {
			g.unbind(t, listener.GatewayPort)
		}
	}
	for _, listener := range wanted {
		g.bind(listener.GatewayPort, entrance{g, t, listener.Port})
	}
	if after.Status.ClosedPort != 0 && len(wanted) > 0 {
		go g.recheckClosedPort(t)
	}
}

func (g *Gateway) listenersOf(route *v1alpha1.WakeRoute) []v1alpha1.Listener {
	if route == nil || route.Status.Gateway == nil || route.Status.Gateway.Name != g.Name {
		return nil
	}
	return route.Status.Listeners
}

// retire keeps a deleted route's ports open for a while, as nodes learn of the change only gradually.
// Its open connections carry on, so turning sleep off drops none.
func (g *Gateway) retire(route *v1alpha1.WakeRoute) {
	t := g.targets[route.UID]
	delete(g.targets, route.UID)
	delete(g.byName, client.ObjectKeyFromObject(route))

	last := route.DeepCopy()
	last.Spec.Failure = "its route has been deleted"
	// Nobody is left to finish a drain, or to grant a wake.
	last.Spec.Phase = v1alpha1.PhaseStopped
	if power.DepthOf(route.Spec.Gate) == power.DepthRunning {
		last.Spec.Phase = v1alpha1.PhaseAwake
	}
	t.update(last, g)
	time.AfterFunc(g.Linger, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		for _, listener := range g.listenersOf(route) {
			g.unbind(t, listener.GatewayPort)
		}
		t.withdraw()
	})
}

// bind reports whether port leads to the entrance, having tried to make it so.
func (g *Gateway) bind(port int32, to entrance) bool {
	if old := g.ports[port]; old != nil && old.entrance == to && old.listener != nil {
		return true
	} else if old != nil {
		g.unbind(old.target, port)
	}
	if g.retiring {
		return false
	}
	listener, err := g.relay.Listen(g.Address, int(port), to)
	g.ports[port] = &binding{entrance: to, listener: listener}
	if err != nil {
		slog.Error("binding a port failed", "port", port, "error", err)
		return false
	}
	g.listening.Add(1)
	return true
}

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

// allBound tries again whatever could not be bound.
func (g *Gateway) allBound() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	all := true
	for _, port := range slices.Collect(maps.Keys(g.ports)) {
		all = g.bind(port, g.ports[port].entrance) && all
	}
	return all
}

// listens reports whether each of listeners leads to t.
func (g *Gateway) listens(t *target, listeners []v1alpha1.Listener) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, listener := range listeners {
		to := entrance{g, t, listener.Port}
		if bound := g.ports[listener.GatewayPort]; bound == nil || bound.entrance != to || !g.bind(listener.GatewayPort, to) {
			return false
		}
	}
	return true
}

func (g *Gateway) closeListeners() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.retiring = true
	for port, bound := range g.ports {
		g.unbind(bound.target, port)
		bound.target.withdraw()
	}
}
