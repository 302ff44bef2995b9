package power

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// Outcome is how the backend stands once the reconciler has acted.
type Outcome struct {
	// State is the state if it is meant to run: Starting, Running, Failed, or one of the kind's own.
	State v1alpha1.State
	// Why explains that state. If it is empty, the power model's own reason is given.
	Why string
	// Gone is true if nothing of it runs.
	Gone bool
	// Awaits says what its start is waiting for, if it has not begun.
	Awaits string
	// Requests is what it holds while it runs.
	Requests corev1.ResourceList
}

// Beset returns the outcome as problem, which may be nil, changes it.
func (o Outcome) Beset(problem *health.Problem) Outcome {
	if problem != nil && (problem.Stalled || o.State == v1alpha1.StateStarting) {
		o.Why = problem.Message
		if problem.Stalled && o.State == v1alpha1.StateStarting {
			o.State = v1alpha1.StateFailed
		}
	}
	return o
}

// Describe fills in the power fields of target's status.
func Describe(target v1alpha1.Sleeper, verdict Verdict, outcome Outcome, now time.Time) {
	status := target.GetPowerStatus()
	wasDown := slices.Contains([]v1alpha1.State{v1alpha1.StateFallingAsleep, v1alpha1.StateAsleep, v1alpha1.StateStopping, v1alpha1.StateStopped}, status.State)
	stamp := metav1.NewTime(now).Rfc3339Copy()
	if verdict.Route != nil {
		status.LastWake = verdict.Route.Spec.LastWake
	} else if wasDown && verdict.Run {
		status.LastWake = &v1alpha1.Wake{Time: stamp, Cause: verdict.Wake.Cause, By: verdict.Wake.By}
	}

	state, why := outcome.State, cmp.Or(outcome.Why, verdict.Message)
	switch {
	case state == v1alpha1.StateCompleted:
	case verdict.Mode == Asleep && outcome.Gone:
		state, why = v1alpha1.StateAsleep, verdict.Message
	case verdict.Mode == Asleep:
		state, why = v1alpha1.StateFallingAsleep, verdict.Message
	case verdict.Mode == Stopped && outcome.Gone:
		state, why = v1alpha1.StateStopped, verdict.Message
	case verdict.Mode == Stopped:
		state, why = v1alpha1.StateStopping, verdict.Message
	case !verdict.Run:
		state, why = v1alpha1.StateWaking, DescribeWake(verdict.Wake)
	case state == v1alpha1.StateStarting && (wasDown || status.State == v1alpha1.StateWaking) && status.LastWake != nil:
		state, why = v1alpha1.StateWaking, DescribeWake(*status.LastWake)
	}

	if state == v1alpha1.StateWaking && outcome.Awaits != "" {
		why += "; " + outcome.Awaits
	}

	if state != status.State {
		if status.State == v1alpha1.StateAsleep {
			status.Saved = new(Saved(status, now))
		}
		status.State, status.Since = state, &stamp
	}
	if status.Freed = nil; state == v1alpha1.StateAsleep {
		status.Freed = outcome.Requests
	}
	status.Why = health.Clip(why)
	Conditions(target).Set(v1alpha1.ConditionAwake, verdict.Mode == Awake, verdict.Reason, verdict.Message)
}

// DescribeUnknown reports a pass that problem ended early, and leaves the state as it was last seen.
func DescribeUnknown(target v1alpha1.Sleeper, problem *health.Problem) {
	Conditions(target).SetReady(problem, "", "")
	if status := target.GetPowerStatus(); status.State == "" {
		status.State, status.Why = v1alpha1.StateFailed, health.Clip(problem.Message)
	}
}

// Conditions returns an editor of target's conditions.
func Conditions(target v1alpha1.Object) health.Conditions {
	return health.Conditions{List: &target.GetCommonStatus().Conditions, Generation: target.GetGeneration()}
}

// DescribeWake says in a few words what caused a wake.
func DescribeWake(wake v1alpha1.Wake) string {
	switch wake.Cause {
	case v1alpha1.WakeByConnection:
		return "connection from " + wake.By
	case v1alpha1.WakeByLease:
		return "keep-awake lease of " + wake.By
	case v1alpha1.WakeByNeed:
		return "needed by " + wake.By
	case v1alpha1.WakeByWindow:
		return "an awakeDuring window opened"
	case v1alpha1.WakeByScale:
		return "something else scaled it up"
	case v1alpha1.WakeBySleepOff:
		return "sleep was turned off"
	case v1alpha1.WakeByResume:
		return "resumed"
	default:
		return "woken by " + wake.By
	}
}

// Saved returns what sleeping has saved until now, the present sleep included.
func Saved(status *v1alpha1.PowerStatus, now time.Time) (saved v1alpha1.Savings) {
	if status.Saved != nil {
		saved = *status.Saved
	}
	if status.State == v1alpha1.StateAsleep && status.Since != nil {
		seconds := max(0, int64(now.Sub(status.Since.Time).Seconds()))
		saved.Seconds += seconds
		saved.CPUMilliSeconds += seconds * status.Freed.Cpu().MilliValue()
		saved.MemoryMiBSeconds += seconds * (status.Freed.Memory().Value() >> 20)
	}
	return saved
}

// Publish stores target's status if it differs from before's, and then announces what changed.
func (g *Governor) Publish(ctx context.Context, before, target v1alpha1.Object) error {
	target.GetCommonStatus().ObservedGeneration = target.GetGeneration()
	if equality.Semantic.DeepEqual(before, target) {
		return nil
	}
	if err := g.Client.Status().Update(ctx, target, children.FieldOwner); apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("writing status: %w", err)
	}

	if sleeper, ok := target.(v1alpha1.Sleeper); ok {
		g.announcePower(sleeper, before.(v1alpha1.Sleeper).GetPowerStatus())
		g.announceSleepless(before, target)
	}
	old := meta.FindStatusCondition(before.GetCommonStatus().Conditions, v1alpha1.ConditionReady)
	ready := meta.FindStatusCondition(target.GetCommonStatus().Conditions, v1alpha1.ConditionReady)
	if ready != nil && ready.Status != metav1.ConditionTrue && !slices.Contains(routineWaits, ready.Reason) && (old == nil || old.Reason != ready.Reason) {
		g.Announce(target, corev1.EventTypeWarning, ready.Reason, ready.Message)
	}
	return nil
}

func (g *Governor) announcePower(target v1alpha1.Sleeper, was *v1alpha1.PowerStatus) {
	is := target.GetPowerStatus()
	g.announceRefusals(target, was)
	if was.State != "" && was.State != is.State && is.State != v1alpha1.StateFailed {
		g.Announce(target, corev1.EventTypeNormal, string(is.State), is.Why)
	}
	if is.LastWake != nil && !equality.Semantic.DeepEqual(was.LastWake, is.LastWake) {
		wakes.WithLabelValues(children.KindOf(target), string(is.LastWake.Cause)).Inc()
	}
}

// announceSleepless warns when target begins to stay awake for a reason that only its owner can remove.
func (g *Governor) announceSleepless(before, target v1alpha1.Object) {
	old := meta.FindStatusCondition(before.GetCommonStatus().Conditions, v1alpha1.ConditionAwake)
	awake := meta.FindStatusCondition(target.GetCommonStatus().Conditions, v1alpha1.ConditionAwake)
	if awake == nil || old != nil && old.Reason == awake.Reason {
		return
	}
	if awake.Reason == v1alpha1.ReasonSleepUnsafe || awake.Reason == v1alpha1.ReasonOtherService {
		g.Announce(target, corev1.EventTypeWarning, awake.Reason, awake.Message)
	}
}

// routineWaits are the reasons for not being Ready that every healthy object passes through.
var routineWaits = []string{
	v1alpha1.ReasonRollingOut,
	v1alpha1.ReasonOldPodsEnding,
	v1alpha1.ReasonAddressPending,
	v1alpha1.ReasonJobRunning,
	v1alpha1.ReasonBooting,
	v1alpha1.ReasonResetting,
	v1alpha1.ReasonDeleting,
}

// Announce records an event about target.
func (g *Governor) Announce(target v1alpha1.Object, eventType, reason, message string) {
	g.Events.Eventf(target, nil, eventType, reason, "Reconcile", "%s", health.Clip(message))
}
