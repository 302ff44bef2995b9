package module

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"runtime/debug"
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
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

const (
	// secretRefresh is how often a flow's Secrets are re-read. Watching them would need permission to list every Secret
	// in the namespace.
	secretRefresh = time.Minute
	// problemRecheck is how often to retry a problem that no watch would report: a Secret, or a port that is in use.
	problemRecheck = 3 * time.Second
	// Nodes listen below the kernel's range of ephemeral ports.
	firstPort = 10000
	portCount = 20000
)

// flows is the controller that loads Flows into the engine. On the leader, it also writes the status of this module's
// FlowNodes. It reads the spec from the Flow and not from the FlowNodes, so that an edit takes effect atomically.
type flows struct {
	*replica
	queue queue
	// checked maps each Flow's name to the latest generation that was applied or rejected.
	checked sync.Map
	ready   atomic.Bool
	// assignedPorts maps FlowNode names to ports. It remembers the ports that this replica has assigned until the cache
	// shows them.
	assignedPorts map[string]int32
}

func (f *flows) setUp(r *replica, manager ctrl.Manager) error {
	f.replica = r
	f.assignedPorts = map[string]int32{}
	flowOf := func(_ context.Context, node client.Object) []ctrl.Request {
		return []ctrl.Request{{NamespacedName: r.key(node.(*v1alpha1.FlowNode).Spec.Flow)}}
	}
	// Ignore most status updates. Nodes read status.metadata straight from the cache, so only a new port, or another
	// module accepting or rejecting an edit, needs a reconcile.
	relevant := func(update event.UpdateEvent) bool {
		before := update.ObjectOld.(*v1alpha1.FlowNode)
		after := update.ObjectNew.(*v1alpha1.FlowNode)
		if before.Generation != after.Generation || before.Status.ListenPort != after.Status.ListenPort {
			return true
		}
		validated := before.Status.FlowGeneration != after.Status.FlowGeneration || rejectsFlow(before) != rejectsFlow(after)
		return validated && after.Spec.Module != r.Name
	}
	nodeChanged := builder.WithPredicates(predicate.Funcs{UpdateFunc: relevant})
	specChanged := builder.WithPredicates(predicate.GenerationChangedPredicate{})
	return ctrl.NewControllerManagedBy(manager).
		For(&v1alpha1.Flow{}, specChanged).
		Watches(&v1alpha1.FlowNode{}, handler.EnqueueRequestsFromMapFunc(flowOf), nodeChanged).
		Watches(&v1alpha1.FlowTracker{}, kube.EnqueueAll(r.cached, &v1alpha1.FlowList{}), specChanged).
		// The number of replicas decides whether a flow with collect is valid.
		Watches(&v1alpha1.FlowModule{}, kube.EnqueueAll(r.cached, &v1alpha1.FlowList{}), specChanged).
		WatchesRawSource(&f.queue).Complete(f)
}

// Reconcile loads one Flow into the engine, opens its ports, and starts or stops its worker for the store.
func (f *flows) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	flow := &v1alpha1.Flow{}
	err := f.cached.Get(ctx, request.NamespacedName, flow)
	if client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	}
	if apierrors.IsNotFound(err) || flow.DeletionTimestamp != nil {
		f.remove(ctx, request.Name)
		return ctrl.Result{}, nil
	}

	problems, awaited, settled := f.apply(ctx, flow)
	running, states := f.engine.Nodes(flow.Name)
	storeProblem := f.durable.sync(flow.Name, running, len(states) > 0)
	ports, err := f.ports(ctx, flow.Name, states)
	if err != nil {
		return ctrl.Result{}, err
	}
	portProblems := f.endpoints.Sync(ctx, flow.Name, ports)
	captureErr := f.capture(ctx, flow)
	if settled {
		f.checked.Store(flow.Name, flow.Generation)
	}

	errs := []error{captureErr}
	for i := range flow.Spec.Nodes {
		node := &flow.Spec.Nodes[i]
		if node.ModuleName() != f.Name || f.leading() == nil {
			continue
		}
		err := f.updateNodeStatus(ctx, node.Name, nodeReport{
			flow:         flow,
			running:      running,
			problems:     problems,
			awaited:      awaited,
			state:        states[node.Name],
			port:         ports[node.Name],
			portProblem:  portProblems[node.Name],
			storeProblem: storeProblem,
		})
		errs = append(errs, err)
	}
	if err := errors.Join(errs...); err != nil {
		return ctrl.Result{}, err
	}

	usesSecrets := len(flow.Spec.Secrets) > 0
	switch {
	case len(portProblems) > 0, usesSecrets && len(problems) > 0:
		return ctrl.Result{RequeueAfter: problemRecheck}, nil
	case usesSecrets:
		return ctrl.Result{RequeueAfter: secretRefresh}, nil
	}
	return ctrl.Result{}, nil
}

func (f *flows) remove(ctx context.Context, flow string) {
	_ = f.durable.sync(flow, nil, false)
	f.endpoints.Sync(ctx, flow, nil)
	f.engine.Remove(flow)
	f.recorder.Forget(flow)
	f.checked.Delete(flow)
}

// capture makes the flow's traces include payloads until the last FlowTracker that covers it expires.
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

// ports returns the port of each node that serves HTTP, keyed by node name. The leader assigns a port to a node that
// has none, and followers learn it from the FlowNode's status.
func (f *flows) ports(ctx context.Context, flow string, states map[string]engine.NodeState) (map[string]int32, error) {
	var nodes v1alpha1.FlowNodeList
	if err := f.cached.List(ctx, &nodes, client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	known := map[string]int32{}
	// Zero means that a node has no port, so it counts as taken.
	taken := map[int32]bool{0: true}
	for i := range nodes.Items {
		name := nodes.Items[i].Name
		port := nodes.Items[i].Status.ListenPort
		if port == 0 {
			port = f.assignedPorts[name]
		}
		known[name] = port
		taken[port] = true
	}
	f.assignedPorts = known
	ports := map[string]int32{}
	for node, state := range states {
		if state.HTTP == nil {
			continue
		}
		name := names.Node(flow, node)
		port, exists := known[name]
		if port == 0 && exists && f.leading() != nil {
			port = freePort(taken)
		}
		if port != 0 {
			ports[node] = port
			known[name] = port
			taken[port] = true
		}
	}
	return ports, nil
}

// freePort returns a random port that is not taken, or zero if all are. taken must include zero.
func freePort(taken map[int32]bool) (port int32) {
	for taken[port] && len(taken) <= portCount {
		port = firstPort + rand.Int32N(portCount)
	}
	return port
}

// started is the readiness check. It passes once every existing Flow has been reconciled, and keeps passing after that.
func (f *flows) started(request *http.Request) error {
	if f.ready.Load() {
		return nil
	}
	var list v1alpha1.FlowList
	if err := f.cached.List(request.Context(), &list, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	for i := range list.Items {
		if _, seen := f.checked.Load(list.Items[i].Name); !seen && list.Items[i].DeletionTimestamp == nil {
			return errors.New("the flows are still being set up")
		}
	}
	if !f.ready.Swap(true) {
		// Give back the memory that only start-up needed.
		debug.FreeOSMemory()
	}
	return nil
}
