// Package engine runs the nodes that one module has in its flows. It knows nothing of where flows
// come from, so it is the same in a cluster and on a laptop.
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
	// keptPrograms is how many generations stay, for steps that come back from another module or from the store.
	keptPrograms = 8
	// sampledRuns is how many runs of a flow are traced in full each second.
	sampledRuns = 20
)

// Host is what an engine needs of its surroundings.
type Host interface {
	Secret(ctx context.Context, name string) (map[string][]byte, error)
	Cluster(flow *v1alpha1.Flow) (config *rest.Config, namespace string, err error)
	Metadata(flow, node string) map[string]string
	UpdateMetadata(ctx context.Context, flow, node string, edit func(map[string]string) error) error
	// Send delivers a step to another module, and Store returns once steps are safe.
	Send(ctx context.Context, step Step) (value.Value, error)
	Store(ctx context.Context, steps []Step) error
	Show(Shown)
	// Changed says that Nodes has something new to tell of a flow.
	Changed(flow string)
}

// Shown is a message that has reached a debug node, masked.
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
	// Finished, if set, gets each run that was sampled or has failed.
	Finished func(trace.Run)

	mu    sync.RWMutex
	flows map[string]*flow
	// term is nil, or has ended, unless this process leads.
	term context.Context
}

type flow struct {
	engine *Engine
	name   string
	ctx    context.Context
	cancel context.CancelCauseFunc
	// history has the programs, the one that runs first. seen is the latest generation, sound or not.
	history      atomic.Pointer[[]*program]
	seen         atomic.Int64
	active       atomic.Int64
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

// Apply runs source, which it keeps, in place of what ran under its name. If it has problems, nothing changes.
// Calls for one flow must not overlap.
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
	older := slices.DeleteFunc(slices.Clone(f.programs()), func(p *program) bool { return p.source.Generation == source.Generation })
	f.history.Store(new(append([]*program{compiled}, older[:min(len(older), keptPrograms-1)]...)))
	for old := range previous.instances {
		if old.program.Load() != compiled {
			old.halt(errReplaced)
		}
	}
	e.startLeading(compiled)
	return nil
}

// Vet returns the problems that Apply would find in an edit of a flow that runs. Steps of that edit wait for Apply, unless it has any.
func (e *Engine) Vet(ctx context.Context, source *v1alpha1.Flow) []v1alpha1.FlowProblem {
	f := e.flow(source.Name)
	_, problems := e.compile(source, f, f.current(), e.secrets(ctx))
	f.seen.Store(source.Generation - 1)
	if len(problems) > 0 {
		f.seen.Store(source.Generation)
	}
	return problems
}

// secrets reads each Secret once.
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

func (i *instance) halt(cause error) {
	if i.stop != nil {
		i.stop(cause)
		i.stop = nil
	}
}

// Remove ends a flow, and cancels its runs.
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

// Lead runs the background work of every node, present and future, until term ends.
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

// Capture adds messages to a flow's traces until then.
func (e *Engine) Capture(name string, until time.Time) {
	if f := e.flow(name); f != nil {
		f.captureUntil.Store(max(0, until.Unix()) * int64(time.Second))
	}
}

// NodeState describes a node that runs here.
type NodeState struct {
	*component.Instance
	// Trouble is the last error of its background work, while that keeps failing.
	Trouble string
}

// Nodes returns the Flow that runs under name, if any, and its nodes in this module.
func (e *Engine) Nodes(name string) (*v1alpha1.Flow, map[string]NodeState) {
	p := e.flow(name).current()
	if p == nil {
		return nil, nil
	}
	states := map[string]NodeState{}
	for own := range p.instances {
		state := NodeState{Instance: own.built}
		if trouble := own.trouble.Load(); trouble != nil {
			state.Trouble = *trouble
		}
		states[own.name] = state
	}
	return p.source, states
}

// Signal delivers a message to an input, with no template, and returns the reply.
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
	root, end, err := f.begin(ctx, p, target)
	if err != nil {
		return value.Value{}, err
	}
	defer end()
	return root.run.send(root.Context, &edge{
		hash:  hashText(name + ":" + port),
		to:    target,
		port:  port,
		input: input,
		retry: newRetryPolicy(nil),
	}, place{width: 1}, message)
}

// handler serves with whichever instance a node has when a request comes.
func (e *Engine) handler(flow, name string) http.HandlerFunc {
	return func(response http.ResponseWriter, request *http.Request) {
		// An older one serves while the port of a node that is gone is being closed.
		for _, p := range e.flow(flow).programs() {
			if n := p.nodes[name]; n != nil && n.instance != nil && n.instance.built.HTTP != nil {
				n.instance.built.HTTP.ServeHTTP(response, request)
				return
			}
		}
		http.Error(response, "the flow has been removed", http.StatusServiceUnavailable)
	}
}

// Drain waits until no run is under way.
func (e *Engine) Drain(ctx context.Context) error {
	for e.busy() {
		if err := Sleep(ctx, 2*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

func (e *Engine) busy() bool {
	e.mu.RLock()
	defer e.mu.RUnlock()
	for _, f := range e.flows {
		if f.active.Load() > 0 {
			return true
		}
	}
	return false
}
