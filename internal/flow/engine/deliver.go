package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync/atomic"
	"time"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/trace"
	"dormouse.dev/dormouse/internal/flow/value"
)

const (
	// MaxHops is the most edges that a message may cross in one run.
	MaxHops = 256
	// maxWidth limits how many copies a cycle may make of one message. Copies grow exponentially, so MaxHops alone
	// would stop such a cycle far too late.
	maxWidth = 4096
	// maxBranches limits the goroutines of one run. Forks that join and fork again multiply them even without a cycle.
	maxBranches = 20_000
)

// place is the position of a delivery in its run.
type place struct {
	// key identifies the delivery, and parent identifies the delivery that caused it.
	key, parent uint64
	// depth counts the edges crossed so far. width estimates how many copies of the message cycles have made.
	depth, width int32
}

// emit sends message along the edges of one output of h's node.
func (h *hop) emit(ctx context.Context, port int, message value.Value) (value.Value, error) {
	if h.spent != nil {
		h.spent.release(h.run.flow.engine)
	}
	edges := h.node.outputs[port]
	turn := h.emits.Add(1)
	at := place{key: mix(h.key, uint64(turn)), parent: h.key, depth: h.depth + 1, width: h.width}
	if at.depth > h.node.longestPath {
		at.width = h.widen(edges, turn)
	}
	if h.run.program.source.Spec.Durable {
		var err error
		edges, err = h.run.store(ctx, edges, at, message)
		if err != nil {
			return value.Value{}, err
		}
	}
	switch len(edges) {
	case 0:
		return value.Value{}, nil
	case 1:
		return h.run.send(ctx, edges[0], at, message)
	}
	return h.run.fanOut(ctx, edges, at, message)
}

// widen returns the width of a message that has been round a cycle, after it is emitted along edges. turn counts the
// emits of this hop.
func (h *hop) widen(edges []*edge, turn uint32) int32 {
	ways := int64(0)
	for _, e := range edges {
		if e.cyclic {
			ways++
		}
	}
	// In a stored step, an emit returns without waiting for the nodes downstream, so repeated emits multiply the
	// message too.
	if h.run.buffering {
		ways *= int64(turn)
	}
	return int32(min(int64(h.width)*max(ways, 1), maxWidth+1))
}

// fanOut sends message along several edges concurrently. It returns the first reply as soon as there is one, and the
// other branches continue in the background. If no branch replies, it waits for all of them and returns the first
// error.
func (r *run) fanOut(ctx context.Context, edges []*edge, at place, message value.Value) (value.Value, error) {
	type outcome struct {
		reply value.Value
		err   error
	}
	if count := int32(len(edges)); r.branches.Add(count) > maxBranches {
		r.branches.Add(-count)
		err := fmt.Errorf("the run has more than %d branches under way, as its forks multiply the message; fork less", maxBranches)
		return value.Value{}, r.halt(edges[0], err)
	}
	branches, cancel := context.WithCancelCause(r.flow.ctx)
	// Cancelling ctx cancels the branches only while the caller waits here. After a reply, they outlive it.
	stop := context.AfterFunc(ctx, func() { cancel(context.Cause(ctx)) })
	defer stop()
	outcomes := make(chan outcome, len(edges))
	left := new(atomic.Int32)
	left.Store(int32(len(edges)))
	r.references.Add(1)
	for _, e := range edges {
		go func() {
			reply, err := r.send(branches, e, at, message)
			r.branches.Add(-1)
			if left.Add(-1) == 0 {
				cancel(nil)
				r.release()
			}
			outcomes <- outcome{reply, err}
		}()
	}
	var first error
	for range edges {
		ended := <-outcomes
		if ended.err == nil && !ended.reply.IsNull() {
			return ended.reply, nil
		}
		first = cmp.Or(first, ended.err)
	}
	return value.Value{}, first
}

// send delivers a message over one edge, whichever module its target is in.
func (r *run) send(ctx context.Context, e *edge, at place, message value.Value) (value.Value, error) {
	at.key = mix(at.key, e.hash)
	if e.input == nil {
		return r.sendToModule(ctx, e, at, message)
	}
	return r.deliver(ctx, e, at, message)
}

// admit returns an error if the delivery must not start, because the run has been halted or cancelled, or is over a
// limit.
func (r *run) admit(ctx context.Context, e *edge, at place) error {
	if fatal := r.fatal.Load(); fatal != nil {
		return fatal
	}
	switch {
	case at.depth > MaxHops:
		err := fmt.Errorf("the message has made %d hops, so the flow seems to go round for ever; give the cycle a way out", MaxHops)
		return r.halt(e, err)
	case at.width > maxWidth:
		return r.halt(e, errors.New("a cycle keeps multiplying the message; give the cycle a way out, or only one way round"))
	case ctx.Err() != nil:
		return r.fail(r.failure(e, cancelled(ctx)))
	}
	return nil
}

// halt fails the whole run, so that no branch starts another delivery. Only the first error is recorded.
func (r *run) halt(e *edge, err error) error {
	failure := r.failure(e, component.Coded(component.CodeHopLimit, err))
	if r.fatal.CompareAndSwap(nil, failure) {
		return r.fail(failure)
	}
	return r.fatal.Load()
}

func cancelled(ctx context.Context) error {
	return component.Coded(component.CodeCancelled, fmt.Errorf("the run was cancelled: %w", context.Cause(ctx)))
}

// deliver passes a message over an edge to a node in this module, and retries as the edge's policy allows.
func (r *run) deliver(ctx context.Context, e *edge, at place, message value.Value) (reply value.Value, err error) {
	if err := r.admit(ctx, e, at); err != nil {
		return reply, err
	}
	var start time.Time
	if r.tracing() {
		start = time.Now()
	}
	if e.relayed != nil && start.IsZero() {
		// Fast path: the target only re-emits one field, so build just that field and skip its handler. This saves two
		// allocations on most hops of a long chain. If it fails, the normal path below hits the same error and handles
		// it.
		if relayed, err := e.relayed.Eval(message); err == nil && relayed.CheckLimits() == nil {
			return r.hopAt(ctx, e, at).emit(ctx, e.input.RelayTo, relayed)
		}
	}
	held := &delivery{message: message}
	attempts := 1
	for ; ; attempts++ {
		reply, err = r.attempt(ctx, e, at, held)
		if err == nil || !r.mayRetry(ctx, e, attempts, err) {
			break
		}
	}
	input := held.input
	held.release(r.flow.engine)
	if err == nil && start.IsZero() {
		return reply, nil
	}
	return r.finishDelivery(ctx, e, at, trace.Span{Start: start, Attempts: attempts}, input, reply, err)
}

// mayRetry reports whether to try again after err, and waits for the backoff if so. A Failure comes from a node further
// downstream, whose own edge has already retried it.
func (r *run) mayRetry(ctx context.Context, e *edge, attempts int, err error) bool {
	_, downstream := errors.AsType[*component.Failure](err)
	code, retryable := component.Classify(err)
	var atLeast time.Duration
	if throttled, ok := errors.AsType[*component.Throttled](err); ok {
		atLeast = throttled.Wait
	}
	if downstream || !retryable || !e.retry.again(ctx, attempts, code, atLeast) {
		return false
	}
	r.dropBuffered()
	return true
}

// finishDelivery records a delivery in the trace. If the target node itself failed and its error port has an edge, the
// failure is emitted there instead of being returned.
func (r *run) finishDelivery(
	ctx context.Context,
	e *edge,
	at place,
	span trace.Span,
	input, reply value.Value,
	err error,
) (value.Value, error) {
	span.ID = spanID(at.key)
	span.Parent = spanID(at.parent)
	span.Node = e.to.name
	span.Port = e.port
	span.Edge = e.id
	downstream, passedOn := errors.AsType[*component.Failure](err)
	if err == nil || passedOn {
		if !span.Start.IsZero() {
			r.record(span, input)
		}
		if passedOn {
			return value.Value{}, downstream
		}
		return reply, nil
	}
	if ctx.Err() != nil {
		err = cancelled(ctx)
	}
	failure := r.failure(e, err)
	span.Start = cmp.Or(span.Start, time.Now())
	span.Error = failure.Message
	r.record(span, input)
	const errorPort = 0
	if ctx.Err() != nil || len(e.to.outputs[errorPort]) == 0 {
		return value.Value{}, r.fail(failure)
	}
	r.dropBuffered()
	caught := component.Caught{Context: input.Get("context"), Error: failure.Message, Code: failure.Code, Retryable: failure.Retryable}
	return r.hopAt(ctx, e, at).emit(ctx, errorPort, component.CodecFor[component.Caught]().Encode(caught))
}

func (r *run) hopAt(ctx context.Context, e *edge, at place) *hop {
	return &hop{Context: ctx, run: r, node: e.to, key: at.key, depth: at.depth, width: at.width}
}

// attempt builds the input from the edge's template, and calls the node's handler once.
func (r *run) attempt(ctx context.Context, e *edge, at place, held *delivery) (reply value.Value, err error) {
	defer r.recoverPanic(e.to.name, &err)
	held.input = held.message
	input := held.message
	if e.template != nil {
		input, err = e.template.Eval(held.message)
		if err == nil {
			err = input.CheckLimits()
		}
		if err != nil {
			return reply, component.Coded(component.CodeTemplate, err)
		}
	}
	if err := held.keep(r.flow.engine, input); err != nil {
		return reply, err
	}
	if e.retry.timeout > 0 {
		return r.attemptInTime(ctx, e, at, held)
	}
	return r.handle(ctx, e, at, held)
}

// handle calls the node's handler.
func (r *run) handle(ctx context.Context, e *edge, at place, held *delivery) (value.Value, error) {
	h := r.hopAt(ctx, e, at)
	// A captured run needs the input for its trace.
	if e.input.EmitsLast && !r.captured {
		h.spent = held
	}
	return e.input.Handle(h, held.input)
}

// attemptInTime calls the node's handler under the edge's timeout. Exceeding the timeout is a retryable error.
func (r *run) attemptInTime(ctx context.Context, e *edge, at place, held *delivery) (value.Value, error) {
	late := fmt.Errorf("there was no result within the edge's timeoutMs of %s", e.retry.timeout)
	ctx, cancel := context.WithTimeoutCause(ctx, e.retry.timeout, late)
	defer cancel()
	reply, err := r.handle(ctx, e, at, held)
	if _, downstream := errors.AsType[*component.Failure](err); err != nil && !downstream && errors.Is(context.Cause(ctx), late) {
		err = component.Retryable(component.Coded(component.CodeTimeout, late))
	}
	return reply, err
}

// recoverPanic turns a component's panic into an error. It must be deferred.
func (r *run) recoverPanic(node string, err *error) {
	if cause := recover(); cause != nil {
		*err = r.program.panicked(node, fmt.Sprint(cause))
	}
}

func (p *program) panicked(node, cause string) error {
	cause = p.mask.text(cause)
	slog.Error("a component panicked", "flow", p.source.Name, "node", node, "panic", cause, "stack", string(debug.Stack()))
	return component.Coded(component.CodePanic, errors.New("the component panicked: "+cause))
}
