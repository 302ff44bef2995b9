package module

import (
	"context"
	"sync/atomic"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// queue is a controller-runtime source through which the process requests a reconcile of its own accord.
type queue struct {
	started atomic.Pointer[workqueue.TypedRateLimitingInterface[reconcile.Request]]
}

// Start implements source.Source.
func (q *queue) Start(_ context.Context, to workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	q.started.Store(&to)
	return nil
}

// add requests a reconcile. It does nothing before the controller has started, because the controller reconciles every
// object when it starts.
func (q *queue) add(key client.ObjectKey) {
	if to := q.started.Load(); to != nil {
		(*to).Add(reconcile.Request{NamespacedName: key})
	}
}
