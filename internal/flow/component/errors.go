package component

import (
	"context"
	"errors"
)

// The codes of the engine's own errors.
const (
	CodeInvalidMessage = "InvalidMessage"
	CodeTemplate       = "TemplateError"
	CodePanic          = "Panic"
	CodeTimeout        = "Timeout"
	CodeCancelled      = "Cancelled"
	CodeHopLimit       = "HopLimit"
	CodeOverloaded     = "Overloaded"
	CodeUnavailable    = "Unavailable"
)

type classified struct {
	error
	code      string
	retryable bool
}

func (c *classified) Unwrap() error { return c.error }

// Retryable marks err as one that another attempt may not meet. No other error is retried.
func Retryable(err error) error {
	if err == nil {
		return nil
	}
	code, _ := Classify(err)
	return &classified{err, code, true}
}

// Coded gives err a code, for error ports and for an edge's nonRetryableErrorCodes.
func Coded(code string, err error) error {
	if err == nil {
		return nil
	}
	_, retryable := Classify(err)
	return &classified{err, code, retryable}
}

// Classify returns what Coded and Retryable said of err.
func Classify(err error) (code string, retryable bool) {
	if class, ok := errors.AsType[*classified](err); ok {
		return class.code, class.retryable
	}
	return "", false
}

// Failure is the end of a message at some node. Emit returns it, and no node upstream retries or catches it.
type Failure struct {
	Node string `json:"node"`
	// Edge is the one that led there, if any.
	Edge      string `json:"edge,omitempty"`
	Message   string `json:"message"`
	Code      string `json:"code,omitempty"`
	Retryable bool   `json:"retryable,omitempty"`
}

func (f *Failure) Error() string {
	if f.Edge == "" {
		return "node " + f.Node + ": " + f.Message
	}
	return "node " + f.Node + " (edge " + f.Edge + "): " + f.Message
}

// StepKey is the key under which a handler's context holds its Step.
type StepKey struct{}

// Step is one delivery.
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

// IdempotencyKey is the same for every attempt at one step of one run, also after a crash, and differs from every other step's.
func IdempotencyKey(ctx context.Context) string {
	if step, ok := ctx.Value(StepKey{}).(Step); ok {
		return step.IdempotencyKey()
	}
	return ""
}

type runName struct{}

// NameRun derives the id of a run that ctx starts from name. A durable flow takes a second run of the same name for a repeat.
func NameRun(ctx context.Context, name string) context.Context {
	return context.WithValue(ctx, runName{}, name)
}

// RunName returns what NameRun was given.
func RunName(ctx context.Context) string {
	name, _ := ctx.Value(runName{}).(string)
	return name
}

type runCaptured struct{}

// CaptureRun has the trace of a run that ctx starts keep its messages.
func CaptureRun(ctx context.Context) context.Context {
	return context.WithValue(ctx, runCaptured{}, true)
}

// RunCaptured reports whether CaptureRun was called.
func RunCaptured(ctx context.Context) bool { return ctx.Value(runCaptured{}) != nil }
