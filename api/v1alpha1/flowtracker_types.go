package v1alpha1

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// FlowTracker records messages in the traces of flows for a limited time. It is then deleted.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Flow",type=string,JSONPath=`.spec.flow`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Why",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type FlowTracker struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec FlowTrackerSpec `json:"spec"`
	// +optional
	Status FlowTrackerStatus `json:"status,omitzero"`
}

// GetCommonStatus implements Object.
func (f *FlowTracker) GetCommonStatus() *CommonStatus { return &f.Status.CommonStatus }

// FlowTrackerList is a list of FlowTrackers.
//
// +kubebuilder:object:root=true
type FlowTrackerList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []FlowTracker `json:"items"`
}

// FlowTrackerSpec says what to capture.
//
// +kubebuilder:validation:XValidation:rule="has(self.flow) != has(self.project)",message="give either flow or project"
type FlowTrackerSpec struct {
	// flow is the name of one Flow.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Flow string `json:"flow,omitempty"`

	// project selects every Flow of that FlowProject.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Project string `json:"project,omitempty"`

	// duration is how long to capture, from the tracker's creation. Defaults to 1h.
	// +optional
	// +kubebuilder:validation:XValidation:rule="duration(self) <= duration('24h')",message="must be at most 24h"
	Duration Duration `json:"duration,omitempty"`
}

// FlowTrackerStatus says until when a tracker captures.
type FlowTrackerStatus struct {
	CommonStatus `json:",inline"`
}

// Expiry returns when it stops capturing.
func (f *FlowTracker) Expiry() time.Time {
	return f.CreationTimestamp.Add(f.Spec.Duration.Or(time.Hour))
}

// Covers reports whether it captures the messages of flow.
func (f *FlowTracker) Covers(flow *Flow) bool {
	return f.Spec.Flow == flow.Name || f.Spec.Project != "" && f.Spec.Project == flow.Spec.Project
}
