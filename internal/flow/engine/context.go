package engine

import (
	"context"

	"dormouse.dev/dormouse/internal/flow/component"
)

// Value implements context.Context.
func (h *hop) Value(key any) any {
	if key == (component.StepKey{}) {
		return h
	}
	return h.Context.Value(key)
}

// hopOf returns the hop that ctx derives from, or nil, and the context on which to build the next hop. If ctx is the
// hop itself, that is its parent, so that a long chain of nodes does not build a long chain of contexts.
func hopOf(ctx context.Context) (*hop, context.Context) {
	if h, ok := ctx.(*hop); ok {
		return h, h.Context
	}
	h, _ := ctx.Value(component.StepKey{}).(*hop)
	return h, ctx
}
