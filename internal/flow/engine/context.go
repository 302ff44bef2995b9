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

// hopOf returns the hop that ctx comes from, if any, and a context like ctx to build the next one on.
func hopOf(ctx context.Context) (*hop, context.Context) {
	if h, ok := ctx.(*hop); ok {
		return h, h.Context
	}
	h, _ := ctx.Value(component.StepKey{}).(*hop)
	return h, ctx
}
