package module

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/engine"
	"dormouse.dev/dormouse/internal/flow/names"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

const (
	// Secrets are not watched, which would need the right to list them all.
	secretRefresh, problemRecheck = time.Minute, 3 * time.Second
	// Nodes listen below the kernel's own range of ports.
	firstPort, portCount = 10000, 20000
)

// flows keeps the engine in step with the Flows and, on the leader, the FlowNodes' status with the engine.
// It reads each Flow whole, and not node by node, so that no message ever meets half an edit.
type flows struct {
	*replica
	queue queue
	// checked has the generation of each Flow that was last given to the engine.
	checked sync.Map
	ready   atomic.Bool
	// chosen has the ports that this replica has picked, by FlowNode, which the cache may not show yet.
	chosen map[string]int32
}

func (f *flows) setUp(r *replica, manager ctrl.Manager) error {
	f.replica, f.chosen = r, map[string]int32{}
	flowOf := func(_ context.Context, node client.Object) []ctrl.Request {
		return []ctrl.Request{{NamespacedName: r.key(node.(*v1alpha1.FlowNode).Spec.Flow)}}
	}
	// Metadata is read straight from the cache, so of status only a new port, or another module's answer to an edit, needs a pass.
	moved := func(update event.UpdateEvent) bool {
		was := update.ObjectOld.(*v1alpha1.FlowNode)
		is := update.ObjectNew.(*v1alpha1.FlowNode)
		return was.Generation != is.Generation || was.Status.ListenPort != is.Status.ListenPort ||
			is.Spec.Module != r.Name && (was.Status.FlowGeneration != is.Status.FlowGeneration || refuses(was) != refuses(is))
	}
	specChanged := builder.WithPredicates(predicate.GenerationChangedPredicate{})
	return ctrl.NewControllerManagedBy(manager).For(&v1alpha1.Flow{}, specChanged).
		Watches(
			&v1alpha1.FlowNode{},
			handler.EnqueueRequestsFromMapFunc(flowOf),
			builder.WithPredicates(predicate.Funcs{UpdateFunc: moved}),
		).
		Watches(&v1alpha1.FlowTracker{}, kube.EnqueueAll(r.cached, &v1alpha1.FlowList{}), specChanged).
		WatchesRawSource(&f.queue).Complete(f)
}

func (f *flows) Reconcile(ctx context.Context, request ctrl.Request) (result ctrl.Result, err error) {
	flow := &v1alpha1.Flow{}
	if err := f.cached.Get(ctx, request.NamespacedName, flow); apierrors.IsNotFound(err) || err == nil && flow.DeletionTimestamp != nil {
		f.remove(ctx, request.Name)
		return result, nil
	} else if err != nil {
		return result, err
	}
	problems, awaited, settled := f.apply(ctx, flow)
	running, states := f.engine.Nodes(flow.Name)
	storeProblem := f.durable.sync(flow.Name, running, len(states) > 0)
	ports, err := f.ports(ctx, flow.Name, states)
	closed := f.endpoints.Sync(ctx, flow.Name, ports)
	err = errors.Join(err, f.capture(ctx, flow))
	if settled {
		f.checked.Store(flow.Name, flow.Generation)
	}

	for i := range flow.Spec.Nodes {
		if name := flow.Spec.Nodes[i].Name; flow.Spec.Nodes[i].ModuleName() == f.Name && f.leading() != nil {
			err = errors.Join(err, f.publish(ctx, name, nodeReport{
				flow:         flow,
				running:      running,
				problems:     problems,
				awaited:      awaited,
				state:        states[name],
				port:         ports[name],
				portProblem:  closed[name],
				storeProblem: storeProblem,
			}))
		}
	}
	switch {
	case err != nil:
	case len(closed) > 0 || len(problems) > 0 && len(flow.Spec.Secrets) > 0:
		result.RequeueAfter = problemRecheck
	case len(flow.Spec.Secrets) > 0:
		result.RequeueAfter = secretRefresh
	}
	return result, err
}

func (f *flows) remove(ctx context.Context, flow string) {
	_ = f.durable.sync(flow, nil, false)
	f.endpoints.Sync(ctx, flow, nil)
	f.engine.Remove(flow)
	f.recorder.Forget(flow)
	f.checked.Delete(flow)
}

func (f *flows) capture(ctx context.Context, flow *v1alpha1.Flow) error {
	var trackers v1alpha1.FlowTrackerList
	err := f.cached.List(ctx, &trackers, client.UnsafeDisableDeepCopy)
	var until time.Time
	for i := range trackers.Items {
		if tracker := &trackers.Items[i]; tracker.Covers(flow) && tracker.Expiry().After(until) {
			until = tracker.Expiry()
		}
	}
	f.engine.Capture(flow.Name, until)
	return err
}

// ports returns where the nodes that serve HTTP listen. The leader picks a port for each that has none.
func (f *flows) ports(ctx context.Context, flow string, states map[string]engine.NodeState) (map[string]int32, error) {
	var nodes v1alpha1.FlowNodeList
	if err := f.cached.List(ctx, &nodes, client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	known := map[string]int32{}
	taken := map[int32]bool{0: true}
	for i := range nodes.Items {
		name := nodes.Items[i].Name
		port := nodes.Items[i].Status.ListenPort
		if port == 0 {
			port = f.chosen[name]
		}
		known[name], taken[port] = port, true
	}
	f.chosen = known
	ports := map[string]int32{}
	for node, state := range states {
		port, exists := known[names.Node(flow, node)]
		for pick := state.HTTP != nil && port == 0 && exists && f.leading() != nil; pick && taken[port] && len(taken) <= portCount; {
			port = firstPort + rand.Int32N(portCount)
		}
		if state.HTTP != nil && port != 0 {
			ports[node] = port
			known[names.Node(flow, node)] = port
			taken[port] = true
		}
	}
	return ports, nil
}

// nodeReport is all that bears on one node's status.
type nodeReport struct {
	flow, running             *v1alpha1.Flow
	problems                  []v1alpha1.FlowProblem
	awaited                   string
	state                     engine.NodeState
	port                      int32
	portProblem, storeProblem error
}

func (f *flows) publish(ctx context.Context, name string, report nodeReport) error {
	// The cache may not show this replica's last write yet, and a patch against that would leave fields out.
	var before v1alpha1.FlowNode
	if err := f.live.Get(ctx, f.key(names.Node(report.flow.Name, name)), &before); err != nil {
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
	if report.running != nil {
		// With nothing running, the port is kept for when the flow is mended.
		status.RunningGeneration = report.running.Generation
		status.ListenPort = report.port
	}
	if report.state.Instance != nil {
		status.Ports = DescribePorts(report.state.Ports)
	}
	health.Conditions{
		List:       &status.Conditions,
		Generation: node.Generation,
	}.SetReady(report.worst(status.Problems), v1alpha1.ReasonFlowRunning, "it takes messages")
	return f.patchStatus(ctx, &before, node)
}

func (r *nodeReport) worst(own []v1alpha1.FlowProblem) *health.Problem {
	switch {
	case len(own) > 0:
		return health.Stalled(v1alpha1.ReasonFlowInvalid, "%s", own[0])
	case len(r.problems) > 0:
		return health.Stalled(v1alpha1.ReasonFlowInvalid, "the flow has a mistake elsewhere: %s", r.problems[0])
	case r.awaited != "":
		return health.Waiting(v1alpha1.ReasonRollingOut, "the module %s has yet to accept the edit", r.awaited)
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
