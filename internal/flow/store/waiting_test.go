package store

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/engine"
	"dormouse.dev/dormouse/internal/flow/trace"
)

// awaitState waits until the only run is in a state, as it would be listed together with the trace of its trigger.
func awaitState(t *testing.T, s *Store, want trace.State) trace.Run {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		parts, err := s.Steps(t.Context(), "uid")
		must(t, err)
		runs := trace.Merge(append(parts, trace.Run{ID: step(1).Run.String()}))
		if len(runs) == 1 && runs[0].State == want {
			return runs[0]
		}
		if time.Now().After(deadline) {
			t.Fatalf("the runs are %+v, want one that is %s", runs, want)
		}
	}
}

func work(t *testing.T, s *Store, perform func(context.Context, engine.Step) ([]engine.Step, error)) {
	go func() {
		_ = s.Work(t.Context(), &Worker{FlowID: "uid", Module: "standard", Abort: t.Context(), Perform: perform}, func() {})
	}()
}

func retryOne(t *testing.T, s *Store) {
	t.Helper()
	count, err := s.Retry(t.Context(), "uid", step(1).Run)
	if count != 1 || err != nil {
		t.Fatalf("%d steps were retried: %v", count, err)
	}
}

func TestTheStoreKnowsTheStateOfARun(t *testing.T) {
	s := open(t)
	started := make(chan struct{})
	results := make(chan error)
	work(t, s, func(context.Context, engine.Step) ([]engine.Step, error) {
		started <- struct{}{}
		return nil, <-results
	})
	ofAnotherFlow := step(2)
	ofAnotherFlow.FlowID = "other"
	must(t, s.Put(t.Context(), []engine.Step{ofAnotherFlow, step(1)}))
	for range 2 {
		<-started
		awaitState(t, s, trace.Running)
		results <- &component.Failure{Node: "b", Message: "broken"}
		awaitState(t, s, trace.Failed)
		retryOne(t, s)
	}
	<-started
	awaitState(t, s, trace.Running)
	results <- nil
	awaitState(t, s, trace.SucceededAfterRetry)
}

func TestAStepThatHasWaitedTooLongFailsAndCanBeRetried(t *testing.T) {
	for name, moduleReturns := range map[string]bool{"with no module": false, "when its module returns": true} {
		t.Run(name, func(t *testing.T) {
			s := open(t)
			var late atomic.Bool
			s.now = func() time.Time {
				if late.Load() {
					return time.Now().Add(waitingLife + time.Hour)
				}
				return time.Now()
			}
			if kept := s.stream.CachedInfo().Config.MaxAge; kept < waitingLife+failedLife {
				t.Errorf("the stream drops a step after %s", kept)
			}
			must(t, s.Put(t.Context(), []engine.Step{step(1)}))
			awaitState(t, s, trace.Running)
			late.Store(true)
			if moduleReturns {
				ended := make(chan struct{})
				ctx, stop := context.WithCancel(t.Context())
				w := &Worker{FlowID: "uid", Module: "standard", Abort: t.Context()}
				w.Perform = func(context.Context, engine.Step) ([]engine.Step, error) {
					t.Error("the overdue step was run")
					return nil, nil
				}
				go func() {
					defer close(ended)
					_ = s.Work(ctx, w, func() {})
				}()
				awaitEmptyStream(t, s)
				stop()
				<-ended
			}
			run := awaitState(t, s, trace.Failed)
			if run.Stored != 1 || !strings.Contains(run.Failures[0].Error(), "node b (edge a:out -> b:in): it waited for more than 7 days") {
				t.Errorf("got %+v, %v", run, run.Failures)
			}
			retryOne(t, s)
			late.Store(false)
			if run := awaitState(t, s, trace.Running); run.Waiting != 1 {
				t.Errorf("%d steps are waiting", run.Waiting)
			}
		})
	}
}

func awaitEmptyStream(t *testing.T, s *Store) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		empty := true
		must(t, s.eachWaiting(t.Context(), "uid", 1, func(*waitingStep) bool {
			empty = false
			return false
		}))
		if empty {
			return
		}
	}
	t.Fatal("a step is still waiting")
}
