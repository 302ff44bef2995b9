package component

import (
	"context"
	"fmt"
	"net/http"

	"k8s.io/client-go/rest"

	"dormouse.dev/dormouse/internal/flow/value"
)

// Node is one use of a component in a flow.
type Node struct{ instance *Instance }

func (n *Node) add(port Port) int {
	if n.instance.Find(port.Name, port.Handle != nil) >= 0 {
		panic(fmt.Sprintf("the port %s is declared twice", port.Name))
	}
	n.instance.Ports = append(n.instance.Ports, port)
	return len(n.instance.Ports) - 1
}

// Input declares an input. handle may be called concurrently, and its result is returned to the sender as the reply.
func Input[T Message](n *Node, name string, handle func(context.Context, T) (value.Value, error)) {
	codec := CodecFor[T]()
	n.add(Port{Name: name, Schema: codec.Schema(), Handle: func(ctx context.Context, message value.Value) (value.Value, error) {
		decoded, err := codec.Decode(message)
		if err != nil {
			return value.Value{}, Coded(CodeInvalidMessage, err)
		}
		return handle(ctx, decoded)
	}})
}

// Forward is like Input, for a handler that emits at most once, and returns that result. See Port.EmitsLast.
func Forward[T Message](n *Node, name string, handle func(context.Context, T) (value.Value, error)) {
	Input(n, name, handle)
	n.instance.Ports[n.instance.Find(name, true)].EmitsLast = true
}

// Relay declares an input of type T that only emits one of its fields from out. The engine can then skip the handler
// and build just that field.
func Relay[T Message](n *Node, name, field string, out *Out[value.Value]) {
	takes := CodecFor[T]().Schema()
	n.add(Port{
		Name:       name,
		Schema:     takes,
		EmitsLast:  true,
		RelayField: field,
		RelayTo:    out.port,
		Handle: func(ctx context.Context, message value.Value) (value.Value, error) {
			if err := takes.AdmitKind(message.Kind()); err != nil {
				return value.Value{}, Coded(CodeInvalidMessage, err)
			}
			return out.Emit(ctx, message.Get(field))
		},
	})
}

// Out is an output port that emits messages of type T.
type Out[T Message] struct {
	runtime Runtime
	port    int
	codec   Codec[T]
}

// Output declares an output.
func Output[T Message](n *Node, name string) *Out[T] {
	codec := CodecFor[T]()
	return &Out[T]{runtime: n.instance.Runtime, codec: codec, port: n.add(Port{Name: name, Schema: codec.Schema()})}
}

// Emit sends message along every edge of the output. It returns the first reply, or null once all branches have ended
// without one. If ctx comes from one of the node's handlers, Emit continues that run. Otherwise it starts a new run.
func (o *Out[T]) Emit(ctx context.Context, message T) (value.Value, error) {
	return o.runtime.Emit(ctx, o.port, o.codec.Encode(message))
}

// Lead registers background work that runs only on the module's leader. Its context is cancelled when the replica loses
// the Lease, or when the node is changed or removed. If work returns an error, it is restarted with backoff. A node
// that has such work keeps its module awake.
func (n *Node) Lead(work func(context.Context) error) { n.instance.Lead = work }

// ServeHTTP registers a handler that every replica serves, behind the node's own Service.
func (n *Node) ServeHTTP(handler http.Handler) { n.instance.HTTP = handler }

// Metadata returns the FlowNode's status.metadata from this replica's cache. The caller must not modify it.
func (n *Node) Metadata() map[string]string { return n.instance.Metadata() }

// UpdateMetadata edits the FlowNode's status.metadata, which all replicas share. edit is called again after a conflict.
func (n *Node) UpdateMetadata(ctx context.Context, edit func(map[string]string) error) error {
	return n.instance.UpdateMetadata(ctx, edit)
}

// Cluster returns a client configuration for the flow's ServiceAccount, and the flow's namespace. Call it from a
// handler, not during set-up.
func (n *Node) Cluster() (config *rest.Config, namespace string, err error) {
	return n.instance.Cluster()
}
