// Package power is the one model of awake, asleep and stopped that every kind follows.
//
// Decide and Step are pure. A Governor feeds them, and carries out what they say.
package power

import (
	"slices"
	"strings"
	"time"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// Mode is what a thing should be.
type Mode int

// The modes.
const (
	Awake Mode = iota
	// Asleep is woken by a connection.
	Asleep
	// Stopped is not.
	Stopped
)

// Inputs is everything that decides a mode.
type Inputs struct {
	Now    time.Time
	Spec   v1alpha1.PowerSpec
	Status v1alpha1.PowerStatus
	// NeededBy names something awake that needs this thing.
	NeededBy string
	// LossOnStop says what data would be destroyed if the thing stopped running, if any would.
	LossOnStop string
	// Sleep is the recorded sleep, if there is one with no wake since.
	Sleep *v1alpha1.Sleep
}

// Decision is a mode, and why.
type Decision struct {
	Mode            Mode
	Reason, Message string
	// Wake is whom to credit if this decision wakes the thing.
	Wake v1alpha1.Wake
	// MaySleep is true when only use keeps the thing awake.
	MaySleep bool
	// StopRefused is true if it is suspended, and runs all the same to keep its data.
	StopRefused bool
}

// Decide says what the thing should be. Nothing stops, or sleeps, that would lose data by it.
func Decide(in Inputs) Decision {
	decision := firstRule(in)
	if in.LossOnStop == "" || decision.Mode == Awake && !decision.MaySleep {
		return decision
	}
	return Decision{
		Mode:        Awake,
		Reason:      v1alpha1.ReasonSleepUnsafe,
		Message:     "keeps running, because " + in.LossOnStop,
		Wake:        v1alpha1.Wake{Cause: v1alpha1.WakeByResume},
		StopRefused: decision.Mode == Stopped,
	}
}

// firstRule applies the rules in order. The first that matches wins.
func firstRule(in Inputs) Decision {
	awake := func(reason, message string, cause v1alpha1.WakeCause, by string) Decision {
		return Decision{Mode: Awake, Reason: reason, Message: message, Wake: v1alpha1.Wake{Cause: cause, By: by}}
	}
	if woken := Unexpired(in.Status.Woken, in.Now); len(woken) > 0 {
		return awake(v1alpha1.ReasonWoken, "woken by "+describe(woken), v1alpha1.WakeByOverride, woken[0].Actor)
	}
	if in.Spec.Suspend {
		return Decision{Mode: Stopped, Reason: v1alpha1.ReasonSuspended, Message: "suspended in its spec"}
	}
	if suspended := Unexpired(in.Status.Suspended, in.Now); len(suspended) > 0 {
		return Decision{Mode: Stopped, Reason: v1alpha1.ReasonSuspended, Message: "suspended by " + describe(suspended)}
	}
	if in.Spec.Sleep == nil {
		if in.Sleep != nil {
			return awake(v1alpha1.ReasonAlwaysOn, "sleep is off", v1alpha1.WakeBySleepOff, "")
		}
		return awake(v1alpha1.ReasonAlwaysOn, "sleep is off", v1alpha1.WakeByResume, "")
	}
	for _, window := range in.Spec.Sleep.AwakeDuring {
		if open, _ := windowAt(window, in.Now); open {
			return awake(v1alpha1.ReasonAwakeWindow, "awake from "+describeWindow(window), v1alpha1.WakeByWindow, "")
		}
	}
	if leases := Unexpired(in.Status.KeepAwake, in.Now); len(leases) > 0 {
		return awake(v1alpha1.ReasonKeepAwakeLease, "kept awake by "+describe(leases), v1alpha1.WakeByLease, leases[0].Actor)
	}
	if in.NeededBy != "" {
		return awake(v1alpha1.ReasonNeeded, "needed by "+in.NeededBy, v1alpha1.WakeByNeed, in.NeededBy)
	}
	if in.Sleep != nil {
		return Decision{Mode: Asleep, Reason: in.Sleep.Reason, Message: in.Sleep.Message}
	}
	decision := awake(v1alpha1.ReasonUnused, "sleeps after "+string(in.Spec.Sleep.After)+" unused", v1alpha1.WakeByResume, "")
	decision.MaySleep = true
	return decision
}

// UntilChange returns when time alone can next change the decision, or zero for never.
func UntilChange(in Inputs) (wait time.Duration) {
	for _, override := range slices.Concat(in.Status.Woken, in.Status.Suspended, in.Status.KeepAwake) {
		if override.Until != nil {
			wait = health.Soonest(wait, override.Until.Sub(in.Now))
		}
	}
	if in.Spec.Sleep != nil {
		for _, window := range in.Spec.Sleep.AwakeDuring {
			_, change := windowAt(window, in.Now)
			wait = health.Soonest(wait, change)
		}
	}
	return wait
}

func describe(overrides []v1alpha1.Override) string {
	holders := make([]string, len(overrides))
	for i, override := range overrides {
		holders[i] = override.Actor
		if override.Reason != "" {
			holders[i] += " (" + override.Reason + ")"
		}
		if override.Until != nil {
			holders[i] += " until " + override.Until.UTC().Format(time.RFC3339)
		}
	}
	return strings.Join(holders, ", ")
}
