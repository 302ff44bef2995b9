//go:build linux

package gateway

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/gateway/gate"
	"dormouse.dev/dormouse/internal/netutil/notify"
	"dormouse.dev/dormouse/internal/power/access"
)

// target is one thing that sleeps, as this replica knows it. Asleep, it has no goroutine.
type target struct {
	namespace string
	gate      *gate.Gate
	view      atomic.Pointer[view]
	// changed fires after each new view.
	changed notify.Signal
	// reachable ends when this replica stops taking the target's clients.
	reachable context.Context
	withdraw  context.CancelFunc

	// outwaited is set once a client has waited its whole time at a closed port.
	outwaited atomic.Bool
	// rechecking is set while a goroutine watches that port.
	rechecking atomic.Bool

	mu sync.Mutex
	// turns holds, for each port, the right to dial while clients are waiting.
	turns map[int32]chan struct{}
	// asked is the latest wake request that this replica sent, and when.
	askedEpoch int64
	askedAt    time.Time
	writes     *rate.Limiter
	// refusalReported is when this replica last reported a refused client.
	refusalReported time.Time
}

// view is a WakeRoute, with what is derived from it. It is never changed.
type view struct {
	*v1alpha1.WakeRoute
	rules       access.Rules
	backend     backend
	holdTimeout time.Duration
}

func (t *target) update(route *v1alpha1.WakeRoute, g *Gateway) {
	next := &view{
		WakeRoute:   route,
		rules:       access.CompileRules(route.Namespace, route.Spec.AllowFrom),
		holdTimeout: route.Spec.HoldTimeout.Or(time.Minute),
	}
	next.backend = g.newBackend(next)
	// The view goes first: whoever finds the gate open must also find which pods are retired.
	t.view.Store(next)
	t.gate.Update(route.Spec.Phase, route.Spec.Epoch)
	t.changed.Broadcast()
}

// port returns the port with a Service's port number, or nil.
func (v *view) port(number int32) *v1alpha1.RoutePort {
	for i := range v.Spec.Ports {
		if v.Spec.Ports[i].Port == number {
			return &v.Spec.Ports[i]
		}
	}
	return nil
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
