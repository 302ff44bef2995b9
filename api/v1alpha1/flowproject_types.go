package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// FlowProject groups the Flows that name it, and summarizes their health. Deleting it deletes none of them.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:categories=dormouse
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Why",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type FlowProject struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +optional
	Spec FlowProjectSpec `json:"spec,omitzero"`
	// +optional
	Status FlowProjectStatus `json:"status,omitzero"`
}

// GetCommonStatus implements Object.
func (f *FlowProject) GetCommonStatus() *CommonStatus { return &f.Status.CommonStatus }

// FlowProjectList is a list of FlowProjects.
//
// +kubebuilder:object:root=true
type FlowProjectList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []FlowProject `json:"items"`
}

// FlowProjectSpec describes a project.
type FlowProjectSpec struct {
	// description says what the project is for, in Markdown.
	// +optional
	// +kubebuilder:validation:MaxLength=65536
	Description string `json:"description,omitempty"`
}

// FlowProjectStatus counts a project's flows. It is Ready when all of them are.
type FlowProjectStatus struct {
	CommonStatus `json:",inline"`

	// flows is the number of Flows that name this project.
	// +optional
	Flows int32 `json:"flows"`

	// readyFlows is how many of them are Ready.
	// +optional
	ReadyFlows int32 `json:"readyFlows"`
}
