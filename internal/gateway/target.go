//go:build linux

package gateway

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/gateway/directory"
	"dormouse.dev/dormouse/internal/gateway/gate"
	"dormouse.dev/dormouse/internal/gateway/inspect"
	"dormouse.dev/dormouse/internal/netutil/notify"
	"dormouse.dev/dormouse/internal/power/access"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// target is this replica's state for one object that sleeps. A target that is asleep has no goroutine.
type target struct {
	namespace string
	gate      *gate.Gate
	view      atomic.Pointer[view]
	// changed fires after each new view.
	changed notify.Signal
	// accepting ends when this replica stops accepting the target's clients.
	accepting     context.Context
	stopAccepting context.CancelFunc

	// closedPortTimedOut is set once a client has waited out the whole hold timeout at a closed port.
	closedPortTimedOut atomic.Bool
	// rechecking is set while recheckClosedPort runs.
	rechecking atomic.Bool

	mu sync.Mutex
	// turns has a semaphore for each port, so that its held connections dial one at a time.
	turns map[int32]chan struct{}
	// askedEpoch and askedAt describe the latest wake request that this replica sent.
	askedEpoch int64
	askedAt    time.Time
	writes     *rate.Limiter
	// refusalReported is when this replica last reported a refused client.
	refusalReported time.Time
}

// view is an immutable snapshot of a WakeRoute, with the values that are derived from it.
type view struct {
	*v1alpha1.WakeRoute
	rules    access.Rules
	requests *inspect.Rules
	// backends has one for each of the route's ports.
	backends    []backend
	holdTimeout time.Duration
}

func (t *target) update(route *v1alpha1.WakeRoute, g *Gateway) {
	next := &view{
		WakeRoute:   route,
		rules:       access.CompileRules(route.Namespace, route.Spec.AllowFrom),
		requests:    inspect.CompileRules(route.Spec.PassiveRequests),
		holdTimeout: route.Spec.HoldTimeout.Or(time.Minute),
	}
	for i := range route.Spec.Ports {
		next.backends = append(next.backends, g.newBackend(next, &route.Spec.Ports[i]))
	}
	// Store the view before updating the gate, so that whoever finds the gate open also sees which pods are retired.
	t.view.Store(next)
	t.gate.Update(route.Spec.Phase, route.Spec.Epoch)
	t.changed.Broadcast()
}

// port returns the route's port that has this Service port number, or nil.
func (v *view) port(number int32) *v1alpha1.RoutePort {
	for i := range v.Spec.Ports {
		if v.Spec.Ports[i].Port == number {
			return &v.Spec.Ports[i]
		}
	}
	return nil
}

// backendOf returns the backend of a port, which may be from an earlier view.
func (v *view) backendOf(port *v1alpha1.RoutePort) backend {
	for i := range v.Spec.Ports {
		if v.Spec.Ports[i].Port == port.Port {
			return v.backends[i]
		}
	}
	return noBackend{}
}

// hasFailed reports whether the backend of a port cannot start, so that it is pointless to hold a connection.
func (v *view) hasFailed(port *v1alpha1.RoutePort) bool {
	return v.Spec.Failure != "" || port.Intercepts != nil && v.Spec.Group.Part(port.Intercepts.Pods.Workload()).Failed
}

// runs reports whether a workload's pods are the target's.
func (v *view) runs(workload directory.Workload) bool {
	if workload.Namespace != v.Namespace {
		return false
	}
	if backend := v.Spec.Backend.Pods; backend != nil {
		return backend.Workload() == workload.Key
	}
	return v.Spec.Group != nil && pods.BelongsTo(workload.Key, v.Spec.Group.Inside)
}

func (t *target) turn(port int32) chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.turns[port] == nil {
		if t.turns == nil {
			t.turns = map[int32]chan struct{}{}
		}
		t.turns[port] = make(chan struct{}, 1)
	}
	return t.turns[port]
}
