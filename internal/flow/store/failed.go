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

// maxListed is the most failed steps that Failed returns.
const maxListed = 1000

type failedStep struct {
	Step    engine.Step        `json:"step"`
	Failure *component.Failure `json:"failure"`
	Time    time.Time          `json:"time"`
}

func failedKey(step *engine.Step) string {
	return fmt.Sprintf("%s.%s.%016x", step.FlowID, step.Run, step.Key)
}

func (s *Store) fail(ctx context.Context, step *engine.Step, failure *component.Failure) error {
	data, err := json.Marshal(failedStep{*step, failure, time.Now()})
	if err != nil {
		return err
	}
	return persist(ctx, func(ctx context.Context) error {
		_, err := s.failed.Put(ctx, failedKey(step), data)
		return err
	})
}

// eachFailed calls visit for the failed steps whose keys match, oldest first, for as long as it returns true.
func (s *Store) eachFailed(ctx context.Context, keys string, visit func(*failedStep, jetstream.KeyValueEntry) bool) error {
	watcher, err := s.failed.Watch(ctx, keys, jetstream.IgnoreDeletes())
	if err != nil {
		return err
	}
	defer func() {
		// Drain the channel, because the watcher's goroutine exits only after its pending updates have been read.
		_ = watcher.Stop()
		for range watcher.Updates() {
		}
	}()
	for entry := range watcher.Updates() {
		// A nil entry marks the end of the existing entries.
		if entry == nil {
			return nil
		}
		var failed failedStep
		if err := json.Unmarshal(entry.Value(), &failed); err != nil {
			return err
		}
		if !visit(&failed, entry) {
			return nil
		}
	}
	return context.Cause(ctx)
}

// Failed returns a partial trace for each failed step of a flow. trace.Merge combines them into runs.
func (s *Store) Failed(ctx context.Context, flowID string) (parts []trace.Run, err error) {
	err = s.eachFailed(ctx, flowID+".>", func(failed *failedStep, _ jetstream.KeyValueEntry) bool {
		parts = append(parts, trace.Run{
			ID:       failed.Step.Run.String(),
			Flow:     failed.Step.Flow,
			Start:    failed.Time,
			End:      failed.Time,
			Failures: []*component.Failure{failed.Failure},
			Stored:   1,
		})
		return len(parts) < maxListed
	})
	return parts, err
}

// Retry requeues the failed steps of a run, and returns how many there were. They run on the Flow's current generation.
func (s *Store) Retry(ctx context.Context, flowID string, run engine.RunID) (count int, err error) {
	var queueErr error
	err = s.eachFailed(ctx, flowID+"."+run.String()+".*", func(failed *failedStep, entry jetstream.KeyValueEntry) bool {
		failed.Step.Generation = 0
		failed.Step.Sampled = true
		queueErr = s.publish(ctx, &failed.Step, fmt.Sprintf("%s-retry-%d", failed.Step.Name(), entry.Revision()))
		if queueErr != nil {
			return false
		}
		// The revision makes the delete fail if the step has already failed again, so that the new failure is kept.
		_ = s.failed.Delete(ctx, entry.Key(), jetstream.LastRevision(entry.Revision()))
		count++
		return true
	})
	return count, errors.Join(err, queueErr)
}
