// Package driver is the frame that every kind's reconciler runs in. It copies the object, runs the kind's
// checks and then its steps, writes status once, records events, and decides when to reconcile again.
package driver

import (
	"context"

	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// Driver has the clients and the clock that the reconcilers of all kinds share.
type Driver struct {
	Client children.Client
	Events events.EventRecorder
	Clock  clock.PassiveClock
}

// Kind is the part of a reconciler that is specific to one kind. Only Reconcile is required.
type Kind[T v1alpha1.Object] struct {
	// Selects reports whether this reconciler handles an object. Set it if several reconcilers share the kind.
	Selects func(T) bool
	// Check returns the mistakes in a spec that the schema cannot catch. They do not stop the pass.
	Check func(T) []*health.Problem
	// Reconcile acts on the object, and edits its status in place. It adds problems that it can work
	// around to the pass's report. If it returns an error, the driver reports that in the Ready condition.
	Reconcile func(context.Context, *Pass[T]) error
	// Finalize takes the place of Check and Reconcile while the object is being deleted.
	// If it is nil, such an object is left alone.
	Finalize func(context.Context, *Pass[T]) error
	// Failed fills in any further status after Reconcile or Finalize has returned an error.
	Failed func(*Pass[T], *health.Problem)
	// StatusChanged is called once a changed status has been stored. It is the place to record events.
	StatusChanged func(*Pass[T])
}

// New returns the reconciler of kind.
func New[T v1alpha1.Object](driver *Driver, kind Kind[T]) reconcile.Reconciler {
	return health.RetryConflicts(driver.Client, reconciler[T]{driver, kind})
}

type reconciler[T v1alpha1.Object] struct {
	driver *Driver
	kind   Kind[T]
}

func (r reconciler[T]) Reconcile(ctx context.Context, object T) (reconcile.Result, error) {
	step := r.kind.Reconcile
	deleting := object.GetDeletionTimestamp() != nil
	if deleting {
		step = r.kind.Finalize
	}
	if step == nil || r.kind.Selects != nil && !r.kind.Selects(object) {
		return reconcile.Result{}, nil
	}

	pass := newPass(r.driver, object)
	defer pass.unlock()
	if r.kind.Check != nil && !deleting {
		for _, problem := range r.kind.Check(object) {
			pass.Report.Add(problem)
		}
	}
	if err := step(ctx, pass); err != nil {
		r.describeFailure(pass, err)
	}

	// After a conflict, what the pass observed is out of date, and so is the status that it derived from that.
	if !pass.skipStatus && !pass.Report.Conflicted() {
		r.finish(ctx, pass)
	}
	return pass.Report.Result(pass.requeueAfter)
}

func (r reconciler[T]) describeFailure(pass *Pass[T], err error) {
	pass.Report.Add(err)
	problem := pass.Report.Worst()
	if problem == nil {
		return
	}
	pass.Conditions().SetReady(problem, "", "")
	if r.kind.Failed != nil {
		r.kind.Failed(pass, problem)
	}
}

// finish stores the status, and then calls StatusChanged and the actions that were passed to AfterStatus.
func (r reconciler[T]) finish(ctx context.Context, pass *Pass[T]) {
	changed, err := r.driver.UpdateStatus(ctx, pass.Stored, pass.Object)
	if err != nil {
		pass.Report.Add(err)
		return
	}
	pass.unlock()
	if changed && r.kind.StatusChanged != nil {
		r.kind.StatusChanged(pass)
	}
	for _, action := range pass.afterStatus {
		pass.Report.Add(action(ctx))
	}
}
