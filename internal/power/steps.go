package power

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/driver"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// Steps is the part of a reconcile that differs between the kinds that sleep. One value serves one pass, and its
// methods are called in this order. An error from Observe or Apply ends the pass.
type Steps interface {
	// Observe reads the current state of the object's backend.
	Observe(context.Context) (Subject, error)
	// Apply brings the backend to the verdict's depth, and adds what is wrong with it to the pass's report.
	Apply(context.Context, Verdict) error
	// Describe returns the state of the backend after Apply. problem is the worst that the pass has found, or nil.
	Describe(verdict Verdict, problem *health.Problem) Outcome
}

// Kind returns what the driver needs for a kind that sleeps. start returns the steps of one pass.
func Kind[T v1alpha1.Sleepable](governor *Governor, start func(*driver.Pass[T]) Steps) driver.Kind[T] {
	reconcile := func(ctx context.Context, pass *driver.Pass[T]) error {
		steps := start(pass)
		subject, err := steps.Observe(ctx)
		if err != nil {
			return err
		}
		verdict, err := governor.govern(ctx, pass.Object, subject)
		if err != nil {
			return err
		}
		var limitRanges corev1.LimitRangeList
		if err := governor.Client.List(ctx, &limitRanges, client.InNamespace(pass.Object.GetNamespace())); err != nil {
			return health.Unobserved("its namespace's LimitRanges", err)
		}
		verdict.Defaults = pods.DefaultsOf(limitRanges.Items)
		pass.RequeueAfter(verdict.RequeueAfter)
		if err := steps.Apply(ctx, verdict); err != nil {
			return err
		}
		pass.Report.Add(verdict.Problem)
		problem := pass.Report.Worst()
		Describe(pass.Object, verdict, steps.Describe(verdict, problem), problem, pass.Now)
		return nil
	}
	return driver.Kind[T]{Reconcile: reconcile, Failed: DescribeFailure[T], StatusChanged: RecordEvents[T]}
}
