//go:build linux

package gateway

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/gateway/gate"
	"dormouse.dev/dormouse/internal/power"
)

func (g *Gateway) find(route types.UID) *target {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return g.targets[route]
}

// setRoute handles a WakeRoute event. before is nil for a creation, and after is nil for a deletion.
func (g *Gateway) setRoute(before, after *v1alpha1.WakeRoute) {
	defer g.routesChanged.Broadcast()
	g.mu.Lock()
	defer g.mu.Unlock()
	if before != nil && (after == nil || after.UID != before.UID) {
		g.removeRoute(before)
		before = nil
	}
	if after == nil {
		return
	}
	t := g.targets[after.UID]
	if t == nil {
		t = &target{namespace: after.Namespace, gate: gate.New(clock.RealClock{})}
		t.accepting, t.stopAccepting = context.WithCancel(context.Background())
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
		g.bind(listener.GatewayPort, portAcceptor{g, t, listener.Port})
	}
	if after.Status.ClosedPort != 0 && len(wanted) > 0 {
		go g.recheckClosedPort(t)
	}
}

// listenersOf returns the listeners of a route that is assigned to this gateway, and nil for any other.
func (g *Gateway) listenersOf(route *v1alpha1.WakeRoute) []v1alpha1.Listener {
	if route == nil || route.Status.Gateway == nil || route.Status.Gateway.Name != g.Name {
		return nil
	}
	return route.Status.Listeners
}

// removeRoute handles a deleted WakeRoute. Its ports stay open for Linger, because nodes learn of the change only
// gradually. Its open connections continue, so turning sleep off drops none. The caller must have locked g.mu.
func (g *Gateway) removeRoute(route *v1alpha1.WakeRoute) {
	t := g.targets[route.UID]
	delete(g.targets, route.UID)
	delete(g.byName, client.ObjectKeyFromObject(route))

	last := route.DeepCopy()
	last.Spec.Failure = "its route has been deleted"
	// No controller will finish a drain or grant a wake for a deleted route, so settle on Awake or Stopped.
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
		t.stopAccepting()
	})
}
