package v1alpha1

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// RedroidInstance is an Android device: a redroid container with data of its own, and an address for adb.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=device;devices,categories=dormouse
// +kubebuilder:printcolumn:name="Index",type=integer,JSONPath=`.spec.index`
// +kubebuilder:printcolumn:name="State",type=string,JSONPath=`.status.state`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Address",type=string,JSONPath=`.status.address`
// +kubebuilder:printcolumn:name="Why",type=string,JSONPath=`.status.why`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:validation:XValidation:rule="self.metadata.name.size() <= 63 && self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')",message="metadata.name also names a Service, so it must be at most 63 lower-case letters, digits and dashes, and start with a letter"
type RedroidInstance struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec says what the device is, and when it runs.
	Spec RedroidInstanceSpec `json:"spec"`

	// status says what the device is doing, and why.
	// +optional
	Status RedroidInstanceStatus `json:"status,omitzero"`
}

// Sources returns who may connect: the entries of both allowFrom and sleep.allowFrom.
func (r *RedroidInstance) Sources() []Source {
	if r.Spec.Sleep == nil {
		return r.Spec.AllowFrom
	}
	return slices.Concat(r.Spec.AllowFrom, r.Spec.Sleep.AllowFrom)
}

// GetPowerSpec implements Sleepable. It adds spec.allowFrom to sleep.allowFrom, so that the gateway honors both.
func (r *RedroidInstance) GetPowerSpec() PowerSpec { return r.Spec.withSources(r.Spec.AllowFrom) }

// GetPowerStatus implements Sleepable.
func (r *RedroidInstance) GetPowerStatus() *PowerStatus { return &r.Status.PowerStatus }

// GetCommonStatus implements Object.
func (r *RedroidInstance) GetCommonStatus() *CommonStatus { return &r.Status.CommonStatus }

// RedroidInstanceList is a list of RedroidInstances.
//
// +kubebuilder:object:root=true
type RedroidInstanceList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []RedroidInstance `json:"items"`
}

// RedroidInstanceSpec describes a device. A change to any field that affects its pod replaces the pod.
//
// +kubebuilder:validation:XValidation:rule="self.sharedDataPVC != self.diffDataPVC",message="sharedDataPVC and diffDataPVC must be two claims, since devices read the first and write the second"
// +kubebuilder:validation:XValidation:rule="!has(self.allowFrom) || !self.?sleep.allowFrom.hasValue()",message="set allowFrom or sleep.allowFrom, not both; the first also holds with sleep off"
// +kubebuilder:validation:XValidation:rule="self.?service.type.orValue('ClusterIP') == 'ClusterIP' || (has(self.allowFrom) && self.allowFrom.exists(s, has(s.cidr))) || (self.?sleep.allowFrom.hasValue() && self.sleep.allowFrom.exists(s, has(s.cidr)))",message="adb has no password and the device is privileged, so a NodePort or LoadBalancer Service needs its clients' addresses as a cidr in allowFrom"
// +kubebuilder:validation:XValidation:rule="!self.?sleep.ports.hasValue()",message="a device has one port, which speaks ADB; remove sleep.ports"
type RedroidInstanceSpec struct {
	PowerSpec `json:",inline"`

	// index names the device's folder on diffDataPVC, and must be unique there. Base mode does not use it.
	// +kubebuilder:validation:Minimum=0
	Index int32 `json:"index"`

	// image must be on the administrator's list. Defaults to redroid/redroid:16.0.0-latest.
	// +optional
	// +kubebuilder:default="redroid/redroid:16.0.0-latest"
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=1024
	Image string `json:"image,omitempty"`

	// imagePullPolicy defaults to IfNotPresent.
	// +optional
	// +kubebuilder:default=IfNotPresent
	// +kubebuilder:validation:Enum=Always;IfNotPresent;Never
	ImagePullPolicy corev1.PullPolicy `json:"imagePullPolicy,omitempty"`

	// sharedDataPVC names the PVC with the base layer, which devices only read. Defaults to redroid-data-base-pvc.
	// +optional
	// +kubebuilder:default=redroid-data-base-pvc
	SharedDataPVC ObjectName `json:"sharedDataPVC,omitempty"`

	// diffDataPVC names the PVC with each device's own layer. Its file system must be one that overlayfs can write to,
	// which NFS is not. Defaults to redroid-data-diff-pvc.
	// +optional
	// +kubebuilder:default=redroid-data-diff-pvc
	DiffDataPVC ObjectName `json:"diffDataPVC,omitempty"`

	// baseMode writes straight to the base layer, to prepare it. It runs only while no device reads that base.
	// +optional
	BaseMode bool `json:"baseMode,omitempty"`

	// allowBaseChange starts the device even if its base has changed since it wrote its layer. Android may then see a
	// mix of old and new files. By default the device waits to be reset.
	// +optional
	AllowBaseChange bool `json:"allowBaseChange,omitempty"`

	// gpuMode is guest, the default, which renders in software; host, which needs a GPU; or auto, which uses a GPU if there is one.
	// +optional
	// +kubebuilder:default=guest
	// +kubebuilder:validation:Enum=auto;host;guest
	GPUMode string `json:"gpuMode,omitempty"`

	// gpuNode is the GPU's device, such as /dev/dri/renderD128. When unset, Android chooses.
	// +optional
	// +kubebuilder:validation:MaxLength=128
	// +kubebuilder:validation:Pattern=`^/dev/[-_/:.A-Za-z0-9]+$`
	GPUNode string `json:"gpuNode,omitempty"`

	// adbPort is the port of the Service. Android itself always listens on 5555. Defaults to 5555.
	// +optional
	// +kubebuilder:default=5555
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	ADBPort int32 `json:"adbPort,omitempty"`

	// screen sets the display. Unset fields keep the image's defaults.
	// +optional
	Screen Screen `json:"screen,omitzero"`

	// network sets Android's name servers and proxy.
	// +optional
	Network DeviceNetwork `json:"network,omitzero"`

	// extraArgs are added to Android's arguments, last. In them, $(NAME) stands for a variable of extraEnv.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=256
	ExtraArgs []string `json:"extraArgs,omitempty"`

	// extraEnv is added to the container's environment.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=256
	ExtraEnv []corev1.EnvVar `json:"extraEnv,omitempty"`

	// disableKmsgRedirect lets Android's init write to the node's kernel log. By default that goes to the pod's log.
	// +optional
	DisableKmsgRedirect bool `json:"disableKmsgRedirect,omitempty"`

	// disableInitWrapper starts the image's init directly. Android then changes its node's kernel settings until the
	// node restarts, and does not get the cluster's name servers.
	// +optional
	DisableInitWrapper bool `json:"disableInitWrapper,omitempty"`

	// disableBinderCheck starts Android even on a node whose kernel lacks binderfs, IPv6 or 4 KiB pages.
	// +optional
	DisableBinderCheck bool `json:"disableBinderCheck,omitempty"`

	// service adjusts the Service for adb, which has the device's name.
	// +optional
	Service DeviceService `json:"service,omitzero"`

	// allowFrom lists who may connect, besides the pods of the device's own namespace.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	AllowFrom []Source `json:"allowFrom,omitempty"`

	// resources sets Android's requests and limits.
	// +optional
	Resources corev1.ResourceRequirements `json:"resources,omitzero"`

	// nodeSelector is as in a Pod.
	// +optional
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`

	// tolerations are as in a Pod.
	// +optional
	// +listType=atomic
	Tolerations []corev1.Toleration `json:"tolerations,omitempty"`

	// affinity is as in a Pod.
	// +optional
	Affinity *corev1.Affinity `json:"affinity,omitempty"`

	// imagePullSecrets are as in a Pod. The device's tasks get them too.
	// +optional
	// +listType=atomic
	ImagePullSecrets []corev1.LocalObjectReference `json:"imagePullSecrets,omitempty"`
}

// ObjectName names an object in the same namespace.
//
// +kubebuilder:validation:MaxLength=253
// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
type ObjectName string

// Screen is a device's display.
type Screen struct {
	// width is in pixels.
	// +optional
	// +kubebuilder:validation:Minimum=1
	Width int32 `json:"width,omitempty"`

	// height is in pixels.
	// +optional
	// +kubebuilder:validation:Minimum=1
	Height int32 `json:"height,omitempty"`

	// dpi is the density.
	// +optional
	// +kubebuilder:validation:Minimum=1
	DPI int32 `json:"dpi,omitempty"`

	// fps is the number of frames per second.
	// +optional
	// +kubebuilder:validation:Minimum=1
	FPS int32 `json:"fps,omitempty"`
}

// BootValue is one value on Android's command line. Android splits that line at spaces, so it has none.
//
// +kubebuilder:validation:MaxLength=1024
// +kubebuilder:validation:Pattern=`^[^\s"]+$`
type BootValue string

// DeviceNetwork is a device's view of the network.
type DeviceNetwork struct {
	// dns lists the addresses of name servers. Defaults to the cluster's own.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=8
	DNS []BootValue `json:"dns,omitempty"`

	// proxy is Android's HTTP proxy.
	// +optional
	Proxy DeviceProxy `json:"proxy,omitzero"`
}

// DeviceProxy is a device's HTTP proxy.
type DeviceProxy struct {
	// type is static, pac, none or unassigned.
	// +optional
	// +kubebuilder:validation:Enum=static;pac;none;unassigned
	Type string `json:"type,omitempty"`

	// host is the host of a static proxy.
	// +optional
	Host BootValue `json:"host,omitempty"`

	// port is the port of a static proxy. The image's default is 3128.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	Port int32 `json:"port,omitempty"`

	// excludeList is a comma-separated list of hosts that are reached directly.
	// +optional
	ExcludeList BootValue `json:"excludeList,omitempty"`

	// pac is the URL of a proxy configuration script.
	// +optional
	PAC BootValue `json:"pac,omitempty"`
}

// DeviceService adjusts a device's Service.
//
// +kubebuilder:validation:XValidation:rule="!has(self.nodePort) || self.?type.orValue('ClusterIP') != 'ClusterIP'",message="nodePort goes with the type NodePort or LoadBalancer"
type DeviceService struct {
	// type is ClusterIP, the default, NodePort or LoadBalancer.
	// +optional
	// +kubebuilder:validation:Enum=ClusterIP;NodePort;LoadBalancer
	Type corev1.ServiceType `json:"type,omitempty"`

	// nodePort is chosen by the server when unset.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	NodePort int32 `json:"nodePort,omitempty"`

	// annotations are added to the Service.
	// +optional
	// +kubebuilder:validation:MaxProperties=64
	Annotations map[string]string `json:"annotations,omitempty"`
}

// RedroidInstanceStatus is what the controller has observed of a device.
type RedroidInstanceStatus struct {
	CommonStatus `json:",inline"`
	PowerStatus  `json:",inline"`

	// resetRequest asks for the device's own layer to be emptied. Whoever may delete
	// the device may write it, and the controller removes it once that is done.
	// +optional
	ResetRequest *ResetRequest `json:"resetRequest,omitempty"`

	// lastResetTime is when the layer was last emptied.
	// +optional
	LastResetTime *metav1.Time `json:"lastResetTime,omitempty"`

	// layer identifies the data that the device writes. It is unset while another device uses that data.
	// +optional
	Layer string `json:"layer,omitempty"`

	// podName names the pod that uses the layer, if there is one.
	// +optional
	PodName string `json:"podName,omitempty"`

	// podFailures counts the pods that have ended since Android last booted. Each doubles the delay before the next
	// pod.
	// +optional
	PodFailures int32 `json:"podFailures,omitempty"`

	// runs lists the task runs that use the device or wait for it, in order of arrival.
	// +optional
	// +listType=atomic
	Runs []DeviceRun `json:"runs,omitempty"`
}

// ResetRequest asks for a device to be put back to its base layer.
type ResetRequest struct {
	// actor names who asked.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=317
	Actor string `json:"actor"`

	// layer must equal status.layer. If an edit changes the device's layer, the request is dropped.
	// +kubebuilder:validation:MaxLength=63
	Layer string `json:"layer"`
}

// DeviceRun is one run of a task on this device.
type DeviceRun struct {
	// task names the RedroidTask.
	Task string `json:"task"`

	// jobName names the run's Job.
	JobName string `json:"jobName"`

	// waiting says why the run has not started. It is unset once it has.
	// +optional
	Waiting string `json:"waiting,omitempty"`
}
