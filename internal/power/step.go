package power

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// Answer is the combined answer of the gateway's replicas.
type Answer int

// The answers.
const (
	// Unasked leaves the gate as it is.
	Unasked Answer = iota
	// Busy means that some replica knows of a use, or does not answer.
	Busy
	// Idle means that no replica knows of a use. While the gate is Draining, it also means that all have stopped
	// dialling the backend.
	Idle
)

// Seen is what a gate's next step depends on, besides the power model's inputs.
type Seen struct {
	Observed
	// Request is the latest wake that a gateway asked for.
	Request *v1alpha1.WakeRequest
	// Answer says whether the object is idle if the gate is Awake, and whether the replicas agree to the sleep if it is
	// Draining.
	Answer Answer
}

// Step moves a gate one step, and returns the decision that it followed. The backend
// should run exactly when the gate is Awake or Draining.
//
//	Awake ──idle──▶ Draining ──all agree──▶ Asleep ──wake, once down──▶ Awake
//	                    └──veto or wake──▶ Awake
//
// Each step must be stored, with an optimistic lock, before anything acts on it.
func Step(gate v1alpha1.Gate, in Inputs, seen Seen) (v1alpha1.Gate, Decision) {
	wake := pendingWake(gate, seen)
	in.Sleep = gate.Sleep
	if wake != nil {
		in.Sleep = nil
	}
	decision := Decide(in)
	if wake != nil {
		decision.Wake = *wake
	}

	switch {
	case decision.Mode == Stopped:
		if gate.Phase != v1alpha1.PhaseStopped {
			gate.Phase = v1alpha1.PhaseStopped
			gate.Sleep = in.Sleep
			gate.Epoch++
		}
	case decision.Mode == Asleep:
		gate.Phase = v1alpha1.PhaseAsleep
	case DepthOf(gate) != DepthRunning:
		// Wait until every pod has been told to stop. Scaling up sooner could leave a pod that looks alive but is about
		// to be killed.
		if seen.stopped() || seen.Stop != StopProceeds {
			decision.Wake.Time = metav1.NewTime(in.Now).Rfc3339Copy()
			gate = v1alpha1.Gate{Phase: v1alpha1.PhaseAwake, Epoch: gate.Epoch, LastWake: new(decision.Wake), Retired: seen.Terminating}
		}
	case gate.Phase == v1alpha1.PhaseAwake:
		if decision.MaySleep && seen.Answer == Idle {
			gate.Phase = v1alpha1.PhaseDraining
			gate.Epoch++
		}
	case wake != nil || !decision.MaySleep || seen.Answer == Busy:
		gate.Phase = v1alpha1.PhaseAwake
	case seen.Answer == Idle:
		gate.Phase = v1alpha1.PhaseAsleep
		gate.Retired = nil
		gate.Sleep = &v1alpha1.Sleep{Reason: v1alpha1.ReasonIdle, Message: "unused for " + string(in.Spec.Sleep.After)}
		if request := in.Status.SleepRequest; request != nil {
			gate.Sleep = &v1alpha1.Sleep{Reason: v1alpha1.ReasonSleepRequested, Message: "put to sleep by " + request.Actor}
		}
	}
	return gate, decision
}

// pendingWake returns the cause of a wake that the gate has yet to act on, or nil.
func pendingWake(gate v1alpha1.Gate, seen Seen) *v1alpha1.Wake {
	switch {
	case gate.Phase != v1alpha1.PhaseDraining && gate.Phase != v1alpha1.PhaseAsleep:
		return nil
	case seen.Request != nil && seen.Request.Epoch == gate.Epoch:
		return &v1alpha1.Wake{Cause: v1alpha1.WakeByConnection, By: seen.Request.Source}
	case seen.Stop == StopUndone:
		return &v1alpha1.Wake{Cause: v1alpha1.WakeByScale}
	}
	return nil
}
