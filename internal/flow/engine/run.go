package engine

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/trace"
	"dormouse.dev/dormouse/internal/flow/value"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

const (
	// maxRuns is how many runs of one flow a process may have in progress.
	maxRuns = 10_000

	// These limit the part of a trace that one process records. Spans of failures may use another maxSpans.
	maxSpans    = 256
	maxFailures = 32
	// maxPayload is the size in bytes of one captured payload, and maxPayloads the size of all of them.
	maxPayload  = 8 << 10
	maxPayloads = 128 << 10
)

// RunID identifies a run. It is also the run's OpenTelemetry trace ID.
type RunID [16]byte

// NamedRun derives a run's ID from its name. It includes the Flow's UID because idempotency keys contain the run ID,
// and two Flows with the same name may call the same external service.
func NamedRun(flowUID, name string) RunID {
	sum := sha256.Sum256([]byte(flowUID + "/" + name))
	return RunID(sum[:16])
}

func (id RunID) String() string { return hex.EncodeToString(id[:]) }

// MarshalText implements encoding.TextMarshaler.
func (id RunID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (id *RunID) UnmarshalText(text []byte) error {
	raw, err := hex.DecodeString(string(text))
	if err != nil || len(raw) != len(id) {
		return fmt.Errorf("%.40q is not the id of a run, which has 32 hexadecimal digits", text)
	}
	*id = RunID(raw)
	return nil
}

// run is the part of a run that this process executes without a break. It starts at a trigger, or at a step from
// another module or from the store.
type run struct {
	id      RunID
	flow    *flow
	program *program
	start   time.Time
	// trigger is empty unless the run began in this part.
	trigger component.Trigger
	// A sampled run records a span for every delivery. Other runs record only the deliveries that fail.
	sampled bool
	// A captured run includes payloads in its spans.
	captured bool
	// buffering is set when the run executes a stored step. The steps that it emits are buffered, so that the store can
	// record them in the same write that marks this step as done.
	buffering    bool
	bufferedSize atomic.Int64
	// references counts the caller and any work that continues in the background. The run ends at zero.
	references atomic.Int32
	// branches counts the concurrent branches that have not ended.
	branches atomic.Int32
	// full is set once the trace has maxSpans spans.
	full atomic.Bool
	// fatal is set by halt, and fails every later delivery.
	fatal atomic.Pointer[component.Failure]

	// mu guards the fields below it.
	mu       sync.Mutex
	buffered []Step
	spans    []trace.Span
	failures []*component.Failure
	payloads int
}

// errReplaced is the cause with which a node's background work is cancelled when an edit changes the node. The runs
// that this work has started are not cancelled.
var errReplaced = errors.New("the node was changed")

// begin starts a run at a node, and returns the root hop from which to emit. The caller must call end.
func (f *flow) begin(ctx context.Context, p *program, at *node) (root *hop, end func(), err error) {
	if f.active.Add(1) > maxRuns {
		f.active.Add(-1)
		return nil, nil, &component.Failure{
			Node: at.name, Code: component.CodeOverloaded, Retryable: true,
			Message: fmt.Sprintf("the flow has %d runs under way; send fewer, or add replicas", maxRuns),
		}
	}
	// Reading first keeps runs on different processors from contending for the flag.
	if !f.engine.begun.Load() {
		f.engine.begun.Store(true)
	}
	r := &run{flow: f, program: p, start: time.Now()}
	if name := component.RunName(ctx); name != "" {
		r.id = NamedRun(string(p.source.UID), name)
		r.sampled = true
		r.captured = component.RunCaptured(ctx)
	} else {
		binary.LittleEndian.PutUint64(r.id[:8], rand.Uint64())
		binary.LittleEndian.PutUint64(r.id[8:], rand.Uint64())
		r.sampled = f.sampler.AllowN(r.start, 1)
	}
	r.captured = r.captured || r.start.UnixNano() < f.captureUntil.Load()
	r.references.Store(1)
	own, cancel := context.WithCancelCause(f.ctx)
	stop := context.AfterFunc(ctx, func() {
		if cause := context.Cause(ctx); !errors.Is(cause, errReplaced) {
			cancel(cause)
		}
	})
	return &hop{Context: own, run: r, node: at, width: 1}, func() {
		stop()
		cancel(nil)
		r.release()
	}, nil
}

// release drops one reference to the run. Dropping the last one ends the run and reports its trace.
func (r *run) release() {
	if r.references.Add(-1) > 0 {
		return
	}
	// The first part of a durable run may have done nothing but store its steps, yet only it knows the trigger.
	beginsDurableRun := r.sampled && r.trigger.Node != "" && r.program.source.Spec.Durable
	if finished := r.flow.engine.Finished; finished != nil && (len(r.spans)+len(r.failures) > 0 || beginsDurableRun) {
		finished(trace.Run{
			ID:           r.id.String(),
			Flow:         r.flow.name,
			Generation:   r.program.source.Generation,
			Trigger:      r.trigger,
			Start:        r.start,
			End:          time.Now(),
			Spans:        r.spans,
			Failures:     r.failures,
			OfStoredStep: r.buffering,
		})
	}
	r.flow.active.Add(-1)
}

func (r *run) failure(e *edge, err error) *component.Failure {
	code, retryable := component.Classify(err)
	return &component.Failure{
		Node:      e.to.name,
		Edge:      e.id,
		Code:      code,
		Retryable: retryable,
		Message:   health.Clip(r.program.mask.text(err.Error())),
	}
}

// fail records a failure that no error port has handled, and returns it.
func (r *run) fail(failure *component.Failure) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.failures) < maxFailures {
		r.failures = append(r.failures, failure)
	}
	return failure
}

func spanID(key uint64) string {
	if key == 0 {
		return ""
	}
	return fmt.Sprintf("%016x", key)
}

// tracing reports whether successful deliveries should be recorded: the run is sampled, and its trace is not full.
func (r *run) tracing() bool { return r.sampled && !r.full.Load() }

func (r *run) record(span trace.Span, payload value.Value) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.spans) >= 2*maxSpans {
		return
	}
	span.End = time.Now()
	if r.captured && r.payloads < maxPayloads {
		span.Captured = true
		text := r.program.mask.value(payload).String()
		// Copy the payload through its text. It may share memory with a much larger message, which the trace must not
		// keep alive.
		span.Payload = value.OfString(health.ClipTo(text, maxPayload))
		if len(text) <= maxPayload {
			span.Payload, _ = value.Parse([]byte(text))
		}
		r.payloads += min(len(text), maxPayload)
	}
	r.spans = append(r.spans, span)
	r.full.Store(len(r.spans) >= maxSpans)
}

// hop is the context.Context that a handler receives. It represents one attempt at one delivery.
type hop struct {
	context.Context
	run  *run
	node *node
	// key depends only on the path from the start of the run to this node, so it is the same for every attempt.
	key   uint64
	emits atomic.Uint32
	// depth and width are described on place.
	depth, width int32
	// spent, if set, is the delivery to release when the node emits, because it then has no more use for its input.
	spent *delivery
}

// RunID implements component.Step.
func (h *hop) RunID() string { return h.run.id.String() }

// IdempotencyKey implements component.Step.
func (h *hop) IdempotencyKey() string { return stepName(h.run.id, h.key) }

func stepName(run RunID, key uint64) string { return fmt.Sprintf("%s-%016x", run, key) }

// hashText and mix compute the keys of stored steps. The keys are a stored format, so neither function may ever change.
func hashText(text string) uint64 {
	sum := sha256.Sum256([]byte(text))
	return binary.BigEndian.Uint64(sum[:])
}

func mix(key, with uint64) uint64 {
	key = (key ^ with ^ key>>30) * 0xbf58476d1ce4e5b9
	key = (key ^ key>>27) * 0x94d049bb133111eb
	return key ^ key>>31
}
