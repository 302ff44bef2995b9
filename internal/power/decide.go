// Package power decides whether an object should be awake, asleep or stopped. Every kind that sleeps follows it.
//
// Decide and Step are pure functions. A Governor gathers their inputs, and stores their results in the object's
// WakeRoute. The object's own reconciler then starts or stops its pods or its virtual machine.
package power

import (
	"slices"
	"strings"
	"time"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// Mode is the desired power state of an object.
type Mode int

// The modes.
const (
	// Awake means that the object should run.
	Awake Mode = iota
	// Asleep means that the object should not run until a connection wakes it.
	Asleep
	// Stopped means that the object should not run, and that connections do not wake it.
	Stopped
)

// Inputs is everything that decides a mode.
type Inputs struct {
	Now    time.Time
	Spec   v1alpha1.PowerSpec
	Status v1alpha1.PowerStatus
	// NeededBy names another object that is awake and depends on this one.
	NeededBy string
	// NeedAllowsDoze is true if that object only needs this one to have its pods.
	NeedAllowsDoze bool
	// LossOnStop describes the data that stopping the object would destroy. It is empty if there is none.
	LossOnStop string
	// Sleep records why the object went to sleep. It is nil if the object has not slept, or has been woken since.
	Sleep *v1alpha1.Sleep
}

// Decision is a mode with the reason for it.
type Decision struct {
	Mode            Mode
	Reason, Message string
	// Wake is the cause to record if this decision wakes the object.
	Wake v1alpha1.Wake
	// MaySleep is true if no rule keeps the object awake, so that it may sleep once it is idle.
	MaySleep bool
	// MayDoze is true if it may doze once it is idle. An object that must keep its pods often may.
	MayDoze bool
	// StopRefused is true if the object is suspended, but keeps running because stopping would destroy data.
	StopRefused bool
}

// Decide returns the mode that the object should be in. An object that would lose data never stops or sleeps.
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
		MayDoze:     true,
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
		decision := awake(v1alpha1.ReasonNeeded, "needed by "+in.NeededBy, v1alpha1.WakeByNeed, in.NeededBy)
		decision.MayDoze = in.NeedAllowsDoze
		return decision
	}
	if in.Sleep != nil {
		return Decision{Mode: Asleep, Reason: in.Sleep.Reason, Message: in.Sleep.Message}
	}
	decision := awake(v1alpha1.ReasonUnused, "sleeps after "+string(in.Spec.Sleep.After)+" unused", v1alpha1.WakeByResume, "")
	if in.Spec.Sleep.After == v1alpha1.Never {
		decision.Message = "sleeps only when it is asked to"
	}
	decision.MaySleep = true
	decision.MayDoze = true
	return decision
}

// UntilChange returns how long it is until an override expires or an awakeDuring window opens or closes. It returns
// zero if neither will happen.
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

// describe lists the actor, reason and expiry of each override, for a message.
func describe(overrides []v1alpha1.Override) string {
	entries := make([]string, len(overrides))
	for i, override := range overrides {
		entries[i] = override.Actor
		if override.Reason != "" {
			entries[i] += " (" + override.Reason + ")"
		}
		if override.Until != nil {
			entries[i] += " until " + override.Until.UTC().Format(time.RFC3339)
		}
	}
	return strings.Join(entries, ", ")
}
