// Package trace keeps the recent runs of flows, and exports them as OpenTelemetry spans.
package trace

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/value"
)

// Run is the trace of a run. A run that crosses modules or the store is recorded in several parts, which Merge
// combines.
type Run struct {
	// ID is also the OpenTelemetry trace id.
	ID   string `json:"id"`
	Flow string `json:"flow"`
	// Generation is that of the Flow on which the run began, and Trigger what began it. A run that is known only from the
	// store has neither.
	Generation int64             `json:"generation,omitempty"`
	Trigger    component.Trigger `json:"trigger,omitzero"`
	// State is set by Merge.
	State    State                `json:"state,omitempty"`
	Start    time.Time            `json:"start"`
	End      time.Time            `json:"end"`
	Failures []*component.Failure `json:"failures,omitempty"`
	// Stored counts the failed steps that are in the store, and so can be retried.
	Stored int `json:"storedFailures,omitempty"`
	// Waiting counts the steps in the store that have not ended, and Retried those that had failed and were queued again.
	Waiting int `json:"waitingSteps,omitempty"`
	Retried int `json:"retriedSteps,omitempty"`
	// OfStoredStep is set on a part that a replica recorded while it ran a stored step. The store has the last word on
	// whether that step has failed.
	OfStoredStep bool   `json:"ofStoredStep,omitempty"`
	Spans        []Span `json:"spans,omitempty"`
}

// Span is one delivery to a node. Its duration includes the downstream deliveries that it waited for.
type Span struct {
	ID       string    `json:"id"`
	Parent   string    `json:"parent,omitempty"`
	Node     string    `json:"node"`
	Port     string    `json:"port"`
	Edge     string    `json:"edge,omitempty"`
	Start    time.Time `json:"start"`
	End      time.Time `json:"end"`
	Attempts int       `json:"attempts"`
	Error    string    `json:"error,omitempty"`
	// Payload is the node's input, with secrets masked. It is kept only while a FlowTracker covers the flow, which
	// Captured says, since the input may be null.
	Captured bool        `json:"captured,omitempty"`
	Payload  value.Value `json:"payload,omitzero"`
}

// Kept is how many successful parts of runs a Recorder keeps for each flow. It keeps as many failed ones, and as many
// debug messages.
const Kept = 100

// Recorder keeps recent runs in memory. The zero value is ready.
type Recorder struct {
	mu    sync.Mutex
	flows map[string]*history
}

type history struct {
	good, failed []Run
	printed      []Printed
}

// Printed is a message that has reached a debug node, with its secrets masked.
type Printed struct {
	Time time.Time `json:"time"`
	Node string    `json:"node"`
	Run  string    `json:"run"`
	// Text is the message as JSON. The end of a long one is cut off.
	Text string `json:"text"`
}

// historyOf must be called with the lock held.
func (r *Recorder) historyOf(flow string) *history {
	if r.flows == nil {
		r.flows = map[string]*history{}
	}
	if r.flows[flow] == nil {
		r.flows[flow] = &history{}
	}
	return r.flows[flow]
}

// Print records a debug node's message.
func (r *Recorder) Print(flow string, printed Printed) {
	r.mu.Lock()
	defer r.mu.Unlock()
	known := r.historyOf(flow)
	known.printed = append(latest(known.printed, Kept-1), printed)
}

// Printed returns the latest messages of a flow's debug nodes.
func (r *Recorder) Printed(flow string) []Printed {
	r.mu.Lock()
	defer r.mu.Unlock()
	if known := r.flows[flow]; known != nil {
		return slices.Clone(known.printed)
	}
	return nil
}

func latest[T any](list []T, count int) []T { return list[max(0, len(list)-count):] }

// Latest returns the last count parts that succeeded, and as many that failed.
func Latest(parts []Run, count int) []Run {
	var good, failed []Run
	for _, part := range slices.SortedStableFunc(slices.Values(parts), func(a, b Run) int { return a.End.Compare(b.End) }) {
		if len(part.Failures) > 0 {
			failed = append(failed, part)
		} else {
			good = append(good, part)
		}
	}
	return slices.Concat(latest(good, count), latest(failed, count))
}

// Add records a part of a run.
func (r *Recorder) Add(run Run) {
	r.mu.Lock()
	defer r.mu.Unlock()
	known := r.historyOf(run.Flow)
	list := &known.good
	if len(run.Failures) > 0 {
		list = &known.failed
	}
	*list = append(latest(*list, Kept-1), run)
}

// Runs returns the recorded parts of a flow's runs.
func (r *Recorder) Runs(flow string) []Run {
	r.mu.Lock()
	defer r.mu.Unlock()
	if known := r.flows[flow]; known != nil {
		return slices.Concat(known.good, known.failed)
	}
	return nil
}

// Forget deletes the recorded runs of a flow.
func (r *Recorder) Forget(flow string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.flows, flow)
}

// Merge joins the parts of each run, decides its state, and puts the oldest first. A part that only reports a retry
// does not make a run by itself, since the store remembers retries for much longer than replicas keep traces.
func Merge(parts []Run) []Run {
	retried := map[string]int{}
	for _, part := range parts {
		retried[part.ID] += part.Retried
	}
	runs, places := []Run{}, map[string]int{}
	for _, part := range slices.SortedStableFunc(slices.Values(parts), func(a, b Run) int { return a.Start.Compare(b.Start) }) {
		if part.Retried > 0 {
			continue
		}
		if _, seen := places[part.ID]; !seen {
			places[part.ID] = len(runs)
			runs = append(runs, Run{ID: part.ID, Flow: part.Flow, Start: part.Start, Retried: retried[part.ID]})
		}
		run := &runs[places[part.ID]]
		run.Spans = append(run.Spans, part.Spans...)
		run.Generation = cmp.Or(run.Generation, part.Generation)
		run.Trigger = cmp.Or(run.Trigger, part.Trigger)
		run.Stored += part.Stored
		run.Waiting += part.Waiting
		if part.End.After(run.End) {
			run.End = part.End
		}
		for _, failure := range part.Failures {
			listed := slices.ContainsFunc(run.Failures, func(have *component.Failure) bool { return *have == *failure })
			if !listed && stands(failure, &part, run.Retried > 0) {
				run.Failures = append(run.Failures, failure)
			}
		}
	}
	for i, run := range runs {
		runs[i].State = decide(&run)
		slices.SortStableFunc(run.Spans, func(a, b Span) int { return cmp.Or(a.Start.Compare(b.Start), b.End.Compare(a.End)) })
	}
	return runs
}
