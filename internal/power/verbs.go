package power

import (
	"fmt"
	"time"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// Request says who asks for a change of power, why, and for how long. Its methods edit the overrides in an object's
// status. The command line, the console and flows all use it, so that each verb means the same everywhere.
type Request struct {
	Actor, Reason string
	// Length is how long the override lasts. Zero selects the verb's default.
	Length time.Duration
}

func (r *Request) entry(now time.Time, length time.Duration) v1alpha1.Override {
	return v1alpha1.Override{Actor: r.Actor, Reason: r.Reason, Until: Until(now, length)}
}

// Wake adds an override that keeps target awake, and reports whether one was needed.
//
// With a Length, any suspension takes effect again when the override expires. Without one, Wake ends the actor's own
// suspension. The override then lasts for spec.sleep.after or, if target is still suspended, until a Resume.
func (r *Request) Wake(target v1alpha1.Sleepable, now time.Time) (added bool) {
	spec := target.GetPowerSpec()
	status := target.GetPowerStatus()
	length := r.Length
	if length == 0 {
		status.Suspended = Release(status.Suspended, r.Actor)
	}
	stopped := spec.Suspend || len(Unexpired(status.Suspended, now)) > 0
	if length == 0 && !stopped && spec.Sleep != nil {
		length = spec.Sleep.After.Or(defaultAfter)
	}
	// The target is always on, so an override would do nothing but block a later suspend.
	if !stopped && length == 0 {
		return false
	}
	status.Woken = WithOverride(status.Woken, r.entry(now, length))
	return true
}

// Suspend adds an override that keeps target stopped, and removes the actor's override that keeps it awake.
func (r *Request) Suspend(target v1alpha1.Sleepable, now time.Time) {
	status := target.GetPowerStatus()
	status.Woken = Release(status.Woken, r.Actor)
	status.Suspended = WithOverride(status.Suspended, r.entry(now, r.Length))
}

// Resume removes the actor's overrides, or everyone's. It reports whether any of them was keeping target awake.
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
		return fmt.Errorf("%s has no spec.sleep, so nothing would wake it; add that, or run: dormouse suspend -n %s %s",
			NameOf(target), target.GetNamespace(), target.GetName())
	}
	status.Woken = Release(status.Woken, r.Actor)
	status.SleepRequest = &v1alpha1.SleepRequest{Actor: r.Actor}
	if decision := Decide(Inputs{Now: now, Spec: spec, Status: *status}); !decision.MaySleep {
		return fmt.Errorf("%s cannot sleep now, as it is %s", NameOf(target), health.Plain(decision.Message))
	}
	return nil
}
