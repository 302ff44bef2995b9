// Package component is what a component and the engine know of each other. The package sdk publishes it.
package component

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"k8s.io/client-go/rest"

	"dormouse.dev/dormouse/internal/flow/schema"
	"dormouse.dev/dormouse/internal/flow/value"
)

// Ports with a meaning of their own.
const (
	// ControlPort is the input that a signal goes to, unless it names another.
	ControlPort = "_control"
	// ErrorPort is an output of every node.
	ErrorPort = "error"
	// ResponsePort is an input that answers a waiting caller, so the way to it is never stored.
	ResponsePort = "response"
)

// Definition is a component.
type Definition struct {
	name, description string
	settings          func() *schema.Schema
	setUp             func(*Node, value.Value) error
}

// Define makes a component. setUp declares the ports of a node, and must do nothing else, as it also serves to check a flow.
func Define[Settings Message](name, description string, setUp func(*Node, Settings) error) Definition {
	return Definition{
		name: name, description: description,
		settings: func() *schema.Schema { return CodecFor[Settings]().Schema() },
		setUp: func(node *Node, given value.Value) error {
			settings, err := CodecFor[Settings]().Decode(given)
			if err != nil {
				return err
			}
			return setUp(node, settings)
		},
	}
}

// Name is what a node calls it.
func (d Definition) Name() string { return d.name }

// Runtime is the engine, as one node sees it.
type Runtime interface {
	// Emit sends a message from the port at that place in Instance.Ports.
	Emit(ctx context.Context, port int, message value.Value) (value.Value, error)
	// Detach lets work go on in the background, as part of the run of ctx.
	Detach(ctx context.Context, work func(context.Context))
	Show(ctx context.Context, message value.Value)
	Metadata() map[string]string
	UpdateMetadata(ctx context.Context, edit func(map[string]string) error) error
	Cluster() (config *rest.Config, namespace string, err error)
	// Name and Flow return the names of the node and its flow.
	Name() string
	Flow() string
	Durable() bool
	// OnCycle reports whether what the node emits can come back to it.
	OnCycle() bool
}

// Port is an input or an output.
type Port struct {
	Name   string
	Schema *schema.Schema
	// Handle is nil for an output.
	Handle func(context.Context, value.Value) (value.Value, error)
	// RelayField is set if Handle does nothing but emit that field from the port RelayTo.
	RelayField string
	RelayTo    int
}

// Instance is what a component made of a node's settings.
type Instance struct {
	Runtime
	Ports []Port
	// Lead runs on the module's leader, and HTTP serves on every replica. Either may be nil.
	Lead func(context.Context) error
	HTTP http.Handler
	// Volatile is set if it holds messages in memory, where a crash would lose them.
	Volatile bool
}

// Caught is what leaves by an error port.
type Caught struct {
	Context   value.Value `json:"context"`
	Error     string      `json:"error"`
	Code      string      `json:"code"`
	Retryable bool        `json:"retryable"`
}

// Build sets a node up. The first port is the error port.
func Build(d Definition, settings value.Value, runtime Runtime) (instance *Instance, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the component %s panicked: %v", d.name, cause)
		}
	}()
	node := &Node{&Instance{Runtime: runtime}}
	Output[Caught](node, ErrorPort)
	if err := d.settings().Admit(settings); err != nil {
		return node.instance, err
	}
	return node.instance, d.setUp(node, settings)
}

// Describe returns a component's settings, and the ports that it has with none given.
func Describe(d Definition) (description string, settings *schema.Schema, ports []Port) {
	// Settings that are required make the set-up fail, but as a rule only once it has declared its ports.
	instance, _ := Build(d, value.Value{}, nil)
	if instance != nil {
		ports = instance.Ports
	}
	return d.description, d.settings(), ports
}

// Find returns the place of a port, or -1.
func (i *Instance) Find(name string, input bool) int {
	return slices.IndexFunc(i.Ports, func(port Port) bool { return port.Name == name && (port.Handle != nil) == input })
}

// Names returns the names of the inputs, or of the outputs, sorted.
func (i *Instance) Names(input bool) (names []string) {
	for _, port := range i.Ports {
		if (port.Handle != nil) == input {
			names = append(names, port.Name)
		}
	}
	slices.Sort(names)
	return names
}

// InstanceOf gives the standard components what the SDK does not publish.
func InstanceOf(node *Node) *Instance { return node.instance }
