package v1alpha1

import (
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// FlowNode is the state of one node of a Flow, which owns it. Its settings and edges are in the Flow.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Component",type=string,JSONPath=`.spec.component`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Why",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type FlowNode struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec FlowNodeSpec `json:"spec"`
	// +optional
	Status FlowNodeStatus `json:"status,omitzero"`
}

// GetCommonStatus implements Object.
func (f *FlowNode) GetCommonStatus() *CommonStatus { return &f.Status.CommonStatus }

// FlowNodeList is a list of FlowNodes.
//
// +kubebuilder:object:root=true
type FlowNodeList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []FlowNode `json:"items"`
}

// FlowNodeSpec says which node this is.
type FlowNodeSpec struct {
	// flow is the name of the Flow.
	Flow string `json:"flow"`

	// node is its name in the Flow.
	Node string `json:"node"`

	// module is the FlowModule that runs it, and writes its status.
	Module string `json:"module"`

	// component is its component in that module.
	Component string `json:"component"`
}

// FlowNodeStatus is what the node's module reports about it.
type FlowNodeStatus struct {
	CommonStatus `json:",inline"`

	// flowGeneration is the generation of the Flow that this status describes.
	// +optional
	FlowGeneration int64 `json:"flowGeneration,omitempty"`

	// runningGeneration is the generation of the Flow that the module runs.
	// +optional
	RunningGeneration int64 `json:"runningGeneration,omitempty"`

	// problems lists the errors in the node and its edges.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	Problems []FlowProblem `json:"problems,omitempty"`

	// ports lists the node's ports with its current settings.
	// +optional
	// +listType=atomic
	Ports []FlowPort `json:"ports,omitempty"`

	// listenPort is where every replica of the module serves this node's HTTP.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	ListenPort int32 `json:"listenPort,omitempty"`

	// metadata is state that the component shares between replicas, and keeps over restarts.
	// +optional
	Metadata map[string]string `json:"metadata,omitempty"`
}

// FlowPort is an input or an output.
type FlowPort struct {
	// name identifies the port in edges.
	Name string `json:"name"`

	// source is true for an output.
	// +optional
	Source bool `json:"source,omitempty"`

	// schema is the JSON Schema of its messages.
	// +optional
	Schema *apiextensionsv1.JSON `json:"schema,omitempty"`
}
