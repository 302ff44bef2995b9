package v1alpha1

import (
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// FlowSignal starts a run of a Flow. It is Ready once the run has succeeded or, in a durable flow, has been stored.
// Deleting it cancels a run that is not durable.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Flow",type=string,JSONPath=`.spec.flow`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Why",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type FlowSignal struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec FlowSignalSpec `json:"spec"`
	// +optional
	Status FlowSignalStatus `json:"status,omitzero"`
}

// GetCommonStatus implements Object.
func (f *FlowSignal) GetCommonStatus() *CommonStatus { return &f.Status.CommonStatus }

// FlowSignalList is a list of FlowSignals.
//
// +kubebuilder:object:root=true
type FlowSignalList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []FlowSignal `json:"items"`
}

// FlowSignalSpec is a message for a node.
type FlowSignalSpec struct {
	// flow is the name of the Flow.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Flow string `json:"flow"`

	// node is its name in the Flow.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Node string `json:"node"`

	// port is an input of the node. Defaults to _control.
	// +optional
	// +kubebuilder:validation:MaxLength=96
	Port string `json:"port,omitempty"`

	// data is the port's message. It is literal.
	// +optional
	Data *apiextensionsv1.JSON `json:"data,omitempty"`

	// nonce fires the signal again when it changes, as does any other change of the spec.
	// +optional
	// +kubebuilder:validation:MaxLength=128
	Nonce string `json:"nonce,omitempty"`

	// ttlAfterFinished deletes the signal this long after it has ended. When unset it stays.
	// +optional
	TTLAfterFinished Duration `json:"ttlAfterFinished,omitempty"`
}

// FlowSignalStatus is the outcome of the latest firing.
type FlowSignalStatus struct {
	CommonStatus `json:",inline"`

	// runID identifies the run to dormouse flow trace.
	// +optional
	RunID string `json:"runID,omitempty"`

	// processedNonce is the nonce of the last firing that ended.
	// +optional
	ProcessedNonce string `json:"processedNonce,omitempty"`

	// finishedAt is when this generation's firing succeeded or failed.
	// +optional
	FinishedAt *metav1.Time `json:"finishedAt,omitempty"`
}

// Finished reports whether the current generation has been fired, and that firing has ended.
func (f *FlowSignal) Finished() bool {
	return f.Status.FinishedAt != nil && f.Status.ObservedGeneration == f.Generation
}
