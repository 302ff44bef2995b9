package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/engine"
	"dormouse.dev/dormouse/internal/flow/trace"
)

// waitingStep is a step in the stream. It is there until it has ended, so it may be running.
type waitingStep struct {
	engine.Step
	sequence uint64
	since    time.Time
}

func (s *Store) overdue(since time.Time) bool { return s.now().Sub(since) > waitingLife }

func overdueFailure(step *engine.Step) *component.Failure {
	return &component.Failure{
		Node: engine.TargetOf(step.Edge),
		Edge: step.Edge,
		Code: component.CodeTimeout,
		Message: fmt.Sprintf("it waited for more than %d days; see that the module %s runs, then retry the run",
			waitingLife/(24*time.Hour), step.Module),
	}
}

// unlessOverdue returns w or, for a step that has waited too long, a worker that fails it. So late, a step might do
// harm, and its owner decides whether to retry it.
func (s *Store) unlessOverdue(w *Worker, since time.Time) *Worker {
	if !s.overdue(since) {
		return w
	}
	return &Worker{Perform: func(_ context.Context, step engine.Step) ([]engine.Step, error) {
		return nil, overdueFailure(&step)
	}}
}

// eachWaiting calls visit for a flow's steps in the stream, from a sequence number on, for as long as it returns true.
// It reads them one at a time, because a work queue allows no second consumer.
func (s *Store) eachWaiting(ctx context.Context, flowID string, from uint64, visit func(*waitingStep) bool) error {
	for {
		message, err := s.stream.GetMsg(ctx, from, jetstream.WithGetMsgSubject(s.subject(flowID, "*")))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil
		}
		if err != nil {
			return err
		}
		waiting := &waitingStep{sequence: message.Sequence, since: message.Time}
		if err := json.Unmarshal(message.Data, &waiting.Step); err != nil {
			return err
		}
		if !visit(waiting) {
			return nil
		}
		from = message.Sequence + 1
	}
}

// Steps returns a partial trace for each step of a flow that is waiting, has failed or was retried. trace.Merge combines
// them into runs. With an error, the list is incomplete.
func (s *Store) Steps(ctx context.Context, flowID string) ([]trace.Run, error) {
	var parts []trace.Run
	var tooMany error
	next := uint64(1)
	add := func(waiting *waitingStep) bool {
		if len(parts) == maxListed {
			tooMany = fmt.Errorf("more than %d steps are waiting, and only the oldest were read", maxListed)
			return false
		}
		next = waiting.sequence + 1
		parts = append(parts, s.describe(waiting))
		return true
	}
	// A step is recorded as failed before it leaves the stream, and a retry is in the stream before its record goes. So
	// looking at the stream both before and after the records misses no step that moves meanwhile.
	if err := s.eachWaiting(ctx, flowID, next, add); err != nil {
		return parts, err
	}
	failed, failedErr := s.Failed(ctx, flowID)
	err := s.eachWaiting(ctx, flowID, next, add)
	return append(parts, failed...), errors.Join(failedErr, err, tooMany)
}

func (s *Store) describe(waiting *waitingStep) trace.Run {
	part := trace.Run{ID: waiting.Run.String(), Flow: waiting.Flow, Start: waiting.since, End: s.now(), Waiting: 1}
	if s.overdue(waiting.since) {
		part.End = waiting.since.Add(waitingLife)
		part.Waiting = 0
		part.Stored = 1
		part.Failures = []*component.Failure{overdueFailure(&waiting.Step)}
	}
	return part
}

// failOverdue moves a run's overdue steps from the stream to the failed steps, which no worker may be there to do.
func (s *Store) failOverdue(ctx context.Context, flowID string, run engine.RunID) error {
	var moveErr error
	err := s.eachWaiting(ctx, flowID, 1, func(waiting *waitingStep) bool {
		// The stream is in the order of time, so no later step is overdue either.
		if !s.overdue(waiting.since) {
			return false
		}
		if waiting.Run != run {
			return true
		}
		moveErr = s.fail(ctx, &waiting.Step, overdueFailure(&waiting.Step))
		if moveErr == nil {
			moveErr = s.stream.DeleteMsg(ctx, waiting.sequence)
		}
		return moveErr == nil
	})
	return errors.Join(err, moveErr)
}
