package power

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kinds"
)

// Request is who asks for a change of power, why, and for how long. Its methods edit the overrides in a status.
// The command line, the console and flows all go through it, so that each verb means one thing.
type Request struct {
	Actor, Reason string
	// Length is zero for the verb's default.
	Length time.Duration
}

func (r *Request) entry(now time.Time, length time.Duration) v1alpha1.Override {
	return v1alpha1.Override{Actor: r.Actor, Reason: r.Reason, Until: Until(now, length)}
}

// Wake holds target awake, and reports whether that took an entry.
//
// With a Length, every suspension holds again once that has run out. With none, the actor's own suspension ends,
// and target is held for its idle time or, if it is still suspended, until a Resume.
func (r *Request) Wake(target v1alpha1.Sleepable, now time.Time) (held bool) {
	spec := target.GetPowerSpec()
	status := target.GetPowerStatus()
	length := r.Length
	if length == 0 {
		status.Suspended = Release(status.Suspended, r.Actor)
	}
	stopped := spec.Suspend || len(Unexpired(status.Suspended, now)) > 0
	if length == 0 && !stopped && spec.Sleep != nil {
		length = spec.Sleep.After.Or(0)
	}
	// An entry that nothing calls for would only get in the way of a later suspend.
	if !stopped && length == 0 {
		return false
	}
	status.Woken = WithOverride(status.Woken, r.entry(now, length))
	return true
}

// Suspend holds target stopped.
func (r *Request) Suspend(target v1alpha1.Sleepable, now time.Time) {
	status := target.GetPowerStatus()
	status.Woken = Release(status.Woken, r.Actor)
	status.Suspended = WithOverride(status.Suspended, r.entry(now, r.Length))
}

// Resume ends the actor's holds, or everyone's, and reports whether any of them was a wake.
func (r *Request) Resume(target v1alpha1.Sleepable, everyone bool) (wasWoken bool) {
	status := target.GetPowerStatus()
	before := len(status.Woken)
	status.Woken = Release(status.Woken, r.Actor)
	status.Suspended = Release(status.Suspended, r.Actor)
	if everyone {
		status.Woken, status.Suspended = nil, nil
	}
	return len(status.Woken) < before
}

// Sleep asks for a sleep now, and fails if something rules that out.
func (r *Request) Sleep(target v1alpha1.Sleepable, now time.Time) error {
	spec := target.GetPowerSpec()
	status := target.GetPowerStatus()
	if spec.Sleep == nil {
		return fmt.Errorf("%s has no spec.sleep, so nothing would wake it; add that, or run: dormouse suspend %s",
			NameOf(target), target.GetName())
	}
	status.Woken = Release(status.Woken, r.Actor)
	status.SleepRequest = &v1alpha1.SleepRequest{Actor: r.Actor}
	if decision := Decide(Inputs{Now: now, Spec: spec, Status: *status}); !decision.MaySleep {
		return fmt.Errorf("%s cannot sleep now, as it is %s", NameOf(target), health.Plain(decision.Message))
	}
	return nil
}

// Woke is done once a Wake has taken effect and target does its job. It fails once target cannot.
func Woke(target v1alpha1.Sleepable) (done bool, err error) {
	if len(target.GetPowerStatus().Woken) > 0 && AwakeReason(target) != v1alpha1.ReasonWoken {
		return false, nil
	}
	return Running(target)
}

// Running is done once target does its job, and fails once it cannot.
func Running(target v1alpha1.Sleepable) (done bool, err error) {
	switch status := target.GetPowerStatus(); status.State {
	case v1alpha1.StateRunning, v1alpha1.StateScheduled, v1alpha1.StateCompleted:
		return true, nil
	case v1alpha1.StateFailed:
		return false, fmt.Errorf("%s did not start: %s", NameOf(target), health.Plain(status.Why))
	case v1alpha1.StateStopped:
		if meta.IsStatusConditionTrue(target.GetCommonStatus().Conditions, v1alpha1.ConditionAwake) {
			return false, errors.New(Summary(target))
		}
	default:
	}
	return false, nil
}

// Slept is done once a Sleep has taken effect. It fails, with the cause, once the controller has declined it.
func Slept(target v1alpha1.Sleepable) (done bool, err error) {
	status := target.GetPowerStatus()
	if status.SleepRequest != nil || status.State == v1alpha1.StateFallingAsleep {
		return false, nil
	}
	if status.State == v1alpha1.StateAsleep {
		return true, nil
	}
	// A kind with no backend has no clients of its own to blame.
	hasClients := kinds.Of(target).Backend != nil
	if reason := AwakeReason(target); !hasClients || reason != v1alpha1.ReasonInUse && reason != v1alpha1.ReasonUnused {
		return false, fmt.Errorf("the sleep of %s was called off: %s", NameOf(target), WhyAwake(target))
	}
	return false, fmt.Errorf(
		"the sleep was called off: %s; a waiting client always wins, so to keep clients out, run: dormouse suspend %s",
		Summary(target), target.GetName())
}

// AwakeReason returns the reason of target's Awake condition, or "".
func AwakeReason(target v1alpha1.Sleepable) string {
	if awake := meta.FindStatusCondition(target.GetCommonStatus().Conditions, v1alpha1.ConditionAwake); awake != nil {
		return awake.Reason
	}
	return ""
}

// WhyAwake returns the message of target's Awake condition. Its status.why may be about a start that is under way.
func WhyAwake(target v1alpha1.Sleepable) string {
	if awake := meta.FindStatusCondition(target.GetCommonStatus().Conditions, v1alpha1.ConditionAwake); awake != nil {
		return health.Plain(awake.Message)
	}
	return ""
}

// NameOf names target as the command line does, such as application/shop.
func NameOf(target v1alpha1.Sleepable) string {
	kind := kinds.Of(target)
	return cmp.Or(kind.DisplayName, strings.ToLower(kind.Name())) + "/" + target.GetName()
}

// Summary is one line on how target stands.
func Summary(target v1alpha1.Sleepable) string {
	status := target.GetPowerStatus()
	return health.Plain(fmt.Sprintf("%s is %s: %s", NameOf(target), status.State, status.Why))
}
