package module

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/names"
)

// apply loads flow into the engine, and returns its problems.
//
// An edit to a running flow is applied only once all its other modules have accepted it. Otherwise a message could
// cross from one version of the spec into another. Until then, apply only validates the edit, and returns a module that
// it is waiting for. settled is false while it is unknown whether the edit will be applied.
func (f *flows) apply(ctx context.Context, flow *v1alpha1.Flow) (problems []v1alpha1.FlowProblem, awaited string, settled bool) {
	f.resume(ctx, flow)
	running, _ := f.engine.Nodes(flow.Name)
	edited := running != nil && running.UID == flow.UID && running.Generation != flow.Generation
	if edited {
		if module, rejected := f.awaited(ctx, flow); module != "" {
			problems = f.engine.Vet(ctx, flow)
			return problems, module, rejected || len(problems) > 0
		}
	}
	return f.engine.Apply(ctx, flow), "", true
}

// resume loads what ran before a sleep, if the flow was edited meanwhile. So that edit is treated like any other, and a
// mistake in it stops nothing.
func (f *flows) resume(ctx context.Context, flow *v1alpha1.Flow) {
	ran := flow.Status.RunningGeneration
	if running, _ := f.engine.Nodes(flow.Name); running != nil || ran == 0 || ran == flow.Generation {
		return
	}
	if earlier := f.generationThatRan(ctx, flow); earlier != nil {
		// If that no longer loads either, the edit's own problems are the ones to report.
		_ = f.engine.Apply(ctx, earlier)
	}
}

// awaited returns another module that has rejected this generation of the flow or, if none has, one that has not
// validated it yet. It returns "" if all the other modules have accepted it.
func (f *flows) awaited(ctx context.Context, flow *v1alpha1.Flow) (module string, rejected bool) {
	for i := range flow.Spec.Nodes {
		spec := &flow.Spec.Nodes[i]
		if spec.ModuleName() == f.Name {
			continue
		}
		node := &v1alpha1.FlowNode{}
		err := f.cached.Get(ctx, f.key(names.Node(flow.Name, spec.Name)), node, client.UnsafeDisableDeepCopy)
		switch {
		case err != nil || node.Status.FlowGeneration != flow.Generation:
			module = spec.ModuleName()
		case rejectsFlow(node):
			return spec.ModuleName(), true
		}
	}
	return module, false
}

// rejectsFlow reports whether the node's module has found the Flow invalid.
func rejectsFlow(node *v1alpha1.FlowNode) bool {
	ready := meta.FindStatusCondition(node.Status.Conditions, v1alpha1.ConditionReady)
	return ready != nil && ready.Reason == v1alpha1.ReasonFlowInvalid
}
