package v1alpha1

import (
	"cmp"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Flow is an automation: nodes, and the edges that carry messages between them.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:categories=dormouse
// +kubebuilder:printcolumn:name="Project",type=string,JSONPath=`.spec.project`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Why",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$')",message="metadata.name also names Services, so it must start with a letter, have no dots, and be at most 63 characters"
type Flow struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec FlowSpec `json:"spec"`
	// +optional
	Status FlowStatus `json:"status,omitzero"`
}

// GetCommonStatus implements Object.
func (f *Flow) GetCommonStatus() *CommonStatus { return &f.Status.CommonStatus }

// FlowList is a list of Flows.
//
// +kubebuilder:object:root=true
type FlowList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Flow `json:"items"`
}

// FlowSpec describes a whole flow. An edit takes effect atomically, and runs in progress finish on the old spec.
type FlowSpec struct {
	// project names the FlowProject that this flow belongs to.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	Project string `json:"project,omitempty"`

	// description says what the flow is for.
	// +optional
	// +kubebuilder:validation:MaxLength=4096
	Description string `json:"description,omitempty"`

	// durable stores each step before it runs, so that an accepted run survives a crash.
	// +optional
	Durable bool `json:"durable,omitempty"`

	// serviceAccountName is the ServiceAccount that the flow's nodes act as. Defaults to default.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$`
	ServiceAccountName string `json:"serviceAccountName,omitempty"`

	// secrets names the Secrets that settings and edges may refer to, as [[secret:NAME/KEY]].
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:MaxLength=253
	// +kubebuilder:validation:items:Pattern=`^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$`
	Secrets []string `json:"secrets,omitempty"`

	// nodes are the steps.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=200
	Nodes []Node `json:"nodes,omitempty"`

	// edges join outputs to inputs.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=500
	Edges []Edge `json:"edges,omitempty"`
}

// StandardModule is the module that has Dormouse's own components.
const StandardModule = "standard"

// Node is a component with its settings.
type Node struct {
	// name identifies the node in edges.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Name string `json:"name"`

	// component is one of those that dormouse flow components lists.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Component string `json:"component"`

	// module is the FlowModule that has the component. Defaults to standard.
	// +optional
	// +kubebuilder:validation:MaxLength=40
	// +kubebuilder:validation:Pattern=`^[a-z]([-a-z0-9]*[a-z0-9])?$`
	Module string `json:"module,omitempty"`

	// settings configure the component. They are literal, except for references to Secrets.
	// +optional
	Settings *apiextensionsv1.JSON `json:"settings,omitempty"`

	// expose says how a node that serves HTTP is reached. Such a node always has a Service, called FLOW-NODE.
	// +optional
	Expose *NodeExposure `json:"expose,omitempty"`
}

// ModuleName returns its module, with the default filled in.
func (n *Node) ModuleName() string { return cmp.Or(n.Module, StandardModule) }

// NodeExposure says how a node that serves HTTP is reached.
type NodeExposure struct {
	// port is the port of the Service, which defaults to 80, and the one that dormouse flow run listens on.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	Port int32 `json:"port,omitempty"`

	// ingress adds an Ingress for the Service.
	// +optional
	Ingress *NodeIngress `json:"ingress,omitempty"`
}

// NodeIngress is one host of an Ingress.
type NodeIngress struct {
	// host is the name that callers use.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Host string `json:"host"`

	// className chooses the ingress controller. Defaults to the cluster's default.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	ClassName *string `json:"className,omitempty"`

	// tlsSecretName is the Secret with the host's certificate. When unset there is no TLS.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	TLSSecretName string `json:"tlsSecretName,omitempty"`
}

// Edge carries what one node emits to another.
type Edge struct {
	// from is an output, as NODE:PORT.
	// +kubebuilder:validation:MaxLength=160
	From string `json:"from"`

	// to is an input, as NODE:PORT.
	// +kubebuilder:validation:MaxLength=160
	To string `json:"to"`

	// configuration builds the input. Its strings may contain {{ }} expressions, in which $ is the output.
	// To pass the output on as it is, write "{{$}}".
	// +optional
	Configuration *apiextensionsv1.JSON `json:"configuration,omitempty"`

	// retryPolicy says how errors that the target marks as retryable are retried.
	// +optional
	RetryPolicy *RetryPolicy `json:"retryPolicy,omitempty"`
}

// ID names the edge in messages, and in stored steps.
func (e *Edge) ID() string { return e.From + " -> " + e.To }

// RetryPolicy limits the attempts to deliver one message.
type RetryPolicy struct {
	// maxAttempts includes the first. Defaults to 3.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	MaxAttempts int32 `json:"maxAttempts,omitempty"`

	// initialDelayMs is the wait before the second attempt. Defaults to 1000.
	// +optional
	// +kubebuilder:validation:Minimum=1
	InitialDelayMs int32 `json:"initialDelayMs,omitempty"`

	// backoffCoefficient multiplies the wait after each attempt. Defaults to "2".
	// +optional
	// +kubebuilder:validation:MaxLength=8
	// +kubebuilder:validation:Pattern=`^[1-9][0-9]?([.][0-9]+)?$`
	BackoffCoefficient string `json:"backoffCoefficient,omitempty"`

	// maxDelayMs is the longest wait. Defaults to 30000.
	// +optional
	// +kubebuilder:validation:Minimum=1
	MaxDelayMs int32 `json:"maxDelayMs,omitempty"`

	// nonRetryableErrorCodes are never retried.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=64
	NonRetryableErrorCodes []string `json:"nonRetryableErrorCodes,omitempty"`

	// timeoutMs limits each attempt, including all that it waits for downstream. When unset there is no limit.
	// +optional
	// +kubebuilder:validation:Minimum=1
	TimeoutMs int32 `json:"timeoutMs,omitempty"`
}

// MaxFlowProblems is the most problems that a status lists.
const MaxFlowProblems = 32

// FlowProblem is one error in a flow's spec.
type FlowProblem struct {
	// node is the node that is wrong, or that the wrong edge touches.
	// +optional
	Node string `json:"node,omitempty"`

	// edge is the edge that is wrong, as "FROM -> TO".
	// +optional
	Edge string `json:"edge,omitempty"`

	// message gives the cause and the remedy.
	Message string `json:"message"`
}

// String returns it as one line.
func (p FlowProblem) String() string {
	switch {
	case p.Edge != "":
		return "edge " + p.Edge + ": " + p.Message
	case p.Node != "":
		return "node " + p.Node + ": " + p.Message
	}
	return p.Message
}

// FlowStatus says whether a flow runs, and what is wrong with it.
type FlowStatus struct {
	CommonStatus `json:",inline"`

	// runningGeneration is the generation that handles messages. After an invalid edit, it stays at the previous one.
	// +optional
	RunningGeneration int64 `json:"runningGeneration,omitempty"`

	// problems lists the errors in the spec.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	Problems []FlowProblem `json:"problems,omitempty"`

	// endpoints are the addresses of the nodes that serve HTTP.
	// +optional
	// +listType=map
	// +listMapKey=node
	Endpoints []FlowEndpoint `json:"endpoints,omitempty"`
}

// FlowEndpoint is where a node serves.
type FlowEndpoint struct {
	// node is its name in the flow.
	Node string `json:"node"`

	// url reaches it from inside the cluster.
	URL string `json:"url"`

	// externalURL reaches it through its Ingress.
	// +optional
	ExternalURL string `json:"externalURL,omitempty"`
}
