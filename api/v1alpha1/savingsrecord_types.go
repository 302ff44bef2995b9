package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// SavingsRecord says what sleeping and dozing have released on one day, in UTC. It is in no namespace, so it outlives
// what it describes. Only the controller writes it, and dormouse report reads it.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:printcolumn:name="Until",type=string,JSONPath=`.spec.totals.until`
type SavingsRecord struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec is the record.
	Spec SavingsRecordSpec `json:"spec"`
}

// SavingsRecordList is a list of SavingsRecords.
//
// +kubebuilder:object:root=true
type SavingsRecordList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []SavingsRecord `json:"items"`
}

// SavingsRecordSpec is either a day's totals, or one shard of the timeline from which they were added up.
type SavingsRecordSpec struct {
	// formatVersion is that of data.
	FormatVersion int32 `json:"formatVersion"`

	// day is the date, such as 2026-01-31.
	// +kubebuilder:validation:Format=date
	Day string `json:"day"`

	// totals is set if this is the day's totals.
	// +optional
	Totals *SavingsTotals `json:"totals,omitempty"`

	// data is compressed with gzip. It is CSV for the totals, and JSON for a shard of the timeline.
	Data []byte `json:"data"`
}

// SavingsTotals describes a day's totals.
type SavingsTotals struct {
	// until is how far the day has been counted.
	Until metav1.Time `json:"until"`

	// shards is how many records the day's timeline has.
	// +kubebuilder:validation:Minimum=1
	Shards int32 `json:"shards"`

	// labels are the keys by which the totals can be grouped.
	// +optional
	// +listType=atomic
	Labels []string `json:"labels,omitempty"`

	// prices are those that held on that day.
	Prices Prices `json:"prices"`
}

// Prices say what requests cost. The numbers are decimal, such as 0.031611.
type Prices struct {
	// cpuHour is the price of one CPU for an hour.
	CPUHour string `json:"cpuHour"`

	// memoryGiBHour is the price of one GiB of memory for an hour.
	MemoryGiBHour string `json:"memoryGiBHour"`

	// currency is a code such as USD.
	Currency string `json:"currency"`
}
