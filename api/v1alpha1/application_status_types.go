package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ApplicationStatus is what the controller has observed of an Application.
type ApplicationStatus struct {
	CommonStatus `json:",inline"`
	PowerStatus  `json:",inline"`

	// workloadType is the kind of workload that runs.
	// +optional
	WorkloadType WorkloadType `json:"workloadType,omitempty"`

	// readyReplicas is the number of pods that are ready.
	// +optional
	ReadyReplicas int32 `json:"readyReplicas,omitempty"`

	// podSelector selects the workload's pods, in the syntax of kubectl's --selector.
	// +optional
	PodSelector string `json:"podSelector,omitempty"`

	// endpoints lists each port of the Service.
	// +optional
	// +listType=atomic
	Endpoints []Endpoint `json:"endpoints,omitempty"`

	// deploymentRef names the Deployment, if there is one.
	// +optional
	DeploymentRef *ChildRef `json:"deploymentRef,omitempty"`

	// serviceRef names the Service, if there is one.
	// +optional
	ServiceRef *ChildRef `json:"serviceRef,omitempty"`

	// persistentVolumeClaimRef names the PVC that is mounted, if there is one.
	// +optional
	PersistentVolumeClaimRef *ChildRef `json:"persistentVolumeClaimRef,omitempty"`

	// retainedClaimRef names a PVC that was removed from the spec and is kept for its data.
	// +optional
	RetainedClaimRef *ChildRef `json:"retainedClaimRef,omitempty"`

	// cronJobRef names the CronJob, if there is one.
	// +optional
	CronJobRef *ChildRef `json:"cronJobRef,omitempty"`

	// jobRef names the Job, while it exists.
	// +optional
	JobRef *ChildRef `json:"jobRef,omitempty"`

	// lastRun is the Job's run, or the CronJob's latest.
	// +optional
	LastRun *Run `json:"lastRun,omitempty"`

	// scaledDown records the replica count to restore, while the workload is scaled to zero.
	// +optional
	ScaledDown *ScaledDown `json:"scaledDown,omitempty"`

	// scaleResets counts how many times in a row something else undid Dormouse's scaling of the referenced workload. At
	// three, Dormouse stops scaling it.
	// +optional
	ScaleResets int32 `json:"scaleResets,omitempty"`

	// scaleResetBy is the field manager that did so last.
	// +optional
	ScaleResetBy string `json:"scaleResetBy,omitempty"`
}

// ChildRef names an object.
type ChildRef struct {
	// name is the object's name.
	Name string `json:"name"`

	// namespace is the object's namespace.
	Namespace string `json:"namespace"`
}

// Endpoint is one port of a Service.
type Endpoint struct {
	// name is the port's name, if it has one.
	// +optional
	Name string `json:"name,omitempty"`

	// address is the host and port at which pods of the cluster reach it.
	Address string `json:"address"`

	// protocol is TCP, UDP or SCTP.
	Protocol corev1.Protocol `json:"protocol"`

	// nodePort is the port on every node, if there is one.
	// +optional
	NodePort int32 `json:"nodePort,omitempty"`

	// externalAddress is the load balancer's host and port, once it has one.
	// +optional
	ExternalAddress string `json:"externalAddress,omitempty"`
}

// RunResult is the result of a run, or Active if it has not ended.
type RunResult string

// The results of a run.
const (
	RunActive    RunResult = "Active"
	RunSucceeded RunResult = "Succeeded"
	RunFailed    RunResult = "Failed"
	// RunRemoved is a Job that was deleted before it ended.
	RunRemoved RunResult = "Removed"
)

// Run is one run of a Job. It outlives the Job.
type Run struct {
	// jobName names the Job.
	JobName string `json:"jobName"`

	// specDigest identifies the spec that ran. It is unset for a CronJob's runs.
	// +optional
	SpecDigest string `json:"specDigest,omitempty"`

	// result is Active, Succeeded, Failed or Removed.
	Result RunResult `json:"result"`

	// message says why a run failed.
	// +optional
	Message string `json:"message,omitempty"`

	// startTime is when the Job was created.
	StartTime metav1.Time `json:"startTime"`

	// endTime is when it succeeded or failed.
	// +optional
	EndTime *metav1.Time `json:"endTime,omitempty"`
}

// ScaledDown is the state of a workload just before it was scaled to zero.
type ScaledDown struct {
	// replicas is the count that a wake restores.
	Replicas int32 `json:"replicas"`

	// generation is the workload's generation. Replicas at a later generation were set by something else.
	Generation int64 `json:"generation"`

	// time is when it was scaled down.
	Time metav1.Time `json:"time"`

	// template is a digest of an adopted workload's pod template. A deploy changes it.
	// +optional
	Template string `json:"template,omitempty"`

	// scaledObject names KEDA's ScaledObject for an adopted workload, which is paused meanwhile.
	// +optional
	ScaledObject string `json:"scaledObject,omitempty"`
}
