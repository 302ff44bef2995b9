// Package engine runs the nodes that one module has in its flows. It reaches Kubernetes, other modules and the store
// only through [Host], so the same engine runs in a cluster and on a laptop.
//
// Each generation of a Flow is compiled into a program. A run is everything that follows from one trigger, such as an
// HTTP request, and it stays on the program that it started on. Delivering a message over an edge is normally a plain
// function call on the sender's goroutine, and the reply is its return value. A message becomes a [Step] when it has to
// be sent to another module or written to the store.
package engine

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/client-go/rest"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/trace"
	"dormouse.dev/dormouse/internal/flow/value"
)

const (
	// keptPrograms is how many generations of a Flow stay compiled. A step that arrives from another module or from the
	// store may belong to a run that started before the latest edit.
	keptPrograms = 8
	// sampledRuns is how many runs of a flow are traced in full each second.
	sampledRuns = 20
)

// Host connects an engine to its environment: a module's pod, or a standalone process.
type Host interface {
	// Secret returns the data of a Secret in the flow's namespace.
	Secret(ctx context.Context, name string) (map[string][]byte, error)
	// Cluster returns a client configuration for the flow's ServiceAccount, and the flow's namespace.
	Cluster(flow *v1alpha1.Flow) (config *rest.Config, namespace string, err error)
	// Metadata returns a node's status.metadata, which may be stale. The caller must not modify it.
	Metadata(flow, node string) map[string]string
	// UpdateMetadata applies edit to the latest status.metadata. It may call edit again after a conflict.
	UpdateMetadata(ctx context.Context, flow, node string, edit func(map[string]string) error) error
	// Send delivers a step to another module and returns the reply.
	Send(ctx context.Context, step Step) (value.Value, error)
	// Store writes steps to the store, and returns once the store has acknowledged them.
	Store(ctx context.Context, steps []Step) error
	// Show prints a message that has reached a debug node.
	Show(Shown)
	// Changed tells the host that the result of Engine.Nodes has changed for a flow.
	Changed(flow string)
}

// Shown is a message that has reached a debug node. Its secrets are already masked.
type Shown struct {
	Flow string      `json:"flow"`
	Node string      `json:"node"`
	Run  RunID       `json:"run"`
	Data value.Value `json:"data"`
}

// Engine runs flows. Set its exported fields, and then use it from any goroutine.
type Engine struct {
	Catalog
	Host Host
	// Finished, if set, is called with the trace of each run that was sampled or has failed.
	Finished func(trace.Run)
	// Budget is how many bytes of messages may be in progress before new runs are refused. Zero means the default.
	Budget int64

	// used is the part of Budget that is taken.
	used atomic.Int64
	// begun is set when a run begins, and cleared by WasUsed.
	begun atomic.Bool

	mu    sync.RWMutex
	flows map[string]*flow
	// term is the context of this process's leadership. It is nil or cancelled while the process is not the leader.
	term context.Context
}

// flow is the state of one Flow that lasts across edits.
type flow struct {
	engine *Engine
	name   string
	ctx    context.Context
	cancel context.CancelCauseFunc
	// history lists the compiled generations, newest first. New runs start on the first one.
	history atomic.Pointer[[]*program]
	// seen is the latest generation that was applied or rejected as invalid. A step of a later generation waits.
	seen atomic.Int64
	// active counts the runs in progress.
	active atomic.Int64
	// captureUntil is the time, in Unix nanoseconds, until which traces include payloads.
	captureUntil atomic.Int64
	sampler      *rate.Limiter
}

func (f *flow) programs() []*program {
	if f == nil || f.history.Load() == nil {
		return nil
	}
	return *f.history.Load()
}

func (f *flow) current() *program {
	if programs := f.programs(); len(programs) > 0 {
		return programs[0]
	}
	return nil
}

func (e *Engine) flow(name string) *flow {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return e.flows[name]
}

// Apply compiles source and runs it in place of the previous generation. If source has problems, Apply returns them and
// the previous generation keeps running. The engine retains source, so the caller must not modify it. Calls for the
// same flow must not overlap.
func (e *Engine) Apply(ctx context.Context, source *v1alpha1.Flow) []v1alpha1.FlowProblem {
	if old := e.flow(source.Name).current(); old != nil && old.source.UID != source.UID {
		e.Remove(source.Name)
	}
	f := e.flow(source.Name)
	if f == nil {
		f = e.add(source.Name)
	}
	defer f.seen.Store(source.Generation)
	previous := f.current()
	compiled, problems := e.compile(source, f, previous, e.secrets(ctx))
	if len(problems) > 0 {
		return problems
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	for own := range compiled.instances {
		own.program.Store(compiled)
	}
	// The same generation is applied again when its Secrets are re-read, and then replaces its earlier program.
	sameGeneration := func(p *program) bool { return p.source.Generation == source.Generation }
	older := slices.DeleteFunc(slices.Clone(f.programs()), sameGeneration)
	older = older[:min(len(older), keptPrograms-1)]
	f.history.Store(new(append([]*program{compiled}, older...)))
	for old := range previous.instances {
		if old.program.Load() != compiled {
			old.halt(errReplaced)
		}
	}
	e.startLeading(compiled)
	return nil
}

// Vet is a dry run of Apply for an edit to a flow that is already running. If the edit is valid, steps of its
// generation that arrive from other modules wait until it is applied. If it is invalid, they run on the current
// generation.
func (e *Engine) Vet(ctx context.Context, source *v1alpha1.Flow) []v1alpha1.FlowProblem {
	f := e.flow(source.Name)
	_, problems := e.compile(source, f, f.current(), e.secrets(ctx))
	f.seen.Store(source.Generation - 1)
	if len(problems) > 0 {
		f.seen.Store(source.Generation)
	}
	return problems
}

// secrets returns a function that looks Secrets up, and reads each of them from the host only once.
func (e *Engine) secrets(ctx context.Context) func(string) (map[string][]byte, error) {
	fetched := map[string]map[string][]byte{}
	return func(name string) (_ map[string][]byte, err error) {
		if fetched[name] == nil {
			fetched[name], err = e.Host.Secret(ctx, name)
		}
		return fetched[name], err
	}
}

func (e *Engine) add(name string) *flow {
	f := &flow{engine: e, name: name, sampler: rate.NewLimiter(sampledRuns, sampledRuns)}
	f.ctx, f.cancel = context.WithCancelCause(context.Background())
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.flows == nil {
		e.flows = map[string]*flow{}
	}
	e.flows[name] = f
	return f
}

// instances iterates over the nodes that run in this module. p may be nil.
func (p *program) instances(yield func(*instance) bool) {
	if p == nil {
		return
	}
	for _, n := range p.nodes {
		if n.instance != nil && !yield(n.instance) {
			return
		}
	}
}

// halt stops the node's background work. The caller must hold the engine's lock.
func (i *instance) halt(cause error) {
	if i.stop != nil {
		i.stop(cause)
		i.stop = nil
	}
}

// Remove stops a flow and cancels its runs.
func (e *Engine) Remove(name string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if f := e.flows[name]; f != nil {
		cause := errors.New("the flow was deleted")
		for own := range f.current().instances {
			own.halt(cause)
		}
		f.cancel(cause)
		delete(e.flows, name)
	}
}

// Lead starts the background work of every node, including nodes that are added later. The work stops when term is
// cancelled.
func (e *Engine) Lead(term context.Context) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.term = term
	for _, f := range e.flows {
		for own := range f.current().instances {
			own.halt(errReplaced)
		}
		e.startLeading(f.current())
	}
}

func (e *Engine) startLeading(p *program) {
	for own := range p.instances {
		if e.term != nil && own.built.Lead != nil && own.stop == nil {
			var ctx context.Context
			ctx, own.stop = context.WithCancelCause(e.term)
			go own.lead(ctx)
		}
	}
}

// Capture includes message payloads in the flow's traces until the given time.
func (e *Engine) Capture(name string, until time.Time) {
	if f := e.flow(name); f != nil {
		f.captureUntil.Store(max(0, until.Unix()) * int64(time.Second))
	}
}

// NodeState describes a node that runs in this module.
type NodeState struct {
	*component.Instance
	// Trouble is the last error of the node's background work. It is cleared when that work recovers.
	Trouble string
}

// Nodes returns the running generation of the named Flow and its nodes in this module, or nil if it is not running.
func (e *Engine) Nodes(name string) (*v1alpha1.Flow, map[string]NodeState) {
	p := e.flow(name).current()
	if p == nil {
		return nil, nil
	}
	states := map[string]NodeState{}
	for own := range p.instances {
		state := NodeState{Instance: own.built}
		if lastError := own.lastError.Load(); lastError != nil {
			state.Trouble = *lastError
		}
		states[own.name] = state
	}
	return p.source, states
}

// Signal starts a run by delivering a message directly to a node's input, and returns the reply. No template is
// applied.
func (e *Engine) Signal(ctx context.Context, flow, name, port string, message value.Value) (value.Value, error) {
	f := e.flow(flow)
	p := f.current()
	if p == nil || p.nodes[name] == nil || p.nodes[name].instance == nil {
		return value.Value{}, fmt.Errorf("the flow %s runs no node %s in the module %s", flow, name, e.Module)
	}
	target := p.nodes[name]
	at := target.instance.built.Find(port, true)
	if at < 0 {
		return value.Value{}, target.noSuchPort(port, true)
	}
	input := &target.instance.built.Ports[at]
	if err := input.Schema.Admit(message); err != nil {
		return value.Value{}, fmt.Errorf("the data does not fit %s:%s: %w", name, port, err)
	}
	if e.Full() {
		return value.Value{}, e.overBudget()
	}
	root, end, err := f.begin(ctx, p, target)
	if err != nil {
		return value.Value{}, err
	}
	defer end()
	root.run.trigger = component.Trigger{Node: name, Summary: "signal"}
	// A signal has no edge in the flow, so it gets a temporary one with the default retry policy.
	over := &edge{hash: hashText(name + ":" + port), to: target, port: port, input: input, retry: newRetryPolicy(nil)}
	return root.run.send(root.Context, over, place{width: 1}, message)
}

// handler looks the node up for each request, so that an open port keeps working across edits.
func (e *Engine) handler(flow, name string) http.HandlerFunc {
	return func(response http.ResponseWriter, request *http.Request) {
		// If an edit has removed the node, an older generation serves the requests that arrive before its port closes.
		for _, p := range e.flow(flow).programs() {
			if n := p.nodes[name]; n != nil && n.instance != nil && n.instance.built.HTTP != nil {
				e.serveWithinBudget(n.instance.built.HTTP, response, request)
				return
			}
		}
		http.Error(response, "the flow has been removed", http.StatusServiceUnavailable)
	}
}
