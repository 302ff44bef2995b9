package module

import (
	"context"
	"errors"
	"time"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/engine"
	"dormouse.dev/dormouse/internal/flow/names"
	"dormouse.dev/dormouse/internal/power"
)

const (
	// drainTimeout is how long runs in progress may continue after the process is told to stop, unless that is for a sleep.
	drainTimeout = 20 * time.Second
	// signalDelay is more than passes between the start of a sleep and the signal to stop, as a pod first lingers.
	signalDelay = 10 * time.Second
)

// awaitEndOfDrain returns when the runs of a replica that has just been told to stop have had their time.
//
// A request can reach a replica in the moment between the decision to sleep and the change of its Service. Nobody asked for
// that stop, and nothing waits for it, so such a run gets all the time that it needs.
func (r *replica) awaitEndOfDrain(ctx context.Context) {
	began := time.Now()
	_ = engine.Sleep(ctx, drainTimeout)
	for ctx.Err() == nil && time.Since(began) < names.LongestDrain && r.hasSleptSince(ctx, began.Add(-signalDelay)) {
		_ = engine.Sleep(ctx, time.Second)
	}
}

// hasSleptSince is false while the flows are suspended, and once their FlowModule is deleted.
func (r *replica) hasSleptSince(ctx context.Context, since time.Time) bool {
	standard := r.module(ctx, v1alpha1.StandardModule)
	status := &standard.Status
	isAsleep := status.State == v1alpha1.StateFallingAsleep || status.State == v1alpha1.StateAsleep
	wasWoken := status.LastWake != nil && status.LastWake.Time.After(since)
	return (isAsleep || wasWoken) && power.AwakeReason(standard) != v1alpha1.ReasonSuspended
}

// cancelRuns gives the runs that are left a moment to record their failure, so that they are listed. Call it once the
// stored steps have been abandoned, since those are to run again, and not to fail.
func (r *replica) cancelRuns(ctx context.Context) {
	r.engine.CancelRuns(errors.New("its module was stopped"))
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_ = r.engine.Drain(ctx)
}
