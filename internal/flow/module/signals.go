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

// signalRecheck is the wait of a signal whose flow does not run yet.
const signalRecheck = 500 * time.Millisecond

// signals fires the FlowSignals of this module's nodes, on the leader.
type signals struct {
	*replica
	queue   queue
	firings map[string]*firing
}

// firing is the runs of one signal in one term. generation is the latest that was fired.
type firing struct {
	uid        types.UID
	generation int64
	term, runs context.Context
	cancel     context.CancelCauseFunc
}

func (s *signals) setUp(r *replica, manager ctrl.Manager) error {
	s.replica = r
	s.firings = map[string]*firing{}
	return ctrl.NewControllerManagedBy(manager).For(&v1alpha1.FlowSignal{}).WatchesRawSource(&s.queue).Complete(s)
}

func (s *signals) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	signal := &v1alpha1.FlowSignal{}
	err := s.cached.Get(ctx, request.NamespacedName, signal)
	if client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	}
	name := fmt.Sprintf("%s/%d", signal.UID, signal.Generation)
	term := s.leading()
	fired := s.firings[request.Name]
	if fired != nil && (fired.uid != signal.UID || fired.term != term) {
		fired.cancel(errors.New("its signal was deleted"))
		fired = nil
		delete(s.firings, request.Name)
	}
	if err != nil || term == nil || signal.Finished() || fired != nil && fired.generation == signal.Generation {
		return ctrl.Result{}, nil
	}
	if restore.EarlierFiring(signal) != "" {
		return ctrl.Result{}, nil
	}
	ours, flow := s.target(ctx, signal)
	if !ours {
		return ctrl.Result{RequeueAfter: 10 * signalRecheck}, nil
	} else if flow == nil {
		return ctrl.Result{RequeueAfter: signalRecheck}, nil
	}
	// The update is refused if the cache is behind, so a firing that has ended is not begun again.
	signal.Status.ObservedGeneration = signal.Generation
	signal.Status.FinishedAt = nil
	signal.Status.RunID = engine.NamedRun(string(flow.UID), name).String()
	conditions(signal).SetReady(health.Waiting(v1alpha1.ReasonFlowRunning, "the run is under way"), "", "")
	if err := s.live.Status().Update(ctx, signal); apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return ctrl.Result{RequeueAfter: signalRecheck}, nil
	} else if err != nil {
		return ctrl.Result{}, err
	}
	if fired == nil {
		runs, cancel := context.WithCancelCause(term)
		fired = &firing{uid: signal.UID, term: term, runs: runs, cancel: cancel}
	}
	s.firings[request.Name] = fired
	fired.generation = signal.Generation
	run := component.NameRun(fired.runs, name)
	if s.tracked(ctx, flow) {
		run = component.CaptureRun(run)
	}
	go s.fire(run, signal)
	return ctrl.Result{}, nil
}

// tracked reads past the cache, since a signal that was made just after a tracker can overtake it.
func (s *signals) tracked(ctx context.Context, flow *v1alpha1.Flow) bool {
	var trackers v1alpha1.FlowTrackerList
	return s.live.List(ctx, &trackers, client.InNamespace(flow.Namespace)) == nil &&
		slices.ContainsFunc(trackers.Items, func(tracker v1alpha1.FlowTracker) bool {
			return tracker.Covers(flow) && time.Now().Before(tracker.Expiry())
		})
}

func conditions(signal *v1alpha1.FlowSignal) health.Conditions {
	return health.Conditions{List: &signal.Status.Conditions, Generation: signal.Generation}
}

// target reports whether the signal may be for this module, and returns the flow once its node runs as of the latest Flow.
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

// fire records nothing of a run that was cancelled, so the next leader fires it again.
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
		err := s.live.Get(ctx, s.key(signal.Name), &latest)
		if err == nil && latest.UID == signal.UID && latest.Generation == signal.Generation {
			latest.Status.FinishedAt = new(metav1.Now())
			latest.Status.ProcessedNonce = signal.Spec.Nonce
			conditions(&latest).SetReady(problem, v1alpha1.ReasonSignalDelivered, "it was delivered")
			err = s.live.Status().Update(ctx, &latest)
		}
		if client.IgnoreNotFound(err) == nil {
			return
		}
		_ = engine.Sleep(ctx, signalRecheck)
	}
}
