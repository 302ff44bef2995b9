// Package sdk is for writing flow modules. A module is a program that defines components and calls [Main].
//
// The schemas of settings and ports are derived from Go types. A type may contain strings, booleans, signed integers,
// floats, slices, maps with string keys, structs, pointers, types that marshal as text, and [Value] for arbitrary JSON.
// Besides json, a field may have the tags description, required:"true", default (as JSON, or plain text for a string),
// enum (separated by commas), minimum and maximum.
package sdk

import (
	"context"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/value"
)

// Value is any JSON value. It is immutable, and the zero Value is null.
type Value = value.Value

// Message is any of the types that the package comment lists.
type Message = component.Message

// Component is a kind of node. Create one with [Define], and pass it to [Main].
type Component = component.Definition

// Node is one use of a component in a flow. Its methods are:
//
//	Lead(work)                 runs work, such as a poller, only on the module's leader
//	ServeHTTP(handler)         serves HTTP on every replica, behind the node's own Service
//	Metadata(), UpdateMetadata read and edit state that replicas share, in the FlowNode's status
//	Cluster()                  returns a client configuration for the flow's ServiceAccount
type Node = component.Node

// Out is an output port. Its method Emit(ctx, message) sends a message downstream. It returns the first reply, or null
// once everything downstream has ended without one. If ctx comes from one of the node's handlers, Emit continues that
// run. Otherwise it starts a new run.
type Out[T Message] = component.Out[T]

// Define creates a component. setUp is called for each node, and again when the node's settings change. It declares the
// node's ports. It must have no other side effects, because it is also called to validate a flow and to describe the
// component. An error that it returns is shown in the Flow's status.
func Define[Settings Message](name, description string, setUp func(*Node, Settings) error) Component {
	return component.Define(name, description, setUp)
}

// Input declares an input port. handle may be called concurrently. Its result is returned to the sender as the reply,
// so a handler usually ends by returning the result of Emit. An error or a panic fails only that message.
func Input[T Message](node *Node, name string, handle func(context.Context, T) (Value, error)) {
	component.Input(node, name, handle)
}

// Output declares an output port. Every node also has an output named error.
func Output[T Message](node *Node, name string) *Out[T] { return component.Output[T](node, name) }

// ValueOf converts message to a Value.
func ValueOf[T Message](message T) Value { return component.CodecFor[T]().Encode(message) }

// Decode converts v to a T.
func Decode[T Message](v Value) (T, error) { return component.CodecFor[T]().Decode(v) }

// Retryable marks err as transient, so that the edge's retry policy applies. No other error is retried.
func Retryable(err error) error { return component.Retryable(err) }

// Coded attaches a code to err. The code appears on error ports, and is matched against an edge's
// nonRetryableErrorCodes.
func Coded(code string, err error) error { return component.Coded(code, err) }

// RunID returns the id of the run that a handler's context belongs to.
func RunID(ctx context.Context) string { return component.RunID(ctx) }

// IdempotencyKey returns a key that is unique to one step of one run. It is the same for every attempt at that step,
// even after a crash.
func IdempotencyKey(ctx context.Context) string { return component.IdempotencyKey(ctx) }
