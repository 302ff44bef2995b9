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
	// maxRuns is how many runs of one flow a process has under way.
	maxRuns = 10_000
	// What one part of a trace holds.
	maxSpans, maxFailures, maxPayload, maxPayloads = 256, 32, 8 << 10, 128 << 10
)

// RunID identifies a run. It is a trace id, too.
type RunID [16]byte

// NamedRun returns the id of the run that has that name. It takes the flow's UID, as flows of one name may call the same service.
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

// run is the part of a run that this process does at one go.
type run struct {
	id      RunID
	flow    *flow
	program *program
	start   time.Time
	// sampled runs have a span for each delivery, and the others only for those that fail.
	sampled, captured bool
	// holding is set for a stored step. What it emits is held, to be stored together with the fact that it has ended.
	holding  bool
	heldSize atomic.Int64
	// users counts its caller, and what goes on in the background.
	users atomic.Int32
	// branches counts those of its forks that have not ended.
	branches atomic.Int32
	full     atomic.Bool
	// fatal ends every branch.
	fatal atomic.Pointer[component.Failure]

	mu       sync.Mutex
	held     []Step
	spans    []trace.Span
	failures []*component.Failure
	payloads int
}

// errReplaced ends the background work of a node that an edit has changed. The runs that it began go on.
var errReplaced = errors.New("the node was changed")

// begin starts a run, and returns the hop that stands for its caller, who must call end.
func (f *flow) begin(ctx context.Context, p *program, at *node) (root *hop, end func(), err error) {
	if f.active.Add(1) > maxRuns {
		f.active.Add(-1)
		return nil, nil, &component.Failure{
			Node: at.name, Code: component.CodeOverloaded, Retryable: true,
			Message: fmt.Sprintf("the flow has %d runs under way; send fewer, or add replicas", maxRuns),
		}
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
	r.users.Store(1)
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

func (r *run) release() {
	if r.users.Add(-1) > 0 {
		return
	}
	if finished := r.flow.engine.Finished; finished != nil && len(r.spans)+len(r.failures) > 0 {
		finished(trace.Run{ID: r.id.String(), Flow: r.flow.name, Start: r.start, End: time.Now(), Spans: r.spans, Failures: r.failures})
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

// fail records a failure that nothing has caught.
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

// tracing reports whether the trace has room for a delivery that goes well.
func (r *run) tracing() bool { return r.sampled && !r.full.Load() }

func (r *run) record(span trace.Span, payload value.Value) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.spans) >= 2*maxSpans {
		return
	}
	span.End = time.Now()
	if r.captured && r.payloads < maxPayloads {
		text := r.program.mask.value(payload).String()
		// Parsing it anew lets go of the large message that it may be a part of.
		span.Payload = value.OfString(health.ClipTo(text, maxPayload))
		if len(text) <= maxPayload {
			span.Payload, _ = value.Parse([]byte(text))
		}
		r.payloads += min(len(text), maxPayload)
	}
	r.spans = append(r.spans, span)
	r.full.Store(len(r.spans) >= maxSpans)
}

// hop is the context of one attempt at one delivery.
type hop struct {
	context.Context
	run  *run
	node *node
	// key depends only on the way from the start of the run to here.
	key   uint64
	emits atomic.Uint32
	// width estimates how many messages a cycle has made of one.
	depth, width int32
}

// RunID implements component.Step.
func (h *hop) RunID() string { return h.run.id.String() }

// IdempotencyKey implements component.Step.
func (h *hop) IdempotencyKey() string { return stepName(h.run.id, h.key) }

func stepName(run RunID, key uint64) string { return fmt.Sprintf("%s-%016x", run, key) }

// hashText and mix make the keys of stored steps, so neither may ever change.
func hashText(text string) uint64 {
	sum := sha256.Sum256([]byte(text))
	return binary.BigEndian.Uint64(sum[:])
}

func mix(key, with uint64) uint64 {
	key = (key ^ with ^ key>>30) * 0xbf58476d1ce4e5b9
	key = (key ^ key>>27) * 0x94d049bb133111eb
	return key ^ key>>31
}
