package v1alpha1

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// FlowModule is a program that hosts components for the Flows of its namespace.
// The one named standard is created with the first Flow. Create it yourself to give it another spec.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:categories=dormouse
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z]([-a-z0-9]{0,38}[a-z0-9])?$')",message="metadata.name must start with a letter, have no dots, and be at most 40 characters"
// +kubebuilder:validation:XValidation:rule="(self.metadata.name == 'standard') != (has(self.spec) && has(self.spec.image))",message="spec.image is required, except for the module standard, which runs the image of Dormouse"
// +kubebuilder:validation:XValidation:rule="self.metadata.name == 'standard' || !has(self.spec) || !has(self.spec.store)",message="a namespace has one store; set spec.store on the module standard"
// +kubebuilder:validation:XValidation:rule="self.metadata.name == 'standard' || !has(self.spec) || !has(self.spec.sleep)",message="a namespace's modules sleep together; set spec.sleep on the module standard"
// +kubebuilder:printcolumn:name="State",type=string,JSONPath=`.status.state`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Why",type=string,JSONPath=`.status.why`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type FlowModule struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +optional
	Spec FlowModuleSpec `json:"spec,omitzero"`
	// +optional
	Status FlowModuleStatus `json:"status,omitzero"`
}

// GetCommonStatus implements Object.
func (f *FlowModule) GetCommonStatus() *CommonStatus { return &f.Status.CommonStatus }

// GetPowerSpec implements Sleepable. Modules sleep by default. They do not doze, and every request is use: a flow may
// well serve /metrics or /healthz itself.
func (f *FlowModule) GetPowerSpec() PowerSpec {
	own := cmp.Or(f.Spec.Sleep, &FlowSleep{})
	return PowerSpec{Sleep: &SleepSpec{
		After:           cmp.Or(own.After, "15m"),
		AwakeDuring:     own.AwakeDuring,
		DozeAfter:       Never,
		PassiveRequests: &PassiveRequests{Defaults: new(false)},
	}}
}

// GetPowerStatus implements Sleepable.
func (f *FlowModule) GetPowerStatus() *PowerStatus { return &f.Status.PowerStatus }

// FlowModuleList is a list of FlowModules.
//
// +kubebuilder:object:root=true
type FlowModuleList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []FlowModule `json:"items"`
}

// FlowModuleSpec says how a module runs.
type FlowModuleSpec struct {
	// image has a program that calls sdk.Main as its entrypoint.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=1024
	Image string `json:"image,omitempty"`

	// replicas is the number of pods. All handle messages, and one is the leader. Defaults to 1.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	Replicas *int32 `json:"replicas,omitempty"`

	// resources sets each replica's requests and limits.
	// +optional
	Resources corev1.ResourceRequirements `json:"resources,omitzero"`

	// imagePullSecrets are for its pods, and for the store's. Defaults to those of the ServiceAccount default.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	ImagePullSecrets []corev1.LocalObjectReference `json:"imagePullSecrets,omitempty"`

	// nodeSelector restricts the nodes of its pods, and of the store's.
	// +optional
	// +kubebuilder:validation:MaxProperties=32
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`

	// tolerations are for its pods, and for the store's.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	Tolerations []corev1.Toleration `json:"tolerations,omitempty"`

	// priorityClassName is for its pods, and for the store's.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	PriorityClassName string `json:"priorityClassName,omitempty"`

	// otlpEndpoint is an OpenTelemetry collector that takes OTLP over HTTP, such as http://collector.monitoring:4318.
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	// +kubebuilder:validation:Pattern=`^https?://[^@$]+$`
	OTLPEndpoint string `json:"otlpEndpoint,omitempty"`

	// otlpHeadersSecretName names a Secret whose key headers has the collector's credentials, as name=value,name=value.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	OTLPHeadersSecretName string `json:"otlpHeadersSecretName,omitempty"`

	// store is where the namespace's durable flows keep their steps. Defaults to a NATS server of its own, on a volume.
	// +optional
	Store *FlowStore `json:"store,omitempty"`

	// sleep says when the namespace's modules and its store sleep. By default they do after 15 minutes without a run.
	// +optional
	Sleep *FlowSleep `json:"sleep,omitempty"`
}

// FlowSleep says when a namespace's flows sleep.
type FlowSleep struct {
	// after is how long they may go without a run, or never. Defaults to 15m.
	// +optional
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self == 'never' || self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$') && duration(self) >= duration('1s')",message="must be a duration of at least 1s in the units s, m and h, such as 90s, 15m or 48h, or never"
	After Duration `json:"after,omitempty"`

	// awakeDuring lists weekly windows in which they are awake, used or not.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	AwakeDuring []Window `json:"awakeDuring,omitempty"`
}

// FlowStore is a NATS JetStream server or cluster.
//
// +kubebuilder:validation:XValidation:rule="has(self.url) ? !has(self.size) && !has(self.storageClassName) : !has(self.secretName) && !has(self.replicas)",message="secretName and replicas go with url; size and storageClassName go without"
type FlowStore struct {
	// url is an external cluster, such as nats://nats.messaging:4222. Separate several servers with commas.
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	// +kubebuilder:validation:Pattern=`^(nats|tls)://[^@]+$`
	URL string `json:"url,omitempty"`

	// secretName names a Secret with the key token, or username and password, or creds; and optionally ca.crt.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	SecretName string `json:"secretName,omitempty"`

	// replicas is how many servers of the external cluster store each step. Defaults to 1.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=5
	Replicas int32 `json:"replicas,omitempty"`

	// size is the size of the PVC, and applies only when that is created. Defaults to 1Gi.
	// +optional
	Size *resource.Quantity `json:"size,omitempty"`

	// storageClassName applies only when the PVC is created. Defaults to the cluster's default.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	StorageClassName *string `json:"storageClassName,omitempty"`

	// resources sets the requests and limits of the built-in store.
	// +optional
	Resources corev1.ResourceRequirements `json:"resources,omitzero"`
}

// FlowModuleStatus has the controller's conditions, and what the module's leader reports.
type FlowModuleStatus struct {
	CommonStatus `json:",inline"`
	PowerStatus  `json:",inline"`

	// activity is what the module's replicas report about their use. A module that reports none does not sleep.
	// +optional
	Activity *FlowActivity `json:"activity,omitempty"`

	// address is where other modules reach it.
	// +optional
	Address string `json:"address,omitempty"`

	// version is the version that the module reports.
	// +optional
	Version string `json:"version,omitempty"`

	// leader is the replica that last acquired the Lease.
	// +optional
	Leader string `json:"leader,omitempty"`

	// components lists the components that the module provides.
	// +optional
	// +listType=atomic
	Components []FlowComponent `json:"components,omitempty"`
}

// FlowActivity is what decides whether a module may sleep, and when it must wake.
type FlowActivity struct {
	// idleSince has, for each pod that has no run under way, when its last one ended. A pod with no entry is in use.
	// +optional
	IdleSince map[string]metav1.Time `json:"idleSince,omitempty"`

	// longRuns has, for each pod that has been running a flow without a break for a second or more, that flow's name.
	// +optional
	LongRuns map[string]string `json:"longRuns,omitempty"`

	// neededBy names work that goes on without a trigger: a watch, a ticker, or steps that wait in the store.
	// +optional
	NeededBy string `json:"neededBy,omitempty"`

	// nextTick is when the next cron node fires.
	// +optional
	NextTick *metav1.Time `json:"nextTick,omitempty"`

	// nextTickOf is that node, as FLOW.NODE.
	// +optional
	NextTickOf string `json:"nextTickOf,omitempty"`
}

// FlowComponent describes a component.
type FlowComponent struct {
	// name is the value of component in a node that uses it.
	Name string `json:"name"`

	// description says what it does.
	// +optional
	Description string `json:"description,omitempty"`

	// settings is the JSON Schema of its settings.
	// +optional
	Settings *apiextensionsv1.JSON `json:"settings,omitempty"`

	// ports lists the component's ports when it has no settings.
	// +optional
	// +listType=atomic
	Ports []FlowPort `json:"ports,omitempty"`
}
