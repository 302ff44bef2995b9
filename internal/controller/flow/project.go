package flow

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	ctrl "sigs.k8s.io/controller-runtime"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

type projectReconciler struct{ *Family }

// Reconcile counts the project's flows.
func (r projectReconciler) Reconcile(ctx context.Context, project *v1alpha1.FlowProject) (ctrl.Result, error) {
	flows, err := r.flowsNear(ctx, project)
	if err != nil {
		return ctrl.Result{}, err
	}
	before, status := project.DeepCopy(), &project.Status
	var ailing []string
	status.Flows = 0
	for i := range flows {
		if flow := &flows[i]; flow.Spec.Project == project.Name {
			if status.Flows++; flow.Status.ObservedGeneration != flow.Generation || !meta.IsStatusConditionTrue(flow.Status.Conditions, v1alpha1.ConditionReady) {
				ailing = append(ailing, flow.Name)
			}
		}
	}
	var problem *health.Problem
	if status.ReadyFlows = status.Flows - int32(len(ailing)); len(ailing) > 0 {
		slices.Sort(ailing)
		problem = health.Waiting(v1alpha1.ReasonFlowsNotReady, "%d of %s not ready: %s", len(ailing), health.Count(status.Flows, "flow"), health.Some(ailing))
	}
	power.Conditions(project).SetReady(problem, v1alpha1.ReasonFlowRunning, health.Count(status.Flows, "flow")+" running")
	return r.finish(ctx, &health.Report{}, before, project, 0)
}
