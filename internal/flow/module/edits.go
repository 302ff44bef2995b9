package module

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/names"
)

// apply runs flow. It only checks an edit that another of its modules has not accepted, and then names that module,
// since messages would otherwise meet two specs. settled is false until all have answered.
func (f *flows) apply(ctx context.Context, flow *v1alpha1.Flow) (problems []v1alpha1.FlowProblem, awaited string, settled bool) {
	if running, _ := f.engine.Nodes(flow.Name); running != nil && running.UID == flow.UID && running.Generation != flow.Generation {
		if awaited, refused := f.awaited(ctx, flow); awaited != "" {
			problems = f.engine.Vet(ctx, flow)
			return problems, awaited, refused || len(problems) > 0
		}
	}
	return f.engine.Apply(ctx, flow), "", true
}

// awaited returns another module that has refused the flow as it is now, or else one that has yet to check it.
func (f *flows) awaited(ctx context.Context, flow *v1alpha1.Flow) (module string, refused bool) {
	for i := range flow.Spec.Nodes {
		spec := &flow.Spec.Nodes[i]
		node := &v1alpha1.FlowNode{}
		switch {
		case spec.ModuleName() == f.Name:
		case f.cached.Get(
			ctx,
			f.key(names.Node(flow.Name, spec.Name)),
			node,
			client.UnsafeDisableDeepCopy,
		) != nil, node.Status.FlowGeneration != flow.Generation:
			module = spec.ModuleName()
		case refuses(node):
			return spec.ModuleName(), true
		}
	}
	return module, false
}

func refuses(node *v1alpha1.FlowNode) bool {
	ready := meta.FindStatusCondition(node.Status.Conditions, v1alpha1.ConditionReady)
	return ready != nil && ready.Reason == v1alpha1.ReasonFlowInvalid
}
