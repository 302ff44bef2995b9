package health

import (
	"context"
	"errors"
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

const (
	// firstConflictRetry gives the cache time to bring in the write that won. Each further wait is twice as long.
	firstConflictRetry = 5 * time.Millisecond
	// lastingConflict is the backoff at which a repeated conflict is reported.
	lastingConflict  = 2 * time.Second
	maxConflictRetry = 10 * time.Second
)

// conflictError marks a reconcile whose write conflicted with another.
type conflictError struct{ cause error }

func (e *conflictError) Error() string { return e.cause.Error() }

// RetryConflicts adapts a typed reconciler to a controller. A write conflict is routine, so it is retried quickly and
// not logged. If conflicts continue, the retries back off, and the conflict is reported in the log and in the object's
// status.
func RetryConflicts[Kind client.Object](api client.Client, typed reconcile.ObjectReconciler[Kind]) reconcile.Reconciler {
	inner := reconcile.AsReconciler(api, typed)
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](firstConflictRetry, maxConflictRetry)
	return reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		result, err := inner.Reconcile(ctx, request)
		conflict, lost := errors.AsType[*conflictError](err)
		if !lost {
			backoff.Forget(request)
			return result, err
		}
		wait := backoff.When(request)
		if wait >= lastingConflict {
			object := reflect.New(reflect.TypeFor[Kind]().Elem()).Interface().(client.Object)
			err := errors.Join(conflict, reportConflict(ctx, api, request, object, conflict))
			log.FromContext(ctx).Error(err, "a write keeps conflicting", "retryIn", wait)
		}
		return reconcile.Result{RequeueAfter: wait}, nil
	})
}

// reportConflict sets Ready to false, if the object's kind has the common status. The next successful reconcile sets it
// back.
func reportConflict(ctx context.Context, api client.Client, request reconcile.Request, empty client.Object, conflict error) error {
	object, reports := empty.(v1alpha1.Object)
	if !reports {
		return nil
	}
	if err := api.Get(ctx, request.NamespacedName, object); err != nil {
		return client.IgnoreNotFound(err)
	}
	before := object.DeepCopyObject()
	ConditionsOf(object).SetReady(Waiting(v1alpha1.ReasonWriteConflict,
		"%v; this keeps happening, so look for something else that writes the same object", conflict), "", "")
	if equality.Semantic.DeepEqual(before, object) {
		return nil
	}
	return api.Status().Update(ctx, object, client.FieldOwner(kube.FieldManager))
}
