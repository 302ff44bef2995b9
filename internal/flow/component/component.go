// Package component defines the interface between components and the engine. Package sdk exposes the public part of it.
package component

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/rest"

	"dormouse.dev/dormouse/internal/flow/schema"
	"dormouse.dev/dormouse/internal/flow/value"
)

// These port names have a special meaning.
const (
	// ControlPort is the input that a signal goes to, unless it names another.
	ControlPort = "_control"
	// ErrorPort is an output of every node.
	ErrorPort = "error"
	// ResponsePort is an input that answers a waiting caller. Edges that lead to it bypass the store, even in a durable
	// flow.
	ResponsePort = "response"
)

// Definition describes a component: its name, its settings, and how to set a node up.
type Definition struct {
	name, description string
	settings          func() *schema.Schema
	setUp             func(*Node, value.Value) error
}

// Define creates a component. setUp declares the ports of a node. It must have no other side effects, because it is
// also called to validate a flow.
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

// Name returns the name by which a node in a Flow refers to the component.
func (d Definition) Name() string { return d.name }

// Runtime is what the engine provides to one node.
type Runtime interface {
	// Emit sends a message from an output, given by its index in Instance.Ports, and returns the reply.
	Emit(ctx context.Context, port int, message value.Value) (value.Value, error)
	// Detach runs work in the background, as part of the run that ctx belongs to.
	Detach(ctx context.Context, work func(context.Context))
	// Fail records a failure of detached work, which has no sender to return it to.
	Fail(ctx context.Context, err error)
	// Charge counts bytes that the node keeps between messages against the module's budget. A negative number gives them
	// back.
	Charge(bytes int)
	// Connected reports whether an output has an edge.
	Connected(output string) bool
	// Show prints a message for debugging, with its secrets masked.
	Show(ctx context.Context, message value.Value)
	// Metadata, UpdateMetadata and Cluster implement the methods of Node with the same names.
	Metadata() map[string]string
	UpdateMetadata(ctx context.Context, edit func(map[string]string) error) error
	Cluster() (config *rest.Config, namespace string, err error)
	// Name and Flow return the names of the node and its flow.
	Name() string
	Flow() string
	// Durable returns the Flow's spec.durable.
	Durable() bool
	// OnCycle reports whether a message that the node emits can come back to it.
	OnCycle() bool
}

// Port is an input or an output.
type Port struct {
	Name   string
	Schema *schema.Schema
	// Handle is nil for an output.
	Handle func(context.Context, value.Value) (value.Value, error)
	// Vet, if set, finds mistakes in an edge's configuration that Schema cannot express. It gets null for each part that
	// is known only at run time.
	Vet func(configuration value.Value) error
	// EmitsLast is set if Handle emits at most once, and returns that result. The engine then frees the input as soon as
	// the node emits, and not only when everything downstream has ended.
	EmitsLast bool
	// RelayField is set if Handle only emits that field of its input, from the port whose index is RelayTo.
	RelayField string
	RelayTo    int
}

// Instance is a node that has been set up: the ports and handlers that its component declared for its settings.
type Instance struct {
	Runtime
	Ports []Port
	// Lead runs on the module's leader, and HTTP serves on every replica. Either may be nil.
	Lead func(context.Context) error
	HTTP http.Handler
	// Due, if set, returns when Lead next has something to do, which is now if it always has, or the zero time for
	// never. The module may sleep until then. Without it, Lead keeps the module awake.
	Due func(now time.Time) time.Time
	// Summarize, if set, describes a run that the node has started, given its message and its result.
	Summarize func(ctx context.Context, message, reply value.Value, err error) Trigger
	// Volatile is set if the node keeps messages in memory, where a crash would lose them. A durable flow rejects such
	// a node.
	Volatile bool
	// GroupField names the input field with which a volatile node gathers messages from different runs.
	GroupField string
}

// Trigger says what started a run.
type Trigger struct {
	Node string `json:"node"`
	// Summary is a few words, such as the method and the path of a request.
	Summary string `json:"summary,omitempty"`
	// StatusCode is what an HTTP request was answered with.
	StatusCode int `json:"statusCode,omitempty"`
}

// String returns the trigger on one line.
func (t Trigger) String() string {
	text := strings.TrimSpace(t.Node + " " + t.Summary)
	if t.StatusCode != 0 {
		text += fmt.Sprintf(" (%d)", t.StatusCode)
	}
	return text
}

// Caught is the message that an error port emits.
type Caught struct {
	Context   value.Value `json:"context"`
	Error     string      `json:"error"`
	Code      string      `json:"code"`
	Retryable bool        `json:"retryable"`
}

// Build validates a node's settings and sets the node up. The first port is always the error port.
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

// Describe returns a component's description, the schema of its settings, and the ports that it has with default
// settings.
func Describe(d Definition) (description string, settings *schema.Schema, ports []Port) {
	// Ignore the error. Set-up fails if a setting is required, but components normally declare their ports before that
	// check.
	instance, _ := Build(d, value.Value{}, nil)
	if instance != nil {
		ports = instance.Ports
	}
	return d.description, d.settings(), ports
}

// Find returns the index of an input or an output in Ports, or -1.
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

// InstanceOf returns the node's Instance. The standard components use it for features that the SDK does not expose.
func InstanceOf(node *Node) *Instance { return node.instance }
