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

// expire deletes object if the time at has passed and the object is unchanged since it was read. Before that time, it
// returns how long is left.
//
// It does not delete an object that a GitOps tool manages. The tool would recreate it, so a signal would fire, or a
// tracker capture, over and over.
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

// reconcileTracker deletes a FlowTracker that has expired. Modules do not depend on that: each stops capturing by its
// own clock.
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

// Reconcile reports a FlowSignal whose node does not exist, and deletes one whose ttlAfterFinished has passed. The
// signal is fired by the module's leader, not here.
func (r signalReconciler) Reconcile(ctx context.Context, signal *v1alpha1.FlowSignal) (ctrl.Result, error) {
	var left time.Duration
	err := r.syncRestoreState(ctx, signal)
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
	if hasNode(&flow, signal.Spec.Node) {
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

// syncRestoreState records the result of a finished signal in its restore annotation. If the signal was restored
// without its status, it first rebuilds the status from that annotation, so that the signal does not fire again.
func (r signalReconciler) syncRestoreState(ctx context.Context, signal *v1alpha1.FlowSignal) error {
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
	state, err := restore.OfFiring(signal)
	if err != nil {
		return err
	}
	return state.Keep(ctx, r.Client, signal)
}

func hasNode(flow *v1alpha1.Flow, name string) bool {
	return slices.ContainsFunc(flow.Spec.Nodes, func(node v1alpha1.Node) bool { return node.Name == name })
}
