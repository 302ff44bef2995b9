package component

import (
	"context"
)

// StepKey is the context key under which a handler's context stores its Step.
type StepKey struct{}

// Step identifies one delivery of a message to a node.
type Step interface {
	RunID() string
	IdempotencyKey() string
}

// RunID returns the id of the run that a handler's context belongs to.
func RunID(ctx context.Context) string {
	if step, ok := ctx.Value(StepKey{}).(Step); ok {
		return step.RunID()
	}
	return ""
}

// IdempotencyKey returns a key that is unique to one step of one run. It is the same for every attempt at that step,
// even after a crash.
func IdempotencyKey(ctx context.Context) string {
	if step, ok := ctx.Value(StepKey{}).(Step); ok {
		return step.IdempotencyKey()
	}
	return ""
}

type runName struct{}

// NameRun returns a context whose runs derive their ID from name. A durable flow treats a second run with the same name
// as a duplicate.
func NameRun(ctx context.Context, name string) context.Context {
	return context.WithValue(ctx, runName{}, name)
}

// RunName returns the name that was given to NameRun, or "".
func RunName(ctx context.Context) string {
	name, _ := ctx.Value(runName{}).(string)
	return name
}

type runCaptured struct{}

// CaptureRun returns a context whose runs include message payloads in their traces. It applies only together with
// NameRun.
func CaptureRun(ctx context.Context) context.Context {
	return context.WithValue(ctx, runCaptured{}, true)
}

// RunCaptured reports whether ctx derives from CaptureRun.
func RunCaptured(ctx context.Context) bool { return ctx.Value(runCaptured{}) != nil }
