package flow

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/driver"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// reconcileProject counts the project's flows.
func (f *Family) reconcileProject(ctx context.Context, p *driver.Pass[*v1alpha1.FlowProject]) error {
	project := p.Object
	flows, err := f.flowsInNamespaceOf(ctx, project)
	if err != nil {
		return err
	}
	status := &project.Status
	status.Flows = 0
	var notReady []string
	for i := range flows {
		flow := &flows[i]
		if flow.Spec.Project != project.Name {
			continue
		}
		status.Flows++
		if flow.Status.ObservedGeneration != flow.Generation ||
			!meta.IsStatusConditionTrue(flow.Status.Conditions, v1alpha1.ConditionReady) {
			notReady = append(notReady, flow.Name)
		}
	}
	status.ReadyFlows = status.Flows - int32(len(notReady))
	total := health.Count(status.Flows, "flow")
	if len(notReady) > 0 {
		slices.Sort(notReady)
		return health.Waiting(v1alpha1.ReasonFlowsNotReady, "%d of %s not ready: %s", len(notReady), total, health.Some(notReady))
	}
	p.SetReady(v1alpha1.ReasonFlowRunning, total+" running")
	return nil
}
