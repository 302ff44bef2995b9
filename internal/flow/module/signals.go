package module

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/engine"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/restore"
)

// signalRecheck is how often a signal is requeued while its flow is not running yet.
const signalRecheck = 500 * time.Millisecond

// signals is the controller that fires the FlowSignals for this module's nodes. It acts only on the leader.
type signals struct {
	*replica
	queue  queue
	active map[string]*signalRuns
}

// signalRuns tracks the runs that one FlowSignal has started during one leadership term, so that they can be cancelled
// when it is deleted. generation is the latest generation that was fired.
type signalRuns struct {
	uid        types.UID
	generation int64
	term, runs context.Context
	cancel     context.CancelCauseFunc
}

func (s *signals) setUp(r *replica, manager ctrl.Manager) error {
	s.replica = r
	s.active = map[string]*signalRuns{}
	return ctrl.NewControllerManagedBy(manager).For(&v1alpha1.FlowSignal{}).WatchesRawSource(&s.queue).Complete(s)
}

// Reconcile starts one run for each generation of a FlowSignal.
func (s *signals) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	signal := &v1alpha1.FlowSignal{}
	err := s.cached.Get(ctx, request.NamespacedName, signal)
	if client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	}
	name := fmt.Sprintf("%s/%d", signal.UID, signal.Generation)
	term := s.leading()
	fired := s.active[request.Name]
	if fired != nil && (fired.uid != signal.UID || fired.term != term) {
		fired.cancel(errors.New("its signal was deleted"))
		fired = nil
		delete(s.active, request.Name)
	}
	alreadyFired := fired != nil && fired.generation == signal.Generation
	if err != nil || term == nil || signal.Finished() || alreadyFired {
		return ctrl.Result{}, nil
	}
	// A signal that finished before it was backed up must not fire again after a restore.
	if restore.EarlierFiring(signal) != "" {
		return ctrl.Result{}, nil
	}
	ours, flow := s.target(ctx, signal)
	if !ours {
		return ctrl.Result{RequeueAfter: 10 * signalRecheck}, nil
	}
	if flow == nil {
		return ctrl.Result{RequeueAfter: signalRecheck}, nil
	}
	// Update the status before firing. The update conflicts if the cache is stale, which stops a signal that has
	// already finished from firing again.
	signal.Status.ObservedGeneration = signal.Generation
	signal.Status.FinishedAt = nil
	signal.Status.RunID = engine.NamedRun(string(flow.UID), name).String()
	conditions(signal).SetReady(health.Waiting(v1alpha1.ReasonFlowRunning, "the run is under way"), "", "")
	err = s.uncached.Status().Update(ctx, signal)
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return ctrl.Result{RequeueAfter: signalRecheck}, nil
	}
	if err != nil {
		return ctrl.Result{}, err
	}
	if fired == nil {
		runs, cancel := context.WithCancelCause(term)
		fired = &signalRuns{uid: signal.UID, term: term, runs: runs, cancel: cancel}
	}
	s.active[request.Name] = fired
	fired.generation = signal.Generation
	run := component.NameRun(fired.runs, name)
	if s.tracked(ctx, flow) {
		run = component.CaptureRun(run)
	}
	go s.fire(run, signal)
	return ctrl.Result{}, nil
}

// tracked reports whether an unexpired FlowTracker covers the flow. It reads from the API server, because a signal that
// was created just after a tracker can reach the cache before the tracker does.
func (s *signals) tracked(ctx context.Context, flow *v1alpha1.Flow) bool {
	var trackers v1alpha1.FlowTrackerList
	return s.uncached.List(ctx, &trackers, client.InNamespace(flow.Namespace)) == nil &&
		slices.ContainsFunc(trackers.Items, func(tracker v1alpha1.FlowTracker) bool {
			return tracker.Covers(flow) && time.Now().Before(tracker.Expiry())
		})
}

func conditions(signal *v1alpha1.FlowSignal) health.Conditions {
	return health.Conditions{List: &signal.Status.Conditions, Generation: signal.Generation}
}

// target looks up the signal's node. ours is false if the node is known to belong to another module. running is nil
// until the engine has processed the Flow's latest generation and is running the node.
func (s *signals) target(ctx context.Context, signal *v1alpha1.FlowSignal) (ours bool, running *v1alpha1.Flow) {
	var flow v1alpha1.Flow
	if s.cached.Get(ctx, s.key(signal.Spec.Flow), &flow, client.UnsafeDisableDeepCopy) != nil {
		return true, nil
	}
	checked, _ := s.flows.checked.Load(flow.Name)
	running, states := s.engine.Nodes(flow.Name)
	elsewhere := slices.ContainsFunc(flow.Spec.Nodes, func(node v1alpha1.Node) bool {
		return node.Name == signal.Spec.Node && node.ModuleName() != s.Name
	})
	if checked != flow.Generation || states[signal.Spec.Node].Instance == nil || running.UID != flow.UID {
		running = nil
	}
	return !elsewhere, running
}

// fire delivers the signal, and writes the result to its status. If ctx is cancelled it writes nothing, so that the
// next leader fires the signal again.
func (s *signals) fire(ctx context.Context, signal *v1alpha1.FlowSignal) {
	data, err := engine.ParseJSON(signal.Spec.Data)
	if err == nil {
		_, err = s.engine.Signal(ctx, signal.Spec.Flow, signal.Spec.Node, cmp.Or(signal.Spec.Port, component.ControlPort), data)
	}
	var problem *health.Problem
	if err != nil {
		problem = health.Stalled(v1alpha1.ReasonRunFailed, "%v", err)
	}
	for ctx.Err() == nil {
		var latest v1alpha1.FlowSignal
		err := s.uncached.Get(ctx, s.key(signal.Name), &latest)
		if err == nil && latest.UID == signal.UID && latest.Generation == signal.Generation {
			latest.Status.FinishedAt = new(metav1.Now())
			latest.Status.ProcessedNonce = signal.Spec.Nonce
			conditions(&latest).SetReady(problem, v1alpha1.ReasonSignalDelivered, "it was delivered")
			err = s.uncached.Status().Update(ctx, &latest)
		}
		if client.IgnoreNotFound(err) == nil {
			return
		}
		_ = engine.Sleep(ctx, signalRecheck)
	}
}
