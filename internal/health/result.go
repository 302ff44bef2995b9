package health

import (
	"time"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

const (
	// outdatedRetry gives the cache time to bring in the write that won.
	outdatedRetry = 5 * time.Millisecond
	// stalledRetry notices a remedy that no watch shows, such as a raised quota or a stranger's object gone.
	stalledRetry = 30 * time.Second
)

// Result says when to reconcile again: after wait, unless that is zero or the report asks for sooner.
func (r *Report) Result(wait time.Duration) (reconcile.Result, error) {
	if err := r.Failure(); err != nil {
		return reconcile.Result{}, err
	}
	if r.outdated {
		wait = outdatedRetry
	} else if worst := r.Worst(); worst != nil && worst.Stalled {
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
