package module

import (
	"context"
	"sync/atomic"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// queue is a source by which the process itself asks for a reconcile.
type queue struct {
	started atomic.Pointer[workqueue.TypedRateLimitingInterface[reconcile.Request]]
}

// Start implements source.Source.
func (q *queue) Start(_ context.Context, to workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	q.started.Store(&to)
	return nil
}

// add does nothing before the controller has started, as that then visits everything.
func (q *queue) add(key client.ObjectKey) {
	if to := q.started.Load(); to != nil {
		(*to).Add(reconcile.Request{NamespacedName: key})
	}
}
