package store

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/engine"
	"dormouse.dev/dormouse/internal/flow/value"
)

func open(t *testing.T) *Store {
	address := freeAddress(t)
	server := Server{Dir: t.TempDir(), Host: "127.0.0.1", Port: address.Port}
	ended := make(chan error)
	go func() { ended <- server.Run(t.Context()) }()
	t.Cleanup(func() { must(t, <-ended) })
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		if s, err := Open(t.Context(), address.String(), "team", 1); err == nil {
			t.Cleanup(s.Close)
			return s
		} else if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

func step(key uint64) engine.Step {
	return engine.Step{
		Flow:   "f",
		FlowID: "uid",
		Module: "standard",
		Edge:   "a:out -> b:in",
		Run:    engine.RunID{1},
		Key:    key,
		Data:   value.OfInt(9007199254740993),
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAStepThatComesAgainIsNotRepeated(t *testing.T) {
	s := open(t)
	calls := 0
	w := &Worker{Perform: func(context.Context, engine.Step) ([]engine.Step, error) {
		calls++
		return []engine.Step{step(uint64(100 + calls))}, nil
	}}
	// Simulate a crash after the ledger was written, and before the next steps were queued.
	_, err := s.perform(t.Context(), w, new(step(1)), 1)
	must(t, err)
	must(t, s.process(t.Context(), w, new(step(1)), 2))
	must(t, s.process(t.Context(), w, new(step(1)), 3))
	if calls != 1 {
		t.Errorf("it ran %d times", calls)
	}
	// Simulate a slow replica that finishes the step after another one has.
	late, err := s.perform(t.Context(), w, new(step(1)), 1)
	must(t, err)
	info, err := s.stream.Info(t.Context())
	must(t, err)
	if info.State.Msgs != 1 || late.Next[0].Key != 101 {
		t.Errorf("%d steps follow it, and the late replica goes on with %v", info.State.Msgs, late.Next)
	}
}

func TestAFailedStepIsListedAndRetried(t *testing.T) {
	s := open(t)
	succeeded := make(chan engine.Step)
	var mended atomic.Bool
	go func() {
		_ = s.Work(t.Context(), &Worker{
			FlowID: "uid",
			Module: "standard",
			Abort:  t.Context(),
			Perform: func(_ context.Context, step engine.Step) ([]engine.Step, error) {
				if !mended.Load() {
					return nil, &component.Failure{Node: "b", Message: "broken"}
				}
				succeeded <- step
				return nil, nil
			},
		}, func() {})
	}()
	must(t, s.Put(t.Context(), []engine.Step{step(1)}))
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		failed, err := s.Failed(t.Context(), "uid")
		must(t, err)
		if len(failed) == 1 && failed[0].Failures[0].Message == "broken" {
			break
		} else if time.Now().After(deadline) {
			t.Fatalf("the failed steps are %v", failed)
		}
	}
	mended.Store(true)
	count, err := s.Retry(t.Context(), "uid", step(1).Run)
	must(t, err)
	again := <-succeeded
	failed, err := s.Failed(t.Context(), "uid")
	must(t, err)
	if count != 1 || len(failed) != 1 || failed[0].Retried != 1 || again.Name() != new(step(1)).Name() || again.Data.String() != "9007199254740993" {
		t.Errorf("%d were retried, as %v, and %v are left", count, again, failed)
	}
}
