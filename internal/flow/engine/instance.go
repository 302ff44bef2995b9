package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"k8s.io/client-go/rest"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/value"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

const (
	// maxMetadata limits the size in bytes of one node's status.metadata.
	maxMetadata = 256 << 10
	maxSummary  = 200
	// recoveryPeriod is how long background work must run without failing before its last error is cleared.
	recoveryPeriod = 10 * time.Second
)

// instance is a node that has been set up in this module. It is reused across edits until one of them changes the
// node's settings, or the flow's ServiceAccount or durability. It implements component.Runtime.
type instance struct {
	flow            *flow
	name, component string
	settings        value.Value
	built           *component.Instance
	// program is the latest generation that uses this instance.
	program   atomic.Pointer[program]
	lastError atomic.Pointer[string]
	// stop cancels the background work, and is nil until that has started. The engine's lock guards it.
	stop context.CancelCauseFunc
}

func (i *instance) Emit(ctx context.Context, port int, message value.Value) (value.Value, error) {
	if h, base := hopOf(ctx); h != nil && h.node.instance == i {
		return h.emit(base, port, message)
	}
	p := i.program.Load()
	root, end, err := i.flow.begin(ctx, p, p.nodes[i.name])
	if err != nil {
		return value.Value{}, err
	}
	defer end()
	root.run.trigger = component.Trigger{Node: i.name}
	if i.built.Summarize == nil {
		return root.emit(root.Context, port, message)
	}
	reply, err := root.emit(root.Context, port, message)
	if root.run.sampled || err != nil {
		trigger := i.built.Summarize(ctx, message, reply, err)
		root.run.trigger.Summary = health.ClipTo(p.mask.text(trigger.Summary), maxSummary)
		root.run.trigger.StatusCode = trigger.StatusCode
	}
	return reply, err
}

func (i *instance) Detach(ctx context.Context, work func(context.Context)) {
	h, _ := hopOf(ctx)
	h.run.references.Add(1)
	go func() {
		defer h.run.release()
		defer h.run.recoverPanic(i.name, new(error))
		work(&hop{Context: i.flow.ctx, run: h.run, node: h.node, key: h.key, depth: h.depth, width: h.width})
	}()
}

func (i *instance) Fail(ctx context.Context, err error) {
	h, _ := hopOf(ctx)
	_ = h.run.fail(h.run.failure(&edge{to: h.node}, err))
}

func (i *instance) Charge(bytes int) { i.flow.engine.used.Add(int64(bytes)) }

func (i *instance) Connected(output string) bool {
	return len(i.program.Load().nodes[i.name].outputs[i.built.Find(output, false)]) > 0
}

func (i *instance) Show(ctx context.Context, message value.Value) {
	h, _ := hopOf(ctx)
	i.flow.engine.Host.Show(Shown{Flow: i.flow.name, Node: i.name, Run: h.run.id, Data: h.run.program.mask.value(message)})
}

func (i *instance) Metadata() map[string]string {
	return i.flow.engine.Host.Metadata(i.flow.name, i.name)
}

func (i *instance) UpdateMetadata(ctx context.Context, edit func(map[string]string) error) error {
	mask := i.program.Load().mask
	return i.flow.engine.Host.UpdateMetadata(ctx, i.flow.name, i.name, func(metadata map[string]string) error {
		was := maps.Clone(metadata)
		if err := edit(metadata); err != nil {
			return err
		}
		size := 0
		for key, text := range metadata {
			// Check only the entries that have changed. An entry that was stored before its text became a secret must
			// not block every other update.
			old, had := was[key]
			size += len(key) + len(text)
			if !utf8.ValidString(key) || !utf8.ValidString(text) {
				return value.ErrNotText
			}
			if (!had || old != text) && (mask.text(key) != key || mask.text(text) != text) {
				return errors.New("that would put a secret in the node's status, which others can read; leave it out of the message")
			}
		}
		if size > maxMetadata {
			return fmt.Errorf("the node's state would pass %d KiB; store less", maxMetadata>>10)
		}
		return nil
	})
}

func (i *instance) Cluster() (*rest.Config, string, error) {
	return i.flow.engine.Host.Cluster(i.program.Load().source)
}

func (i *instance) Name() string  { return i.name }
func (i *instance) Flow() string  { return i.flow.name }
func (i *instance) Durable() bool { return i.program.Load().source.Spec.Durable }

func (i *instance) OnCycle() bool {
	return slices.ContainsFunc(i.program.Load().nodes[i.name].outputs, func(edges []*edge) bool {
		return slices.ContainsFunc(edges, func(e *edge) bool { return e.cyclic })
	})
}

// lead runs the node's background work until it returns nil or ctx is cancelled. After an error, it restarts the work
// with exponential backoff.
func (i *instance) lead(ctx context.Context) {
	defer i.setLastError(nil)
	for wait := time.Second; ; wait = min(2*wait, 30*time.Second) {
		forget := time.AfterFunc(recoveryPeriod, func() { i.setLastError(nil) })
		err := i.leadOnce(ctx)
		if !forget.Stop() {
			wait = time.Second
		}
		if err == nil || ctx.Err() != nil {
			return
		}
		i.setLastError(new(health.Clip(i.program.Load().mask.text(err.Error()))))
		if Sleep(ctx, wait) != nil {
			return
		}
	}
}

func (i *instance) leadOnce(ctx context.Context) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = i.program.Load().panicked(i.name, fmt.Sprint(cause))
		}
	}()
	return i.built.Lead(ctx)
}

func (i *instance) setLastError(message *string) {
	previous := i.lastError.Swap(message)
	if previous != message {
		i.flow.engine.Host.Changed(i.flow.name)
	}
}
