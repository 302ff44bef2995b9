package engine

import (
	"cmp"
	"context"
	"time"
)

// Drain waits until no run is in progress, or until ctx is cancelled.
func (e *Engine) Drain(ctx context.Context) error {
	for e.busy() {
		if err := Sleep(ctx, 2*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

func (e *Engine) busy() bool { return e.BusyFlow() != "" }

// BusyFlow returns the first by name of the flows that have a run in progress, or "".
func (e *Engine) BusyFlow() (name string) {
	e.mu.RLock()
	defer e.mu.RUnlock()
	for _, f := range e.flows {
		if f.active.Load() > 0 && (name == "" || f.name < name) {
			name = f.name
		}
	}
	return name
}

// CancelRuns cancels every run in progress. The engine can run nothing afterwards.
func (e *Engine) CancelRuns(cause error) {
	e.mu.RLock()
	defer e.mu.RUnlock()
	for _, f := range e.flows {
		f.cancel(cause)
	}
}

// WasUsed reports whether a run has been in progress since the last call, or a request's body is arriving.
func (e *Engine) WasUsed() bool { return e.begun.Swap(false) || e.busy() || e.used.Load() > 0 }

// Work is the background work of one node.
type Work struct {
	Flow, Node string
	// Due is when it next needs its module, or zero if it does all the time.
	Due time.Time
}

// NextWork returns the background work that is due first, or nil if no node has any.
func (e *Engine) NextWork(now time.Time) (next *Work) {
	e.mu.RLock()
	defer e.mu.RUnlock()
	for _, f := range e.flows {
		for own := range f.current().instances {
			work := own.work(now)
			if work != nil && (next == nil || work.before(next)) {
				next = work
			}
		}
	}
	return next
}

func (i *instance) work(now time.Time) *Work {
	if i.built.Lead == nil {
		return nil
	}
	work := &Work{Flow: i.flow.name, Node: i.name}
	if i.built.Due == nil {
		return work
	}
	switch due := i.built.Due(now); {
	case due.IsZero():
		return nil
	case !due.Equal(now):
		work.Due = due
	}
	return work
}

// before breaks ties by name, so that the same work is reported each time.
func (w *Work) before(other *Work) bool {
	return cmp.Or(w.Due.Compare(other.Due), cmp.Compare(w.Flow, other.Flow), cmp.Compare(w.Node, other.Node)) < 0
}
