package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/value"
)

// awaitTimeout is how long a step waits for this process to load the step's generation of the Flow.
const awaitTimeout = 15 * time.Second

// Step is a message on an edge that is being sent to another module or written to the store. Its JSON is a stored
// format.
type Step struct {
	Flow   string `json:"flow"`
	FlowID string `json:"flowID"`
	// Generation is the Flow's generation when the run started. Zero means the generation that is running now.
	Generation int64  `json:"generation"`
	Module     string `json:"module"`
	Edge       string `json:"edge"`
	Run        RunID  `json:"run"`
	Key        uint64 `json:"key"`
	Parent     uint64 `json:"parent"`
	Depth      int32  `json:"depth"`
	Width      int32  `json:"width"`
	Sampled    bool   `json:"sampled,omitempty"`
	// Data is the message that the source node emitted. The edge's template is applied on arrival, so the secrets that
	// the template refers to are never sent or stored.
	Data value.Value `json:"data"`
}

// Name returns the step's idempotency key.
func (s *Step) Name() string { return stepName(s.Run, s.Key) }

func (r *run) step(e *edge, at place, message value.Value) Step {
	return Step{
		Flow: r.flow.name, FlowID: r.program.id, Generation: r.program.source.Generation, Module: e.to.module, Edge: e.id,
		Run: r.id, Key: at.key, Parent: at.parent, Depth: at.depth, Width: at.width, Sampled: r.sampled, Data: message,
	}
}

// sendToModule delivers a message to a node in another module. It retries only when that module cannot be reached,
// because the other module retries the node itself.
func (r *run) sendToModule(ctx context.Context, e *edge, at place, message value.Value) (value.Value, error) {
	if err := r.admit(ctx, e, at); err != nil {
		return value.Value{}, err
	}
	charged := r.flow.engine.charge(message.Size())
	defer r.flow.engine.refund(charged)
	for attempts := 1; ; attempts++ {
		reply, err := r.flow.engine.Host.Send(ctx, r.step(e, at, message))
		if failure, ok := errors.AsType[*component.Failure](err); ok {
			if failure.Code == component.CodeHopLimit {
				r.fatal.CompareAndSwap(nil, failure)
			}
			return reply, r.fail(failure)
		}
		switch {
		case err == nil:
			return reply, nil
		case ctx.Err() != nil:
			return reply, r.fail(r.failure(e, cancelled(ctx)))
		case !r.mayRetry(ctx, e, attempts, err):
			return reply, r.fail(r.failure(e, err))
		}
	}
}

// store writes a step to the store for each stored edge, and returns the remaining edges for direct delivery. If the
// run is itself executing a stored step, the new steps are buffered instead.
func (r *run) store(ctx context.Context, edges []*edge, at place, message value.Value) (direct []*edge, err error) {
	var steps []Step
	var last *edge
	for _, e := range edges {
		if !e.stored {
			direct = append(direct, e)
			continue
		}
		own := at
		own.key = mix(at.key, e.hash)
		last = e
		if err := r.admit(ctx, e, own); err != nil {
			return nil, err
		}
		if err := r.checkStorable(message); err != nil {
			return nil, r.fail(r.failure(e, component.Coded(component.CodeInvalidMessage, err)))
		}
		steps = append(steps, r.step(e, own, message))
	}
	switch {
	case len(steps) == 0:
	case r.buffering:
		r.mu.Lock()
		r.buffered = append(r.buffered, steps...)
		r.mu.Unlock()
	default:
		charged := r.flow.engine.charge(message.Size())
		defer r.flow.engine.refund(charged)
		if err := r.flow.engine.Host.Store(ctx, steps); err != nil {
			return nil, r.fail(r.failure(last, err))
		}
	}
	return direct, nil
}

// checkStorable rejects a message that could not be read back from the store, or that would make the buffered steps too
// large to encode.
func (r *run) checkStorable(message value.Value) error {
	const envelope = 256
	if r.buffering && r.bufferedSize.Add(int64(message.Size())+envelope) > value.MaxSize {
		return fmt.Errorf("what the step before emits adds up to more than %d MiB; pass on less in context, or split it in two stages",
			value.MaxSize>>20)
	}
	return message.CheckLimits()
}

// dropBuffered discards the steps that a failed attempt has emitted.
func (r *run) dropBuffered() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.buffered = nil
	r.bufferedSize.Store(0)
}

// Receive delivers a step from another module, and returns the reply. Any error other than a *component.Failure means
// that the step was not started.
func (e *Engine) Receive(ctx context.Context, step Step) (value.Value, error) {
	if e.Full() {
		return value.Value{}, e.overBudget()
	}
	reply, _, err := e.resume(ctx, step, false)
	return reply, err
}

// Perform delivers a step from the store, and returns the steps that follow it. Its errors mean the same as those of
// Receive.
func (e *Engine) Perform(ctx context.Context, step Step) ([]Step, error) {
	_, next, err := e.resume(ctx, step, true)
	return next, err
}

func (e *Engine) resume(ctx context.Context, step Step, buffering bool) (value.Value, []Step, error) {
	f, p, err := e.await(ctx, step.Flow, step.Generation)
	if err != nil {
		return value.Value{}, nil, err
	}
	over := p.edges[step.Edge]
	if over == nil || over.input == nil {
		return value.Value{}, nil, &component.Failure{
			Node:    TargetOf(step.Edge),
			Edge:    step.Edge,
			Message: "the flow no longer has this edge in this module; put it back, and retry the run",
		}
	}
	root, end, err := f.begin(ctx, p, over.from)
	if err != nil {
		return value.Value{}, nil, component.Retryable(component.Coded(component.CodeOverloaded, errors.New(err.Error())))
	}
	defer end()
	r := root.run
	r.id = step.Run
	r.sampled = step.Sampled
	r.buffering = buffering
	at := place{key: step.Key, parent: step.Parent, depth: step.Depth, width: step.Width}
	reply, err := r.deliver(root.Context, over, at, step.Data)
	if !buffering || err != nil {
		return reply, nil, err
	}
	// Branches that continue after a reply may still be writing to the buffer.
	r.mu.Lock()
	defer r.mu.Unlock()
	return reply, r.buffered, nil
}

// await waits for the given generation of a flow to be applied, and returns its program. It falls back to the current
// program if that generation was invalid, is no longer kept, or does not arrive in time.
func (e *Engine) await(ctx context.Context, name string, generation int64) (*flow, *program, error) {
	deadline := time.Now().Add(awaitTimeout)
	for {
		f := e.flow(name)
		late := time.Now().After(deadline)
		if programs := f.programs(); len(programs) > 0 {
			if at := slices.IndexFunc(programs, func(p *program) bool { return p.source.Generation == generation }); at >= 0 {
				return f, programs[at], nil
			}
			if f.seen.Load() >= generation || late {
				return f, programs[0], nil
			}
		}
		if late {
			return nil, nil, component.Coded(component.CodeUnavailable,
				fmt.Errorf("the module %s does not run the flow %s; kubectl get flow %[2]s says why", e.Module, name))
		}
		if err := Sleep(ctx, 10*time.Millisecond); err != nil {
			return nil, nil, err
		}
	}
}

// TargetOf returns the name of the target node, given the ID of an edge.
func TargetOf(edge string) string {
	_, to, _ := strings.Cut(edge, " -> ")
	node, _, _ := strings.Cut(to, ":")
	return node
}
