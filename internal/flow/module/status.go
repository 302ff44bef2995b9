package module

import (
	"context"
	"errors"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/engine"
	"dormouse.dev/dormouse/internal/flow/names"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// nodeReport is everything that determines one FlowNode's status.
type nodeReport struct {
	// flow is the latest generation. running is the one that the engine runs, and may be older or nil.
	flow, running *v1alpha1.Flow
	// problems are those of the whole flow.
	problems []v1alpha1.FlowProblem
	// awaited is another module that has not accepted the latest generation.
	awaited                   string
	state                     engine.NodeState
	port                      int32
	portProblem, storeProblem error
}

func (f *flows) updateNodeStatus(ctx context.Context, name string, report nodeReport) error {
	// Read from the API server. The cache may not show this replica's last write yet, and a patch computed against a
	// stale object would leave fields out.
	var before v1alpha1.FlowNode
	if err := f.uncached.Get(ctx, f.key(names.Node(report.flow.Name, name)), &before); err != nil {
		return client.IgnoreNotFound(err)
	}
	node := before.DeepCopy()
	status := &node.Status
	status.ObservedGeneration = node.Generation
	status.FlowGeneration = report.flow.Generation
	status.RunningGeneration = 0
	status.Ports = nil
	status.Problems = slices.DeleteFunc(slices.Clone(report.problems), func(p v1alpha1.FlowProblem) bool { return p.Node != name })
	status.Problems = status.Problems[:min(len(status.Problems), v1alpha1.MaxFlowProblems)]
	// While no generation is running, keep the old port, so that the node gets it back when the Flow is fixed.
	if report.running != nil {
		status.RunningGeneration = report.running.Generation
		status.ListenPort = report.port
	}
	if report.state.Instance != nil {
		status.Ports = DescribePorts(report.state.Ports)
	}
	conditions := health.Conditions{List: &status.Conditions, Generation: node.Generation}
	conditions.SetReady(report.problem(status.Problems), v1alpha1.ReasonFlowRunning, "it takes messages")
	return f.patchStatus(ctx, &before, node)
}

// problem returns the most important reason why the node is not Ready, or nil. own lists the problems of this node.
func (r *nodeReport) problem(own []v1alpha1.FlowProblem) *health.Problem {
	switch {
	case len(own) > 0:
		return health.Stalled(v1alpha1.ReasonFlowInvalid, "%s", own[0])
	case len(r.problems) > 0:
		return health.Stalled(v1alpha1.ReasonFlowInvalid, "the flow has a mistake elsewhere: %s", r.problems[0])
	case r.awaited != "":
		return health.Waiting(v1alpha1.ReasonRollingOut, "the module %s has yet to accept the edit", r.awaited)
	case errors.Is(r.storeProblem, errConnecting):
		return health.Waiting(v1alpha1.ReasonRollingOut, "%v", r.storeProblem)
	case r.storeProblem != nil:
		return health.Waiting(v1alpha1.ReasonStoreUnavailable, "%v", r.storeProblem)
	case r.portProblem != nil:
		return health.Waiting(v1alpha1.ReasonNodeFailing, "%v", r.portProblem)
	case r.state.Trouble != "":
		return health.Waiting(v1alpha1.ReasonNodeFailing, "%s", r.state.Trouble)
	case r.state.Instance != nil && r.state.HTTP != nil && r.port == 0:
		return health.Waiting(v1alpha1.ReasonAddressPending, "it has no port yet")
	}
	return nil
}

// patchStatus patches the status with the difference between before and after. It makes no request if they are equal.
func (r *replica) patchStatus(ctx context.Context, before, after client.Object) error {
	patch := client.MergeFrom(before)
	if data, err := patch.Data(after); err != nil || string(data) == "{}" {
		return err
	}
	return client.IgnoreNotFound(r.uncached.Status().Patch(ctx, after, patch))
}
