package power

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/kinds"
)

// An object's backend is what runs for it: its pods, or its guest. The power model says how deeply the
// backend should sleep, and the object's reconciler says what it has observed of it.

// Depth is how deeply a backend should sleep.
type Depth int

// The depths, from the shallowest.
const (
	// DepthRunning is a backend that runs as its spec says.
	DepthRunning Depth = iota
	// DepthOff is a backend of which nothing runs.
	DepthOff
)

// DepthOf returns the depth of the backend behind gate.
func DepthOf(gate v1alpha1.Gate) Depth {
	if gate.Phase == v1alpha1.PhaseAwake || gate.Phase == v1alpha1.PhaseDraining {
		return DepthRunning
	}
	return DepthOff
}

// Depth returns the depth that the mode calls for. It is for an object with no gate, which can change depth at once.
func (m Mode) Depth() Depth {
	if m == Awake {
		return DepthRunning
	}
	return DepthOff
}

// BackendState is how much of a backend exists.
type BackendState int

// The states of a backend. The zero value is the one that is safe to assume.
const (
	// BackendStarted means that some part of it has not been told to stop, but it does not answer.
	BackendStarted BackendState = iota
	// BackendServing means that it can answer a client.
	BackendServing
	// BackendTerminating means that every part of it has been told to stop, and some have yet to.
	BackendTerminating
	// BackendGone means that nothing of it runs.
	BackendGone
)

// StopProgress says whether a stop of the backend can be expected to complete.
type StopProgress int

// The ways that a stop can go.
const (
	// StopProceeds is the normal case. A wake waits until every part has been told to stop.
	StopProceeds StopProgress = iota
	// StopNotAwaited means that a wake need not wait for the stop, because it is stuck or cannot do harm.
	StopNotAwaited
	// StopUndone means that something else has started the backend again, which counts as a wake.
	StopUndone
)

// Observed is what a reconciler has seen of its backend.
type Observed struct {
	State BackendState
	Stop  StopProgress
	// Terminating lists the pods that have been told to stop. The gateway does not dial them after a wake.
	Terminating []types.UID
}

// stopped reports whether every part of the backend has been told to stop.
func (o Observed) stopped() bool { return o.State == BackendTerminating || o.State == BackendGone }

// HoldTimeout returns how long a start of target's backend may take.
func HoldTimeout(target v1alpha1.Sleepable) time.Duration {
	byDefault := kinds.Of(target).Backend.HoldTimeout
	if sleep := target.GetPowerSpec().Sleep; sleep != nil {
		return sleep.HoldTimeout.Or(byDefault)
	}
	return byDefault
}
