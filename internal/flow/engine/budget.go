package engine

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/value"
)

const (
	defaultBudget = 256 << 20
	// smallMessage is the size below which a message is not counted. maxRuns bounds what those add up to, and most
	// deliveries then need not touch a counter that all runs share.
	smallMessage = 4 << 10
)

func (e *Engine) budget() int64 { return cmp.Or(e.Budget, defaultBudget) }

// Full reports whether the messages in progress have used up the budget, so that no new run should be taken on.
func (e *Engine) Full() bool { return e.used.Load() >= e.budget() }

// charge counts a message against the budget, and returns the amount to give to refund.
func (e *Engine) charge(size int) (charged int64) {
	if size < smallMessage {
		return 0
	}
	e.used.Add(int64(size))
	return int64(size)
}

func (e *Engine) refund(charged int64) {
	if charged > 0 {
		e.used.Add(-charged)
	}
}

// overBudget is the error with which work is refused.
func (e *Engine) overBudget() error {
	return component.Retryable(component.Coded(component.CodeOverloaded, fmt.Errorf(
		"the messages in progress have used up the module's budget of %d MiB; try again, or raise its memory limit or its replicas",
		e.budget()>>20)))
}

// overdrawn reports whether even the runs in progress must stop growing. They may use twice the budget, so that a run
// that was taken on can normally end. A small budget still leaves room for a few of the largest messages.
func (e *Engine) overdrawn() bool { return e.used.Load() > max(2*e.budget(), 4*value.MaxSize) }

// delivery holds a message while its node may still need it: for another attempt, the error port or the trace.
type delivery struct {
	// message is what the source emitted, and input what the edge built from it.
	message, input value.Value
	charged        int64
}

// keep records the input of an attempt, and counts the delivery against the budget.
func (d *delivery) keep(e *Engine, input value.Value) error {
	e.refund(d.charged)
	d.input = input
	// The input usually shares most of its content with the message.
	d.charged = e.charge(max(d.message.Size(), input.Size()))
	if d.charged > 0 && e.overdrawn() {
		return e.overBudget()
	}
	return nil
}

// release lets go of the message. Each delivery waits for those after it, so a long chain would otherwise keep a
// message for each hop.
func (d *delivery) release(e *Engine) {
	e.refund(d.charged)
	*d = delivery{}
}

// serveWithinBudget passes a request to handler, or answers 503 if the budget is used up.
func (e *Engine) serveWithinBudget(handler http.Handler, response http.ResponseWriter, request *http.Request) {
	if e.Full() {
		response.Header().Set("Retry-After", "1")
		http.Error(response, e.overBudget().Error(), http.StatusServiceUnavailable)
		return
	}
	if request.ContentLength < 0 || request.ContentLength >= smallMessage {
		body := &countedBody{ReadCloser: request.Body, engine: e}
		defer body.settle()
		// net/http looks at the type of the original request's body when it ends the exchange, so only a copy is changed.
		request = new(*request)
		request.Body = body
	}
	handler.ServeHTTP(response, request)
}

// countedBody counts a request's body against the budget until it has all arrived, when its run takes over. It counts
// the bytes that come, and not those that were announced, so that idle callers cannot use the budget up.
type countedBody struct {
	io.ReadCloser
	engine  *Engine
	charged atomic.Int64
}

func (b *countedBody) Read(into []byte) (int, error) {
	// A body does not count against itself, so that even one that is larger than the budget can have its turn.
	if b.engine.used.Load()-b.charged.Load() >= b.engine.budget() {
		b.settle()
		return 0, b.engine.overBudget()
	}
	count, err := b.ReadCloser.Read(into)
	b.charged.Add(int64(count))
	b.engine.used.Add(int64(count))
	if err != nil {
		b.settle()
	}
	return count, err
}

func (b *countedBody) settle() { b.engine.refund(b.charged.Swap(0)) }
