package flow

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/restore"
)

// expire deletes object at a time, provided that it is still as it was read.
// One that a tool would make again stays, or it would fire or capture for ever.
func (f *Family) expire(ctx context.Context, object client.Object, at time.Time) (ctrl.Result, error) {
	var report health.Report
	left := at.Sub(f.Clock.Now())
	if left > 0 {
		return report.Result(left)
	}
	if keeper, err := kube.KeptBy(ctx, f.Client.Live, object); report.Add(err) && keeper == "" {
		report.Add(client.IgnoreNotFound(f.Client.Delete(ctx, object, client.Preconditions{ResourceVersion: new(object.GetResourceVersion())})))
	}
	return report.Result(0)
}

type trackerReconciler struct{ *Family }

// Reconcile deletes a tracker that has expired. The modules stop capturing by their own clocks.
func (r trackerReconciler) Reconcile(ctx context.Context, tracker *v1alpha1.FlowTracker) (ctrl.Result, error) {
	before := tracker.DeepCopy()
	power.Conditions(tracker).SetReady(nil, v1alpha1.ReasonCapturing, "until "+tracker.Expiry().UTC().Format(time.RFC3339))
	if result, err := r.finish(ctx, &health.Report{}, before, tracker, 0); err != nil || !result.IsZero() {
		return result, err
	}
	return r.expire(ctx, tracker, tracker.Expiry())
}

type signalReconciler struct{ *Family }

// Reconcile says so if a signal has no node to go to, and deletes one whose time is up. A module's leader fires it.
func (r signalReconciler) Reconcile(ctx context.Context, signal *v1alpha1.FlowSignal) (ctrl.Result, error) {
	var report health.Report
	if !report.Add(r.rememberFiring(ctx, signal)) {
		return report.Result(0)
	}
	if signal.Finished() && signal.Spec.TTLAfterFinished != "" {
		return r.expire(ctx, signal, signal.Status.FinishedAt.Add(signal.Spec.TTLAfterFinished.Or(0)))
	}
	var flow v1alpha1.Flow
	if err := r.Client.Get(ctx, client.ObjectKey{Namespace: signal.Namespace, Name: signal.Spec.Flow}, &flow, client.UnsafeDisableDeepCopy); client.IgnoreNotFound(err) != nil || signal.Finished() {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	before := signal.DeepCopy()
	problem := health.Stalled(v1alpha1.ReasonFlowNotFound, "there is no Flow %s with a node %s; it fires once there is", signal.Spec.Flow, signal.Spec.Node)
	if slices.ContainsFunc(flow.Spec.Nodes, func(node v1alpha1.Node) bool { return node.Name == signal.Spec.Node }) {
		if ready := meta.FindStatusCondition(signal.Status.Conditions, v1alpha1.ConditionReady); ready == nil || ready.Reason != v1alpha1.ReasonFlowNotFound {
			return ctrl.Result{}, nil
		}
		problem = health.Waiting(v1alpha1.ReasonRollingOut, "it fires once the flow runs")
	}
	signal.Status.FinishedAt = nil
	power.Conditions(signal).SetReady(problem, "", "")
	return r.finish(ctx, &report, before, signal, 0)
}

// rememberFiring records on a signal that it has fired, and gives that result back to one that was restored without its status.
func (r signalReconciler) rememberFiring(ctx context.Context, signal *v1alpha1.FlowSignal) error {
	if result := restore.EarlierFiring(signal); result != "" && !signal.Finished() {
		before := signal.DeepCopy()
		var problem *health.Problem
		if result != v1alpha1.RunSucceeded {
			problem = health.Stalled(v1alpha1.ReasonRunFailed, "its run failed before it was restored from a backup; to fire it again, change spec.nonce")
		}
		signal.Status.FinishedAt = new(signal.CreationTimestamp)
		signal.Status.ProcessedNonce = signal.Spec.Nonce
		power.Conditions(signal).SetReady(problem, v1alpha1.ReasonSignalDelivered, "it was delivered before it was restored from a backup")
		if err := r.Publish(ctx, before, signal); err != nil {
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
