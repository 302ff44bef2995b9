package component

import (
	"errors"
	"time"
)

// These are the codes of the errors that the engine itself reports.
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

// Retryable marks err as transient, so that the edge's retry policy applies. No other error is retried.
func Retryable(err error) error {
	if err == nil {
		return nil
	}
	code, _ := Classify(err)
	return &classified{err, code, true}
}

// Throttled is an error from a server that has said how long to wait before trying again.
type Throttled struct {
	Err  error
	Wait time.Duration
}

func (t *Throttled) Error() string { return t.Err.Error() }
func (t *Throttled) Unwrap() error { return t.Err }

// Coded attaches a code to err. The code appears on error ports, and is matched against an edge's
// nonRetryableErrorCodes.
func Coded(code string, err error) error {
	if err == nil {
		return nil
	}
	_, retryable := Classify(err)
	return &classified{err, code, retryable}
}

// Classify returns the code and the retryable mark that Coded and Retryable attached to err.
func Classify(err error) (code string, retryable bool) {
	if class, ok := errors.AsType[*classified](err); ok {
		return class.code, class.retryable
	}
	return "", false
}

// Failure reports that a node has finally failed to handle a message. Emit returns it to the nodes upstream, which
// neither retry it nor send it to their error ports.
type Failure struct {
	Node string `json:"node"`
	// Edge is the ID of the edge that delivered the message, if there was one.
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
