package health

import (
	"time"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// stalledRetry is how often a stalled object is reconciled. This catches fixes that no watch reports, such as a raised
// quota, or the deletion of an unowned object that had a child's name.
const stalledRetry = 30 * time.Second

// Result returns what Reconcile should return. It requeues after wait, where zero means never, or sooner if the report
// calls for that. The reconciler must be wrapped in RetryConflicts, which handles the error for a conflict.
func (r *Report) Result(wait time.Duration) (reconcile.Result, error) {
	if err := r.Failure(); err != nil {
		return reconcile.Result{}, err
	}
	if r.conflict != nil {
		return reconcile.Result{}, &conflictError{r.conflict}
	}
	if worst := r.Worst(); worst != nil && worst.Stalled {
		wait = Soonest(wait, stalledRetry)
	}
	return reconcile.Result{RequeueAfter: wait}, nil
}

// Soonest returns the shorter of two waits, where zero stands for never.
func Soonest(a, b time.Duration) time.Duration {
	if a <= 0 || b <= 0 {
		return max(a, b, 0)
	}
	return min(a, b)
}
