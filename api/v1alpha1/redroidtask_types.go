package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// MaxTaskInstances is the most devices that one task can have. Their results must fit in its status.
const MaxTaskInstances = 1000

// RedroidTask runs tools against Android devices, once or on a schedule.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=rtask,categories=dormouse
// +kubebuilder:printcolumn:name="Schedule",type=string,JSONPath=`.spec.schedule`
// +kubebuilder:printcolumn:name="State",type=string,JSONPath=`.status.state`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Last Success",type=date,JSONPath=`.status.lastSuccessfulTime`
// +kubebuilder:printcolumn:name="Why",type=string,JSONPath=`.status.why`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:validation:XValidation:rule="self.metadata.name.size() <= 63",message="metadata.name also labels the task's Jobs, so it must be at most 63 characters"
type RedroidTask struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec says what runs, on which devices, and when.
	Spec RedroidTaskSpec `json:"spec"`

	// status has each device's last result.
	// +optional
	Status RedroidTaskStatus `json:"status,omitzero"`
}

// GetCommonStatus implements Object.
func (t *RedroidTask) GetCommonStatus() *CommonStatus { return &t.Status.CommonStatus }

// RedroidTaskList is a list of RedroidTasks.
//
// +kubebuilder:object:root=true
type RedroidTaskList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []RedroidTask `json:"items"`
}

// RedroidTaskSpec describes a task. Each device gets a Job of its own or, with a schedule, a CronJob.
//
// +kubebuilder:validation:XValidation:rule="has(self.instances) || has(self.instanceSelector)",message="choose devices with instances, instanceSelector or both"
// +kubebuilder:validation:XValidation:rule="!(self.?wakeInstance.orValue(false) && self.?suspendInstance.orValue(false))",message="set wakeInstance or suspendInstance, not both"
// +kubebuilder:validation:XValidation:rule="!has(self.android) || self.?suspendInstance.orValue(false)",message="android goes with suspendInstance; any other task uses the device itself"
type RedroidTaskSpec struct {
	// instances names devices of this namespace.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=1000
	Instances []TaskInstance `json:"instances,omitempty"`

	// instanceSelector adds the devices of this namespace that have these labels. An empty one adds all.
	// +optional
	InstanceSelector *metav1.LabelSelector `json:"instanceSelector,omitempty"`

	// integrations are the tools. They run side by side in one pod, and find the device at $ADB_ADDRESS.
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=32
	Integrations []Integration `json:"integrations"`

	// schedule is a cron line of five fields, or a name such as @daily. When unset the task runs once.
	// +optional
	// +kubebuilder:validation:MaxLength=256
	// +kubebuilder:validation:XValidation:rule=`self.matches('^(\\s*(@.+|\\S+(\\s+\\S+){4})\\s*)?$') && !self.contains('TZ=')`,message="must be five fields (minute hour day month weekday) such as '0 2 * * *', or a name such as @daily; a time zone goes in timezone"
	Schedule string `json:"schedule,omitempty"`

	// timezone is the schedule's time zone, as an IANA name. Defaults to that of the cluster's controller manager.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	Timezone string `json:"timezone,omitempty"`

	// suspend pauses the schedule, and keeps a task without one from starting. Runs that have started go on.
	// +optional
	Suspend bool `json:"suspend,omitempty"`

	// startingDeadlineSeconds is as in a CronJob.
	// +optional
	// +kubebuilder:validation:Minimum=0
	StartingDeadlineSeconds *int64 `json:"startingDeadlineSeconds,omitempty"`

	// successfulJobsHistoryLimit is as in a CronJob, for each device. Defaults to 3.
	// +optional
	// +kubebuilder:validation:Minimum=0
	SuccessfulJobsHistoryLimit *int32 `json:"successfulJobsHistoryLimit,omitempty"`

	// failedJobsHistoryLimit is as in a CronJob, for each device. Defaults to 3.
	// +optional
	// +kubebuilder:validation:Minimum=0
	FailedJobsHistoryLimit *int32 `json:"failedJobsHistoryLimit,omitempty"`

	// localADB also offers the device at 127.0.0.1:5555 in the tools' pod, for tools that cannot be given $ADB_ADDRESS.
	// adb then lists it a second time, as emulator-5554.
	// +optional
	LocalADB bool `json:"localADB,omitempty"`

	// wakeInstance keeps the device awake during a run, even if it is suspended. A sleeping device is woken regardless.
	// +optional
	WakeInstance bool `json:"wakeInstance,omitempty"`

	// suspendInstance stops the device during a run, which gives the run exclusive use of its data.
	// +optional
	SuspendInstance bool `json:"suspendInstance,omitempty"`

	// android says what a run with suspendInstance gets: Private, the default, boots an Android
	// of its own on the device's data; None boots nothing, and mounts that data in every tool.
	// +optional
	Android TaskAndroid `json:"android,omitempty"`

	// waitTimeout is how long a run may wait for its device before it fails. Defaults to 1h.
	// +optional
	WaitTimeout Duration `json:"waitTimeout,omitempty"`

	// ttlSecondsAfterFinished removes the Jobs of a task with no schedule. They do not run again.
	// +optional
	// +kubebuilder:validation:Minimum=0
	TTLSecondsAfterFinished *int32 `json:"ttlSecondsAfterFinished,omitempty"`

	// backoffLimit is how often a run that fails is tried again. Defaults to 0.
	// +optional
	// +kubebuilder:validation:Minimum=0
	BackoffLimit int32 `json:"backoffLimit,omitempty"`

	// activeDeadlineSeconds limits a run, counted from when its device is ready.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=31536000
	ActiveDeadlineSeconds *int64 `json:"activeDeadlineSeconds,omitempty"`

	// parallelism is how many devices run at a time. Defaults to all.
	// +optional
	// +kubebuilder:validation:Minimum=1
	Parallelism int32 `json:"parallelism,omitempty"`

	// volumes can be mounted by the tools, on every device. The names data-base and data-diff are the device's own layers.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=64
	Volumes []corev1.Volume `json:"volumes,omitempty"`

	// serviceAccountName is the ServiceAccount of the tools' pod. Defaults to default.
	// +optional
	ServiceAccountName ObjectName `json:"serviceAccountName,omitempty"`

	// imagePullSecrets are added to the device's.
	// +optional
	// +listType=atomic
	ImagePullSecrets []corev1.LocalObjectReference `json:"imagePullSecrets,omitempty"`
}

// TaskAndroid says which Android a run has while its device is stopped.
//
// +kubebuilder:validation:Enum=Private;None
type TaskAndroid string

// The values of TaskAndroid.
const (
	AndroidPrivate TaskAndroid = "Private"
	AndroidNone    TaskAndroid = "None"
)

// TaskInstance is one device of a task, with settings that apply only to its runs.
type TaskInstance struct {
	// name is the RedroidInstance's name.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z]([-a-z0-9]*[a-z0-9])?$`
	Name string `json:"name"`

	// volumes replace the task's volumes of the same name.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=64
	Volumes []corev1.Volume `json:"volumes,omitempty"`

	// volumeMounts are added to every tool, and replace the tool's own mounts at the same path.
	// +optional
	// +listType=map
	// +listMapKey=mountPath
	// +kubebuilder:validation:MaxItems=64
	VolumeMounts []corev1.VolumeMount `json:"volumeMounts,omitempty"`
}

// Integration is one tool.
//
// +kubebuilder:validation:XValidation:rule="!self.?adbConnect.orValue(false) || (has(self.command) && self.command.size() > 0)",message="adbConnect needs command, since it takes the place of the image's entrypoint"
type Integration struct {
	// name is the container's name.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Name string `json:"name"`

	// image is the tool's container image.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=1024
	Image string `json:"image"`

	// imagePullPolicy is as in a container: by default Always for the tag latest, else IfNotPresent.
	// +optional
	// +kubebuilder:validation:Enum=Always;IfNotPresent;Never
	ImagePullPolicy corev1.PullPolicy `json:"imagePullPolicy,omitempty"`

	// command replaces the image's entrypoint.
	// +optional
	// +listType=atomic
	Command []string `json:"command,omitempty"`

	// args replaces the image's arguments.
	// +optional
	// +listType=atomic
	Args []string `json:"args,omitempty"`

	// adbConnect runs adb connect before command, which needs /bin/sh and adb in the image.
	// When unset the tool connects by itself, and its image needs neither.
	// +optional
	ADBConnect bool `json:"adbConnect,omitempty"`

	// workingDir is as in a container.
	// +optional
	WorkingDir string `json:"workingDir,omitempty"`

	// env is added to ADB_ADDRESS, ANDROID_SERIAL, INSTANCE_NAME and INSTANCE_INDEX.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=256
	Env []corev1.EnvVar `json:"env,omitempty"`

	// volumeMounts are as in a container.
	// +optional
	// +listType=map
	// +listMapKey=mountPath
	// +kubebuilder:validation:MaxItems=64
	VolumeMounts []corev1.VolumeMount `json:"volumeMounts,omitempty"`

	// configs mount single keys of ConfigMaps as files, and replace volumeMounts at the same path.
	// +optional
	// +listType=map
	// +listMapKey=mountPath
	// +kubebuilder:validation:MaxItems=64
	Configs []ConfigFile `json:"configs,omitempty"`

	// securityContext is as in a container.
	// +optional
	SecurityContext *corev1.SecurityContext `json:"securityContext,omitempty"`

	// resources sets the tool's requests and limits.
	// +optional
	Resources corev1.ResourceRequirements `json:"resources,omitzero"`
}

// ConfigFile is one key of a ConfigMap, as a read-only file.
type ConfigFile struct {
	// configMapName names the ConfigMap.
	ConfigMapName ObjectName `json:"configMapName"`

	// key is a key of the ConfigMap's data.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[-._a-zA-Z0-9]+$`
	Key string `json:"key"`

	// mountPath is the file's path.
	MountPath MountPath `json:"mountPath"`
}

// RedroidTaskStatus is what the controller has observed of a task.
type RedroidTaskStatus struct {
	CommonStatus `json:",inline"`

	// state is Scheduled, Starting, Running, Completed, Failed or Stopped.
	// +optional
	State State `json:"state,omitempty"`

	// why explains the state in one line.
	// +optional
	Why string `json:"why,omitempty"`

	// instances has an entry for each device.
	// +optional
	// +listType=map
	// +listMapKey=name
	Instances []TaskInstanceStatus `json:"instances,omitempty"`

	// activeJobs names the Jobs that have not ended.
	// +optional
	// +listType=atomic
	ActiveJobs []string `json:"activeJobs,omitempty"`

	// lastScheduleTime is when the schedule last made a Job.
	// +optional
	LastScheduleTime *metav1.Time `json:"lastScheduleTime,omitempty"`

	// lastSuccessfulTime is when a run last succeeded, on any device.
	// +optional
	LastSuccessfulTime *metav1.Time `json:"lastSuccessfulTime,omitempty"`
}

// TaskInstanceStatus is the state of a task on one device.
type TaskInstanceStatus struct {
	// name is the device's name.
	Name string `json:"name"`

	// cronJobName names the device's CronJob, if the task has a schedule.
	// +optional
	CronJobName string `json:"cronJobName,omitempty"`

	// activeJob names the Job that is running or waiting to run, if there is one.
	// +optional
	ActiveJob string `json:"activeJob,omitempty"`

	// waiting says why that Job has not started. It is unset once it has.
	// +optional
	Waiting string `json:"waiting,omitempty"`

	// lastRun is the latest run that has ended.
	// +optional
	LastRun *Run `json:"lastRun,omitempty"`
}
