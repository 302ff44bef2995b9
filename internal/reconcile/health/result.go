package health

import (
	"time"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// stalledRetry notices a remedy that no watch shows, such as a raised quota or a stranger's object gone.
const stalledRetry = 30 * time.Second

// Result says when to reconcile again: after wait, unless that is zero or the report asks for sooner.
// The reconciler must be wrapped by RetryConflicts, which retries a lost race.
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
