package power

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/driver"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// Outcome describes the backend after the reconciler has acted.
type Outcome struct {
	// Backend says whether anything still runs, and so whether a sleep or a stop is complete.
	Backend BackendState
	// Requests are the resources that the backend takes while it runs.
	Requests corev1.ResourceList

	// State is the object's state if it is meant to run: Starting, Running, Failed, or one of the kind's own.
	State v1alpha1.State
	// Why explains that state. If it is empty, the power model's own reason is given.
	Why string
	// Awaits says what a start is waiting for.
	Awaits string
	// StillStarting keeps the state at Starting despite a stalled problem, because the backend may yet serve.
	StillStarting bool
	// TimesWakes records in status how long each wake takes, for a waiting page to show.
	TimesWakes bool
	// Detail is added to the power model's reason for a sleep or a stop.
	Detail string

	// ReadyReason and ReadyMessage are for the Ready condition, if there is no problem. They default to the power model's.
	ReadyReason  string
	ReadyMessage string
}

// withProblem copies the problem's message into Why, and turns Starting into Failed if a person must act.
func (o Outcome) withProblem(problem *health.Problem) Outcome {
	starting := o.State == v1alpha1.StateStarting
	if problem == nil || !problem.Stalled && !starting {
		return o
	}
	o.Why = problem.Message
	if problem.Stalled && starting && !o.StillStarting {
		o.State = v1alpha1.StateFailed
	}
	return o
}

// LastWake returns the latest wake, or nil. That may be one that begins with this verdict, and which status does not have yet.
func LastWake(status *v1alpha1.PowerStatus, verdict Verdict, now time.Time) *v1alpha1.Wake {
	switch {
	case verdict.Route != nil:
		return verdict.Route.Spec.LastWake
	case IsResting(status.State) && verdict.Depth == DepthRunning:
		return &v1alpha1.Wake{Time: metav1.NewTime(now).Rfc3339Copy(), Cause: verdict.Wake.Cause, By: verdict.Wake.By}
	}
	return status.LastWake
}

// Describe fills in the power fields of target's status, and its conditions Awake and Ready. problem may be nil.
func Describe(target v1alpha1.Sleepable, verdict Verdict, outcome Outcome, problem *health.Problem, now time.Time) {
	if outcome.ReadyReason == "" {
		outcome.ReadyReason = verdict.Reason
		outcome.ReadyMessage = verdict.Message
	}
	if outcome.Detail != "" {
		verdict.Message += "; " + outcome.Detail
	}

	status := target.GetPowerStatus()
	stamp := metav1.NewTime(now).Rfc3339Copy()
	status.LastWake = LastWake(status, verdict, now)

	state, why := stateOf(status, verdict, outcome.withProblem(problem))
	if state == v1alpha1.StateWaking && outcome.Awaits != "" {
		why += "; " + outcome.Awaits
	}
	if outcome.TimesWakes && status.State == v1alpha1.StateWaking && state == v1alpha1.StateRunning && status.LastWake != nil {
		status.WakeSeconds = max(1, int32(now.Sub(status.LastWake.Time.Time).Seconds()))
	}
	setState(status, state, freedIn(state, verdict, outcome), stamp)
	status.Why = health.Clip(why)
	status.Doze = verdict.Doze.Status

	conditions := health.ConditionsOf(target)
	conditions.Set(v1alpha1.ConditionAwake, verdict.Mode == Awake, verdict.Reason, verdict.Message)
	conditions.SetReady(problem, outcome.ReadyReason, outcome.ReadyMessage)
}

// freedIn returns the requests that an object frees in state, or nil.
func freedIn(state v1alpha1.State, verdict Verdict, outcome Outcome) corev1.ResourceList {
	freed := corev1.ResourceList{}
	pods.AddRequests(freed, verdict.Doze.Freed)
	if state == v1alpha1.StateAsleep {
		pods.AddRequests(freed, outcome.Requests)
	}
	if len(freed) == 0 {
		return nil
	}
	return freed
}

// setState adds what has been saved so far to the total whenever the rate of saving changes.
func setState(status *v1alpha1.PowerStatus, state v1alpha1.State, freed corev1.ResourceList, now metav1.Time) {
	if state == status.State && equality.Semantic.DeepEqual(freed, status.Freed) {
		return
	}
	if saved := Saved(status, now.Time); saved != (v1alpha1.Savings{}) || status.State == v1alpha1.StateAsleep {
		status.Saved = &saved
	}
	status.Freed = freed
	status.FreedSince = &now
	if state != status.State {
		status.State = state
		status.Since = &now
		status.FreedSince = nil
	}
}

// stateOf returns the object's next state, and a message that explains it.
func stateOf(status *v1alpha1.PowerStatus, verdict Verdict, outcome Outcome) (v1alpha1.State, string) {
	gone := outcome.Backend == BackendGone
	waking := (IsResting(status.State) || status.State == v1alpha1.StateWaking) && status.LastWake != nil
	switch {
	case outcome.State == v1alpha1.StateCompleted:
		return outcome.State, cmp.Or(outcome.Why, verdict.Message)
	case verdict.Mode == Asleep && gone:
		return v1alpha1.StateAsleep, verdict.Message
	case verdict.Mode == Asleep:
		return v1alpha1.StateFallingAsleep, verdict.Message
	case verdict.Mode == Stopped && gone:
		return v1alpha1.StateStopped, verdict.Message
	case verdict.Mode == Stopped:
		return v1alpha1.StateStopping, verdict.Message
	case verdict.Depth != DepthRunning:
		// The object should be awake, but its gate opens only once the previous stop has reached every part of the
		// backend.
		return v1alpha1.StateWaking, DescribeWake(verdict.Wake)
	case outcome.State == v1alpha1.StateStarting && waking:
		return v1alpha1.StateWaking, DescribeWake(*status.LastWake)
	case outcome.State == v1alpha1.StateRunning && verdict.Doze.Dozing:
		return v1alpha1.StateDozing, cmp.Or(outcome.Why, verdict.Message)
	}
	return outcome.State, cmp.Or(outcome.Why, verdict.Message)
}

// IsResting reports whether state is that of an object which is asleep or stopped, or on its way there.
func IsResting(state v1alpha1.State) bool {
	resting := []v1alpha1.State{v1alpha1.StateFallingAsleep, v1alpha1.StateAsleep, v1alpha1.StateStopping, v1alpha1.StateStopped}
	return slices.Contains(resting, state)
}

// DescribeFailure sets the state to Failed if the object's first pass has failed. An object that already has a state
// keeps it.
func DescribeFailure[T v1alpha1.Sleepable](pass *driver.Pass[T], problem *health.Problem) {
	if status := pass.Object.GetPowerStatus(); status.State == "" {
		status.State = v1alpha1.StateFailed
		status.Why = health.Clip(problem.Message)
	}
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

// Saved returns what sleeping and dozing have saved until now, including the current sleep or doze.
func Saved(status *v1alpha1.PowerStatus, now time.Time) (saved v1alpha1.Savings) {
	if status.Saved != nil {
		saved = *status.Saved
	}
	since := cmp.Or(status.FreedSince, status.Since)
	if since == nil {
		return saved
	}
	seconds := max(0, int64(now.Sub(since.Time).Seconds()))
	if status.State == v1alpha1.StateAsleep {
		saved.Seconds += seconds
	}
	if status.State == v1alpha1.StateDozing {
		saved.DozingSeconds += seconds
	}
	saved.CPUMilliSeconds += seconds * status.Freed.Cpu().MilliValue()
	saved.MemoryMiBSeconds += seconds * (status.Freed.Memory().Value() >> 20)
	return saved
}
