package power

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/kinds"
)

// An object's backend is what runs for it: its pods, or its virtual machine. This package decides whether the backend
// should run, and the object's reconciler reports what it has observed of the backend.

// Depth is how deeply a backend should sleep.
type Depth int

// The depths, from the shallowest.
const (
	// DepthRunning means that the backend runs as its spec says.
	DepthRunning Depth = iota
	// DepthOff means that no part of the backend runs.
	DepthOff
)

// DepthOf returns the depth of the backend behind gate.
func DepthOf(gate v1alpha1.Gate) Depth {
	if gate.Phase == v1alpha1.PhaseAwake || gate.Phase == v1alpha1.PhaseDraining {
		return DepthRunning
	}
	return DepthOff
}

// Depth returns the depth that the mode calls for. Use it for an object without a WakeRoute, which can change depth at
// once because no gateway has to agree.
func (m Mode) Depth() Depth {
	if m == Awake {
		return DepthRunning
	}
	return DepthOff
}

// BackendState is how much of a backend exists.
type BackendState int

// The states of a backend. The zero value is BackendStarted, because it is safest to assume that something still runs.
const (
	// BackendStarted means that some part of it has not been told to stop, but it does not answer.
	BackendStarted BackendState = iota
	// BackendServing means that it can answer a client.
	BackendServing
	// BackendTerminating means that every part of it has been told to stop, and some parts are still running.
	BackendTerminating
	// BackendGone means that nothing of it runs.
	BackendGone
)

// StopProgress says whether a stop of the backend can be expected to complete.
type StopProgress int

// The possible values of StopProgress.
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

// HoldTimeout returns how long the gateway holds a connection while target starts, which is also how long a start may
// take.
func HoldTimeout(target v1alpha1.Sleepable) time.Duration {
	byDefault := kinds.Of(target).Backend.HoldTimeout
	if sleep := target.GetPowerSpec().Sleep; sleep != nil {
		return sleep.HoldTimeout.Or(byDefault)
	}
	return byDefault
}
