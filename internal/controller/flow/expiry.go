package flow

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/driver"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/restore"
)

// expire deletes object if its time has come, provided that it is still as it was read. Otherwise it returns how long is left.
// An object that a GitOps tool would create again is not deleted, or it would fire or capture for ever.
func (f *Family) expire(ctx context.Context, object client.Object, at time.Time) (left time.Duration, err error) {
	if left := at.Sub(f.Clock.Now()); left > 0 {
		return left, nil
	}
	tool, err := kube.KeptBy(ctx, f.Client.Live, object)
	if err != nil || tool != "" {
		return 0, err
	}
	unchanged := client.Preconditions{ResourceVersion: new(object.GetResourceVersion())}
	return 0, client.IgnoreNotFound(f.Client.Delete(ctx, object, unchanged))
}

// reconcileTracker deletes a tracker that has expired. The modules stop capturing by their own clocks.
func (f *Family) reconcileTracker(_ context.Context, p *driver.Pass[*v1alpha1.FlowTracker]) error {
	tracker := p.Object
	p.SetReady(v1alpha1.ReasonCapturing, "until "+tracker.Expiry().UTC().Format(time.RFC3339))
	p.AfterStatus(func(ctx context.Context) error {
		left, err := f.expire(ctx, tracker, tracker.Expiry())
		p.RequeueAfter(left)
		return err
	})
	return nil
}

type signalReconciler struct{ *Family }

// Reconcile says so if a signal has no node to go to, and deletes one whose time is up. A module's leader fires it.
func (r signalReconciler) Reconcile(ctx context.Context, signal *v1alpha1.FlowSignal) (ctrl.Result, error) {
	var left time.Duration
	err := r.rememberFiring(ctx, signal)
	switch {
	case err != nil:
	case !signal.Finished():
		err = r.checkTarget(ctx, signal)
	case signal.Spec.TTLAfterFinished != "":
		left, err = r.expire(ctx, signal, signal.Status.FinishedAt.Add(signal.Spec.TTLAfterFinished.Or(0)))
	}
	var report health.Report
	report.Add(err)
	return report.Result(left)
}

// checkTarget sets the reason FlowNotFound while the signal's node does not exist, and removes it once the node does.
func (r signalReconciler) checkTarget(ctx context.Context, signal *v1alpha1.FlowSignal) error {
	var flow v1alpha1.Flow
	err := r.Client.Get(ctx, client.ObjectKey{Namespace: signal.Namespace, Name: signal.Spec.Flow}, &flow, client.UnsafeDisableDeepCopy)
	if client.IgnoreNotFound(err) != nil {
		return err
	}
	problem := health.Stalled(v1alpha1.ReasonFlowNotFound, "there is no Flow %s with a node %s; it fires once there is",
		signal.Spec.Flow, signal.Spec.Node)
	if slices.ContainsFunc(flow.Spec.Nodes, func(node v1alpha1.Node) bool { return node.Name == signal.Spec.Node }) {
		ready := meta.FindStatusCondition(signal.Status.Conditions, v1alpha1.ConditionReady)
		if ready == nil || ready.Reason != v1alpha1.ReasonFlowNotFound {
			return nil
		}
		problem = health.Waiting(v1alpha1.ReasonRollingOut, "it fires once the flow runs")
	}
	before := signal.DeepCopy()
	signal.Status.FinishedAt = nil
	health.ConditionsOf(signal).SetReady(problem, "", "")
	_, err = r.UpdateStatus(ctx, before, signal)
	return err
}

// rememberFiring records on a signal that it has fired, and gives that result back to one that was restored without its status.
func (r signalReconciler) rememberFiring(ctx context.Context, signal *v1alpha1.FlowSignal) error {
	if result := restore.EarlierFiring(signal); result != "" && !signal.Finished() {
		before := signal.DeepCopy()
		var problem *health.Problem
		if result != v1alpha1.RunSucceeded {
			problem = health.Stalled(v1alpha1.ReasonRunFailed,
				"its run failed before it was restored from a backup; to fire it again, change spec.nonce")
		}
		signal.Status.FinishedAt = new(signal.CreationTimestamp)
		signal.Status.ProcessedNonce = signal.Spec.Nonce
		health.ConditionsOf(signal).SetReady(problem, v1alpha1.ReasonSignalDelivered,
			"it was delivered before it was restored from a backup")
		if _, err := r.UpdateStatus(ctx, before, signal); err != nil {
			return err
		}
	}
	if !signal.Finished() {
		return nil
	}
	kept, err := restore.OfFiring(signal)
	if err != nil {
		return err
	}
	return kept.Keep(ctx, r.Client, signal)
}
