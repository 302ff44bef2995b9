package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/engine"
	"dormouse.dev/dormouse/internal/flow/trace"
)

// maxListed is the most steps of one sort that a list has: waiting, failed or retried.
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

// eachFailed calls visit for the failed steps whose keys match, oldest first, for as long as it returns true. A step
// that was retried has left only a marker under its key, for which visit gets nil.
func (s *Store) eachFailed(ctx context.Context, keys string, visit func(*failedStep, jetstream.KeyValueEntry) bool) error {
	watcher, err := s.failed.Watch(ctx, keys)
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
		var failed *failedStep
		if entry.Operation() == jetstream.KeyValuePut {
			if err := json.Unmarshal(entry.Value(), &failed); err != nil {
				return err
			}
		}
		if !visit(failed, entry) {
			return nil
		}
	}
	return context.Cause(ctx)
}

// Failed returns a partial trace for each of a flow's oldest failed steps, and for each of its latest retried ones.
func (s *Store) Failed(ctx context.Context, flowID string) (parts []trace.Run, err error) {
	var retried []trace.Run
	var tooMany error
	err = s.eachFailed(ctx, flowID+".>", func(failed *failedStep, entry jetstream.KeyValueEntry) bool {
		if failed == nil {
			run, _, _ := strings.Cut(strings.TrimPrefix(entry.Key(), flowID+"."), ".")
			retried = append(retried[max(0, len(retried)-maxListed+1):], trace.Run{ID: run, Retried: 1})
			return true
		}
		if len(parts) == maxListed {
			tooMany = fmt.Errorf("more than %d steps have failed, and only the oldest were read; retry those to see the rest", maxListed)
			return false
		}
		parts = append(parts, trace.Run{
			ID:       failed.Step.Run.String(),
			Flow:     failed.Step.Flow,
			Start:    failed.Time,
			End:      failed.Time,
			Failures: []*component.Failure{failed.Failure},
			Stored:   1,
		})
		return true
	})
	return append(parts, retried...), errors.Join(err, tooMany)
}

// Retry requeues the failed steps of a run, and returns how many there were. They run on the Flow's current generation.
func (s *Store) Retry(ctx context.Context, flowID string, run engine.RunID) (count int, err error) {
	if err := s.failOverdue(ctx, flowID, run); err != nil {
		return 0, err
	}
	var queueErr error
	err = s.eachFailed(ctx, flowID+"."+run.String()+".*", func(failed *failedStep, entry jetstream.KeyValueEntry) bool {
		if failed == nil {
			return true
		}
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
