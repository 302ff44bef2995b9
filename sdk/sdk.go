// Package sdk is for writing flow modules. A module is a program that defines components and calls [Main].
//
// The schemas of settings and ports come from Go types. A type may hold strings, booleans, signed integers,
// floats, slices, maps with string keys, structs, pointers, types that marshal as text, and [Value] for
// anything. Besides json, a field may have the tags description, required:"true", default (as JSON, or
// plain for a string), enum (with commas), minimum and maximum.
package sdk

import (
	"context"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/value"
)

// Value is any JSON value. It never changes, and the zero Value is null.
type Value = value.Value

// Message is any type that the package's comment allows.
type Message = component.Message

// Component is what [Define] makes, and [Main] takes.
type Component = component.Definition

// Node is one use of a component in a flow. Its methods are:
//
//	Lead(work)                 runs work on the module's leader only, as for a poller
//	ServeHTTP(handler)         serves on every replica, at the node's own Service
//	Metadata(), UpdateMetadata state that replicas share, in the FlowNode's status
//	Cluster()                  Kubernetes, as the flow's service account
type Node = component.Node

// Out is an output. Its method Emit(ctx, message) waits for all that follows, and returns the reply or null.
// With the context of a handler it continues that run, and with any other it starts one.
type Out[T Message] = component.Out[T]

// Define makes a component. setUp is called for each node, and again when its settings change. It declares
// the node's ports, and must do nothing else: it also serves to check a flow, and to describe the component.
// An error that it returns is shown in the Flow's status.
func Define[Settings Message](name, description string, setUp func(*Node, Settings) error) Component {
	return component.Define(name, description, setUp)
}

// Input declares an input. Calls of handle run concurrently. What it returns goes back to the sender, so
// as a rule it ends by returning what Emit returns. An error or a panic fails that message alone.
func Input[T Message](node *Node, name string, handle func(context.Context, T) (Value, error)) {
	component.Input(node, name, handle)
}

// Output declares an output. Every node also has one called error.
func Output[T Message](node *Node, name string) *Out[T] { return component.Output[T](node, name) }

// ValueOf converts message to a Value.
func ValueOf[T Message](message T) Value { return component.CodecFor[T]().Encode(message) }

// Decode converts v to a T.
func Decode[T Message](v Value) (T, error) { return component.CodecFor[T]().Decode(v) }

// Retryable marks err as one that another attempt may not meet. No other error is retried.
func Retryable(err error) error { return component.Retryable(err) }

// Coded gives err a code, for error ports and for an edge's nonRetryableErrorCodes.
func Coded(code string, err error) error { return component.Coded(code, err) }

// RunID returns the id of the run that a handler's context belongs to.
func RunID(ctx context.Context) string { return component.RunID(ctx) }

// IdempotencyKey is the same for every attempt at one step of one run, also after a crash, and differs from every other step's.
func IdempotencyKey(ctx context.Context) string { return component.IdempotencyKey(ctx) }
