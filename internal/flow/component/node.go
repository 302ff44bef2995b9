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

// Input declares an input. Calls of handle run concurrently, and what it returns goes back to the sender.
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

// Relay declares an input of type T that only emits one of its fields. The engine can then build that field alone.
func Relay[T Message](n *Node, name, field string, out *Out[value.Value]) {
	takes := CodecFor[T]().Schema()
	n.add(Port{
		Name:       name,
		Schema:     takes,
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

// Out is an output.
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

// Emit sends message along each edge of the output, and returns the first reply, or null once all have ended with none.
// With the context of a handler it continues that run, and with any other it starts one.
func (o *Out[T]) Emit(ctx context.Context, message T) (value.Value, error) {
	return o.runtime.Emit(ctx, o.port, o.codec.Encode(message))
}

// Lead runs work on the module's leader only. Its context ends with the lease or the node. After an error it is run again.
func (n *Node) Lead(work func(context.Context) error) { n.instance.Lead = work }

// ServeHTTP serves handler on every replica, at the node's own Service.
func (n *Node) ServeHTTP(handler http.Handler) { n.instance.HTTP = handler }

// Metadata returns the node's status.metadata as this replica last saw it. It must not be changed.
func (n *Node) Metadata() map[string]string { return n.instance.Metadata() }

// UpdateMetadata changes the state that all replicas share. edit is called again if another change came first.
func (n *Node) UpdateMetadata(ctx context.Context, edit func(map[string]string) error) error {
	return n.instance.UpdateMetadata(ctx, edit)
}

// Cluster returns access to Kubernetes as the flow's service account, and the flow's namespace. Call it from a handler, not during set-up.
func (n *Node) Cluster() (config *rest.Config, namespace string, err error) {
	return n.instance.Cluster()
}
