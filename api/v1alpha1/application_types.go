package v1alpha1

import (
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// Application runs a Deployment, a CronJob or a Job, or lets an existing workload sleep.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=app;apps,categories=dormouse
// +kubebuilder:printcolumn:name="Type",type=string,JSONPath=`.status.workloadType`
// +kubebuilder:printcolumn:name="State",type=string,JSONPath=`.status.state`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Address",type=string,JSONPath=`.status.address`
// +kubebuilder:printcolumn:name="Why",type=string,JSONPath=`.status.why`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:validation:XValidation:rule="self.metadata.name.size() <= 63 && self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')",message="metadata.name also names a Service, so it must be at most 63 lower-case letters, digits and dashes, and start with a letter"
// +kubebuilder:validation:XValidation:rule="!has(self.spec.cronJob) || self.metadata.name.size() <= 52",message="metadata.name also names a CronJob, so it must be at most 52 characters"
type Application struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec says what runs, and when.
	Spec ApplicationSpec `json:"spec"`

	// status says what is running, and why.
	// +optional
	Status ApplicationStatus `json:"status,omitzero"`
}

// GetPowerSpec implements Sleepable. Suspending the CronJob or the Job suspends the Application.
func (a *Application) GetPowerSpec() PowerSpec {
	spec := a.Spec.PowerSpec
	if cronJob := a.Spec.CronJob; cronJob != nil && ptr.Deref(cronJob.Suspend, false) {
		spec.Suspend = true
	}
	if job := a.Spec.Job; job != nil && ptr.Deref(job.Suspend, false) {
		spec.Suspend = true
	}
	return spec
}

// GetPowerStatus implements Sleepable.
func (a *Application) GetPowerStatus() *PowerStatus { return &a.Status.PowerStatus }

// GetCommonStatus implements Object.
func (a *Application) GetCommonStatus() *CommonStatus { return &a.Status.CommonStatus }

// ApplicationList is a list of Applications.
//
// +kubebuilder:object:root=true
type ApplicationList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Application `json:"items"`
}

// WorkloadType is the kind of workload that an Application runs.
//
// +kubebuilder:validation:Enum=Deployment;StatefulSet;CronJob;Job
type WorkloadType string

// The workload types. A StatefulSet can only be named by workloadRef.
const (
	WorkloadDeployment  WorkloadType = "Deployment"
	WorkloadStatefulSet WorkloadType = "StatefulSet"
	WorkloadCronJob     WorkloadType = "CronJob"
	WorkloadJob         WorkloadType = "Job"
)

// ApplicationSpec must set exactly one of image, deploymentConfig, workloadRef, cronJob and job.
//
// +kubebuilder:validation:XValidation:rule="[has(self.image), has(self.deploymentConfig), has(self.workloadRef), has(self.cronJob), has(self.job)].exists_one(x, x)",message="set exactly one of image, deploymentConfig, workloadRef, cronJob and job"
// +kubebuilder:validation:XValidation:rule="!has(self.workloadType) || self.workloadType == (has(self.cronJob) ? 'CronJob' : has(self.job) ? 'Job' : has(self.workloadRef) ? self.workloadRef.kind : 'Deployment')",message="workloadType does not match the rest of the spec; leave it out, and it is derived"
// +kubebuilder:validation:XValidation:rule="has(self.image) || !(has(self.command) || has(self.args) || has(self.env) || has(self.resources) || has(self.replicas))",message="command, args, env, resources and replicas go with image; in the other forms, set them in the workload"
// +kubebuilder:validation:XValidation:rule="has(self.image) || has(self.workloadRef) || !(has(self.port) || has(self.service))",message="port and service go with image or workloadRef; with deploymentConfig, set deploymentConfig.service"
// +kubebuilder:validation:XValidation:rule="!has(self.service) || has(self.service.ports) || has(self.port)",message="service needs a port: set port or service.ports"
// +kubebuilder:validation:XValidation:rule="!has(self.storage) || !(has(self.workloadRef) || self.?deploymentConfig.persistentVolumeClaim.hasValue())",message="storage cannot be combined with workloadRef or deploymentConfig.persistentVolumeClaim"
// +kubebuilder:validation:XValidation:rule="has(self.job) || !has(self.jobUpdatePolicy)",message="jobUpdatePolicy goes with job"
// +kubebuilder:validation:XValidation:rule="has(self.workloadRef) || !has(self.deleteEmptyDirData)",message="deleteEmptyDirData goes with workloadRef"
// +kubebuilder:validation:XValidation:rule="has(self.workloadRef) == has(oldSelf.workloadRef) && (!has(self.workloadRef) || self.workloadRef == oldSelf.workloadRef)",message="workloadRef cannot be added, changed or removed; delete this Application, which leaves that workload running, and create another"
// +kubebuilder:validation:XValidation:rule="!has(self.sleep) || !(has(self.cronJob) || has(self.job))",message="a CronJob or Job does not sleep; remove sleep, and use suspend to pause it"
// +kubebuilder:validation:XValidation:rule="!has(self.sleep) || has(self.cronJob) || has(self.job) || has(self.workloadRef) || has(self.port) || has(self.service) || self.?deploymentConfig.service.hasValue() || has(self.sleep.awakeDuring) || has(self.sleep.withEnvironment)",message="nothing could wake this Application: give it a port, a service or sleep.awakeDuring, or remove sleep"
// +kubebuilder:validation:XValidation:rule="!has(self.sleep) || self.?service.clusterIP.or(self.?deploymentConfig.service.clusterIP).orValue('unset') != 'None'",message="a headless Service cannot wake anything; remove clusterIP: None, and use the Service NAME-direct where clients need pods"
// +kubebuilder:validation:XValidation:rule="!has(self.sleep) || !self.?service.ports.hasValue() || self.service.ports.all(p, p.protocol == 'TCP' || self.service.ports.exists(t, t.port == p.port && t.protocol == 'TCP') || (has(self.sleep.ports) && self.sleep.ports.exists(s, s.port == p.port && has(s.passive) && s.passive)))",message="only TCP can wake anything; mark each other port passive in sleep.ports, and reach it through the Service NAME-direct"
// +kubebuilder:validation:XValidation:rule="!has(self.sleep) || !self.?deploymentConfig.service.ports.hasValue() || self.deploymentConfig.service.ports.all(p, p.protocol == 'TCP' || self.deploymentConfig.service.ports.exists(t, t.port == p.port && t.protocol == 'TCP') || (has(self.sleep.ports) && self.sleep.ports.exists(s, s.port == p.port && has(s.passive) && s.passive)))",message="only TCP can wake anything; mark each other port passive in sleep.ports, and reach it through the Service NAME-direct"
// +kubebuilder:validation:XValidation:rule="!has(self.sleep) || self.?service.type.or(self.?deploymentConfig.service.type).orValue('ClusterIP') == 'ClusterIP' || (has(self.sleep.allowFrom) && self.sleep.allowFrom.exists(s, has(s.cidr)))",message="the gateway would refuse every client of this NodePort or LoadBalancer Service; add their addresses, or the nodes', as a cidr in sleep.allowFrom"
type ApplicationSpec struct {
	PowerSpec `json:",inline"`

	// workloadType is derived from the rest of the spec. If it is set, it must agree.
	// +optional
	WorkloadType WorkloadType `json:"workloadType,omitempty"`

	// image is the short form: a Deployment with one container that runs this image.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=1024
	Image string `json:"image,omitempty"`

	// port is the TCP port that the container listens on, and that a Service offers.
	// With image, the pod is ready once the port is open. When unset there is no Service.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	Port int32 `json:"port,omitempty"`

	// command replaces the image's entrypoint.
	// +optional
	// +listType=atomic
	Command []string `json:"command,omitempty"`

	// args replaces the image's arguments.
	// +optional
	// +listType=atomic
	Args []string `json:"args,omitempty"`

	// env sets the container's environment.
	// +optional
	// +listType=map
	// +listMapKey=name
	Env []corev1.EnvVar `json:"env,omitempty"`

	// resources sets the container's requests and limits.
	// +optional
	Resources *corev1.ResourceRequirements `json:"resources,omitempty"`

	// replicas is the number of pods while awake, unless an autoscaler targets the
	// Deployment. When unset it starts with one, and keeps any count that it is given.
	// +optional
	// +kubebuilder:validation:Minimum=0
	Replicas *int32 `json:"replicas,omitempty"`

	// service adjusts the Service that goes with image or workloadRef.
	// +optional
	Service *ServiceSpec `json:"service,omitempty"`

	// storage gives every container a volume, on a PVC with the Application's name.
	// +optional
	Storage *Storage `json:"storage,omitempty"`

	// claimRetentionPolicy says what happens to the PVC when it is removed from the spec or
	// the Application is deleted: Retain, the default, or Delete. When unset in a member
	// of an Environment, the PVC is retained until the Environment is deleted.
	// +optional
	ClaimRetentionPolicy RetentionPolicy `json:"claimRetentionPolicy,omitempty"`

	// deploymentConfig is the long form: a whole Deployment, with an optional Service and PVC.
	// +optional
	DeploymentConfig *DeploymentConfig `json:"deploymentConfig,omitempty"`

	// workloadRef names a workload of this namespace that something else owns.
	// Only its scale is ever changed, and it is left running when the Application is deleted.
	// +optional
	WorkloadRef *WorkloadRef `json:"workloadRef,omitempty"`

	// deleteEmptyDirData lets the workload that workloadRef names sleep and stop although its pods have
	// emptyDir or ephemeral volumes, whose data is then deleted. When unset, such a workload keeps running.
	// +optional
	DeleteEmptyDirData bool `json:"deleteEmptyDirData,omitempty"`

	// cronJob runs on a schedule.
	// +optional
	CronJob *CronJobSpec `json:"cronJob,omitempty"`

	// job runs once. It does not run again after ttlSecondsAfterFinished has deleted the Job.
	// +optional
	Job *batchv1.JobSpec `json:"job,omitempty"`

	// jobUpdatePolicy says what an edit of job does once it has started: Report, the
	// default, only says so in status; Rerun replaces the Job with one new run.
	// +optional
	JobUpdatePolicy JobUpdatePolicy `json:"jobUpdatePolicy,omitempty"`
}

// Type returns the kind of workload that the spec describes.
func (s *ApplicationSpec) Type() WorkloadType {
	switch {
	case s.CronJob != nil:
		return WorkloadCronJob
	case s.Job != nil:
		return WorkloadJob
	case s.WorkloadRef != nil:
		return s.WorkloadRef.Kind
	}
	return WorkloadDeployment
}

// RetentionPolicy says whether stored data outlives what declared it.
//
// +kubebuilder:validation:Enum=Retain;Delete
type RetentionPolicy string

// The retention policies.
const (
	RetentionRetain RetentionPolicy = "Retain"
	RetentionDelete RetentionPolicy = "Delete"
)

// JobUpdatePolicy says what an edit of a started Job does.
//
// +kubebuilder:validation:Enum=Report;Rerun
type JobUpdatePolicy string

// The Job update policies.
const (
	JobUpdateReport JobUpdatePolicy = "Report"
	JobUpdateRerun  JobUpdatePolicy = "Rerun"
)

// MountPath is where a volume appears in a container.
//
// +kubebuilder:validation:MaxLength=1024
// +kubebuilder:validation:XValidation:rule="self.startsWith('/') && self != '/'",message="must be an absolute path other than /"
type MountPath string

// Storage is the short form of a PVC.
//
// +kubebuilder:validation:XValidation:rule="!has(self.storageClassName) || !has(oldSelf.storageClassName) || self.storageClassName == oldSelf.storageClassName",message="storageClassName of a claim cannot change"
type Storage struct {
	// mountPath is where every container, init containers included, sees the volume.
	MountPath MountPath `json:"mountPath"`

	// size is the space to request. It can grow if the StorageClass allows that, and never shrinks.
	// +kubebuilder:validation:XValidation:rule="quantity(string(self)).isGreaterThan(quantity('0'))",message="must be greater than zero"
	// +kubebuilder:validation:XValidation:rule="!quantity(string(self)).isLessThan(quantity(string(oldSelf)))",message="a claim can grow but never shrink"
	Size resource.Quantity `json:"size"`

	// storageClassName defaults to the cluster's default StorageClass.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	StorageClassName *string `json:"storageClassName,omitempty"`
}

// DeploymentConfig is a Deployment with what goes with it.
//
// +kubebuilder:validation:XValidation:rule="has(self.persistentVolumeClaim) == has(self.mountPath)",message="persistentVolumeClaim and mountPath go together: set both or neither"
// +kubebuilder:validation:XValidation:rule="!has(self.service) || has(self.service.ports)",message="service needs at least one entry in ports"
type DeploymentConfig struct {
	// deployment is the Deployment's spec.
	Deployment DeploymentSpec `json:"deployment"`

	// service gives the pods an address. When unset there is no Service.
	// +optional
	Service *ServiceSpec `json:"service,omitempty"`

	// persistentVolumeClaim is the spec of a PVC with the Application's name. Only its size can change.
	// +optional
	// +kubebuilder:validation:XValidation:rule="has(self.accessModes) && self.?resources.requests.storage.hasValue()",message="needs accessModes and resources.requests.storage"
	// +kubebuilder:validation:XValidation:rule="!self.?resources.requests.storage.hasValue() || !oldSelf.?resources.requests.storage.hasValue() || !quantity(string(self.resources.requests['storage'])).isLessThan(quantity(string(oldSelf.resources.requests['storage'])))",message="a claim can grow but never shrink"
	PersistentVolumeClaim *corev1.PersistentVolumeClaimSpec `json:"persistentVolumeClaim,omitempty"`

	// mountPath is where every container, init containers included, mounts the PVC.
	// +optional
	MountPath MountPath `json:"mountPath,omitempty"`
}

// DeploymentSpec is Kubernetes' DeploymentSpec, with the selector optional.
//
// +kubebuilder:validation:XValidation:rule="!has(self.selector) || !has(oldSelf.selector) || self.selector == oldSelf.selector",message="the selector of a Deployment cannot change; keep it, or create another Application"
// +kubebuilder:validation:XValidation:rule="self.?template.spec.containers.orValue([]).size() > 0",message="template.spec.containers needs at least one container"
type DeploymentSpec struct {
	// replicas is the number of pods while awake, unless an autoscaler targets the
	// Deployment. When unset it starts with one, and keeps any count that it is given.
	// +optional
	// +kubebuilder:validation:Minimum=0
	Replicas *int32 `json:"replicas,omitempty"`

	// selector defaults to a label that is added to the template. It cannot change.
	// +optional
	Selector *metav1.LabelSelector `json:"selector,omitempty"`

	// template describes the pods.
	Template corev1.PodTemplateSpec `json:"template"`

	// strategy defaults to Recreate if the pods write to a volume that outlives them, unless that is the Application's
	// own PVC and many nodes can mount it. Otherwise it defaults to RollingUpdate.
	// +optional
	Strategy appsv1.DeploymentStrategy `json:"strategy,omitzero"`

	// minReadySeconds is as in a Deployment.
	// +optional
	MinReadySeconds int32 `json:"minReadySeconds,omitempty"`

	// revisionHistoryLimit is as in a Deployment.
	// +optional
	RevisionHistoryLimit *int32 `json:"revisionHistoryLimit,omitempty"`

	// paused is as in a Deployment.
	// +optional
	Paused bool `json:"paused,omitempty"`

	// progressDeadlineSeconds is as in a Deployment.
	// +optional
	ProgressDeadlineSeconds *int32 `json:"progressDeadlineSeconds,omitempty"`
}

// CronJobSpec is Kubernetes' CronJobSpec, with size limits.
type CronJobSpec struct {
	// schedule is a cron line of five fields, or a name such as @daily.
	// +kubebuilder:validation:MaxLength=256
	// +kubebuilder:validation:XValidation:rule=`self.matches('^\\s*(@.+|\\S+(\\s+\\S+){4})\\s*$') && !self.contains('TZ=')`,message="must be five fields (minute hour day month weekday) such as '0 2 * * *', or a name such as @daily; a time zone goes in timeZone"
	Schedule string `json:"schedule"`

	// timeZone is an IANA name such as Europe/Berlin. Defaults to that of the cluster's controller manager.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	TimeZone *string `json:"timeZone,omitempty"`

	// startingDeadlineSeconds is as in a CronJob.
	// +optional
	StartingDeadlineSeconds *int64 `json:"startingDeadlineSeconds,omitempty"`

	// concurrencyPolicy is as in a CronJob.
	// +optional
	// +kubebuilder:validation:Enum=Allow;Forbid;Replace
	ConcurrencyPolicy batchv1.ConcurrencyPolicy `json:"concurrencyPolicy,omitempty"`

	// suspend means the same as the Application's own suspend.
	// +optional
	Suspend *bool `json:"suspend,omitempty"`

	// jobTemplate describes each run.
	JobTemplate batchv1.JobTemplateSpec `json:"jobTemplate"`

	// successfulJobsHistoryLimit is as in a CronJob.
	// +optional
	SuccessfulJobsHistoryLimit *int32 `json:"successfulJobsHistoryLimit,omitempty"`

	// failedJobsHistoryLimit is as in a CronJob.
	// +optional
	FailedJobsHistoryLimit *int32 `json:"failedJobsHistoryLimit,omitempty"`
}

// WorkloadRef names a workload in the same namespace.
type WorkloadRef struct {
	// kind is Deployment or StatefulSet.
	// +kubebuilder:validation:XValidation:rule="self in ['Deployment', 'StatefulSet']",message="must be Deployment or StatefulSet"
	Kind WorkloadType `json:"kind"`

	// name is the workload's name.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$`
	Name string `json:"name"`
}
