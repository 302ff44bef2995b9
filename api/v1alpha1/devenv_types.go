package v1alpha1

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Devenv is a Kubernetes cluster of one's own. Asleep, a hosted one has no pod and no running machine.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:subresource:scale:specpath=.spec.workerReplicas,statuspath=.status.workerReplicas
// +kubebuilder:resource:categories=dormouse
// +kubebuilder:printcolumn:name="Provider",type=string,JSONPath=`.spec.provider`
// +kubebuilder:printcolumn:name="Version",type=string,JSONPath=`.status.k8sVersion`
// +kubebuilder:printcolumn:name="Workers",type=integer,JSONPath=`.status.workerReplicas`
// +kubebuilder:printcolumn:name="State",type=string,JSONPath=`.status.state`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Address",type=string,JSONPath=`.status.address`
// +kubebuilder:printcolumn:name="Why",type=string,JSONPath=`.status.why`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:validation:XValidation:rule="self.metadata.name.size() <= 40 && self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')",message="metadata.name also starts the names of its Service and its nodes, so it must be at most 40 lower-case letters, digits and dashes, and start with a letter"
// +kubebuilder:validation:XValidation:rule="!has(self.spec.k8sVersion) || !has(self.status) || !has(self.status.k8sVersion) || has(oldSelf.spec.k8sVersion) && self.spec.k8sVersion == oldSelf.spec.k8sVersion || int(self.spec.k8sVersion.split('.')[1]) - int(self.status.k8sVersion.split('.')[1]) == 1 || int(self.spec.k8sVersion.split('.')[1]) == int(self.status.k8sVersion.split('.')[1]) && (self.spec.k8sVersion.split('.').size() == 2 || int(self.spec.k8sVersion.split('.')[2]) >= int(self.status.k8sVersion.split('.')[2]))",message="Kubernetes can be neither downgraded nor upgraded past a minor version; ask for the one in status.k8sVersion or the next, or create a new Devenv"
type Devenv struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec says what the cluster is, and when it runs.
	// +optional
	// +kubebuilder:default={provider: hosted, ctrlReplicas: 1, workerReplicas: 0}
	Spec DevenvSpec `json:"spec"`

	// status says what the cluster is doing, and why.
	// +optional
	Status DevenvStatus `json:"status,omitzero"`
}

// GetPowerSpec implements Sleeper.
func (d *Devenv) GetPowerSpec() PowerSpec { return d.Spec.withSources(d.Spec.AllowFrom) }

// GetPowerStatus implements Sleeper.
func (d *Devenv) GetPowerStatus() *PowerStatus { return &d.Status.PowerStatus }

// GetCommonStatus implements Object.
func (d *Devenv) GetCommonStatus() *CommonStatus { return &d.Status.CommonStatus }

// ClusterName returns what the cluster is called outside this one.
func (d *Devenv) ClusterName() string { return cmp.Or(d.Spec.Name, d.Name) }

// DevenvList is a list of Devenvs.
//
// +kubebuilder:object:root=true
type DevenvList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Devenv `json:"items"`
}

// DevenvProvider is what makes a cluster.
type DevenvProvider string

// The providers.
const (
	// ProviderHosted runs the control plane as pods, and the workers as Instances.
	ProviderHosted DevenvProvider = "hosted"
	// ProviderOmni has Crossplane make cloud machines, and Omni make a Talos cluster of them.
	ProviderOmni DevenvProvider = "omni"
)

// Word is a value that is safe in a name, a label and a template.
//
// +kubebuilder:validation:MaxLength=63
// +kubebuilder:validation:Pattern=`^[A-Za-z0-9]([-_.A-Za-z0-9]*[A-Za-z0-9])?$`
type Word string

// DevenvSpec describes a cluster.
//
// +kubebuilder:validation:XValidation:rule="self.provider != 'omni' || !has(self.sleep) && !(has(self.suspend) && self.suspend)",message="the provider omni cannot stop its machines; remove sleep and suspend"
// +kubebuilder:validation:XValidation:rule="self.provider != 'omni' || has(self.cloudProvider) && has(self.k8sVersion) && self.k8sVersion.split('.').size() == 3",message="the provider omni needs cloudProvider, and a whole k8sVersion such as v1.34.3"
// +kubebuilder:validation:XValidation:rule="self.provider != 'omni' || !(has(self.storage) || has(self.serviceType) || has(self.allowFrom) || has(self.certificateLifetime))",message="storage, serviceType, allowFrom and certificateLifetime are for the provider hosted"
// +kubebuilder:validation:XValidation:rule="self.provider == 'omni' || !(has(self.cloudProvider) || has(self.talosVersion) || has(self.zone) || has(self.subnetwork) || has(self.serviceAccount) || has(self.providerConfig) || has(self.storageSelector) || has(self.templateCM) || has(self.ctrlMachineType))",message="cloudProvider, talosVersion, zone, subnetwork, serviceAccount, providerConfig, storageSelector, templateCM and ctrlMachineType are for the provider omni; remove them, or set provider: omni"
// +kubebuilder:validation:XValidation:rule="self.ctrlReplicas == oldSelf.ctrlReplicas && (self.provider != 'omni' || (has(self.ctrlMachineType) ? has(oldSelf.ctrlMachineType) && self.ctrlMachineType == oldSelf.ctrlMachineType : !has(oldSelf.ctrlMachineType)) && (has(self.ctrlSelector) ? has(oldSelf.ctrlSelector) && self.ctrlSelector == oldSelf.ctrlSelector : !has(oldSelf.ctrlSelector)))",message="the control plane's machines hold its data, so their number and kind cannot change; create a new Devenv"
// +kubebuilder:validation:XValidation:rule="has(self.name) ? has(oldSelf.name) && self.name == oldSelf.name : !has(oldSelf.name)",message="name cannot change; create a new Devenv"
// +kubebuilder:validation:XValidation:rule="!has(self.allowFrom) || !self.?sleep.allowFrom.hasValue()",message="set allowFrom or sleep.allowFrom, not both; the first also holds with sleep off"
type DevenvSpec struct {
	PowerSpec `json:",inline"`

	// provider is hosted, the default, or omni.
	// +optional
	// +kubebuilder:default=hosted
	// +kubebuilder:validation:Enum=hosted;omni
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="the provider cannot change; create a new Devenv"
	Provider DevenvProvider `json:"provider,omitempty"`

	// name is the cluster's in Omni and in a tailnet. Defaults to the object's.
	// +optional
	// +kubebuilder:validation:MaxLength=40
	// +kubebuilder:validation:Pattern=`^[a-z]([-a-z0-9]*[a-z0-9])?$`
	Name string `json:"name,omitempty"`

	// k8sVersion is such as v1.34.3 or, for the newest that is on offer at the time, v1.34. When unset, it stays at the one that it began with.
	// +optional
	// +kubebuilder:validation:MaxLength=12
	// +kubebuilder:validation:Pattern=`^v1\.[0-9]{1,3}(\.[0-9]{1,3})?$`
	K8sVersion string `json:"k8sVersion,omitempty"`

	DevenvPools `json:",inline"`
	HostedSpec  `json:",inline"`
	OmniSpec    `json:",inline"`

	// bootstrap lists manifests that are applied, in order, once the cluster is up, and again when they change. Nothing is pruned.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	Bootstrap []BootstrapManifest `json:"bootstrap,omitempty"`

	// integrations bring credentials of this namespace into the cluster.
	// +optional
	Integrations DevenvIntegrations `json:"integrations,omitzero"`

	// joinTimeout is how long a new node has to become ready before that is a fault. Defaults to 15m.
	// +optional
	JoinTimeout Duration `json:"joinTimeout,omitempty"`

	// drainTimeout is the same for a node's pods to leave it. They are never forced to. Defaults to 10m.
	// +optional
	DrainTimeout Duration `json:"drainTimeout,omitempty"`
}

// DevenvPools describes the three pools. A change of a worker's selector or machine type replaces the workers, one at a time.
type DevenvPools struct {
	// ctrlReplicas is 1, the default, 3 or 5.
	// +optional
	// +kubebuilder:default=1
	// +kubebuilder:validation:XValidation:rule="self in [1, 3, 5]",message="must be 1, 3 or 5, since etcd needs a majority and an even number survives no more failures"
	CtrlReplicas int32 `json:"ctrlReplicas,omitempty"`

	// workerReplicas defaults to none.
	// +optional
	// +kubebuilder:default=0
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	WorkerReplicas int32 `json:"workerReplicas"`

	// gpuReplicas is the size of the GPU pool. Hosted ones have the label dormouse.dev/pool=gpu, and the taint nvidia.com/gpu.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	GPUReplicas int32 `json:"gpuReplicas,omitempty"`

	// ctrlSelector is the label dormouse.dev/nodetype of the nodes that host it or, with omni, a composition's label nodetype.
	// +optional
	CtrlSelector Word `json:"ctrlSelector,omitempty"`

	// workerSelector is the label dormouse.dev/nodetype of the Fleets that host them or, with omni, a composition's label nodetype.
	// +optional
	WorkerSelector Word `json:"workerSelector,omitempty"`

	// gpuSelector is the same for the GPU pool.
	// +optional
	GPUSelector Word `json:"gpuSelector,omitempty"`

	// ctrlMachineType is the cloud's, with omni.
	// +optional
	CtrlMachineType Word `json:"ctrlMachineType,omitempty"`

	// workerMachineType names an InstanceType or, with omni, the cloud's type. The administrator gives a default.
	// +optional
	WorkerMachineType Word `json:"workerMachineType,omitempty"`

	// gpuMachineType is the same for the GPU pool.
	// +optional
	GPUMachineType Word `json:"gpuMachineType,omitempty"`
}

// HostedSpec is for the provider hosted.
type HostedSpec struct {
	// storage describes etcd's volumes.
	// +optional
	Storage *DevenvStorage `json:"storage,omitempty"`

	// serviceType is that of the API server's Service: ClusterIP, the default, NodePort or LoadBalancer.
	// +optional
	// +kubebuilder:validation:Enum=ClusterIP;NodePort;LoadBalancer
	ServiceType corev1.ServiceType `json:"serviceType,omitempty"`

	// allowFrom lists who may connect to it, besides the pods of its own namespace.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	AllowFrom []Source `json:"allowFrom,omitempty"`

	// certificateLifetime is that of all certificates but the authorities'. Defaults to 8760h.
	// +optional
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('5m')",message="must be at least 5m"
	CertificateLifetime Duration `json:"certificateLifetime,omitempty"`
}

// DevenvStorage describes the claims of a hosted cluster's etcd.
type DevenvStorage struct {
	// size can grow. Defaults to 2Gi.
	// +optional
	Size *resource.Quantity `json:"size,omitempty"`

	// storageClassName is read when the claims are made.
	// +optional
	StorageClassName *string `json:"storageClassName,omitempty"`
}

// OmniSpec is for the provider omni. The administrator gives defaults.
type OmniSpec struct {
	// cloudProvider is a composition's label provider, such as google.
	// +optional
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="the cloud cannot change; create a new Devenv"
	CloudProvider Word `json:"cloudProvider,omitempty"`

	// talosVersion is such as v1.7.6.
	// +optional
	// +kubebuilder:validation:MaxLength=12
	// +kubebuilder:validation:Pattern=`^v[0-9]{1,2}\.[0-9]{1,3}\.[0-9]{1,3}$`
	TalosVersion string `json:"talosVersion,omitempty"`

	// zone is where new machines are made.
	// +optional
	Zone Word `json:"zone,omitempty"`

	// subnetwork is that of new machines.
	// +optional
	// +kubebuilder:validation:MaxLength=512
	// +kubebuilder:validation:Pattern=`^[-_./:A-Za-z0-9]+$`
	Subnetwork string `json:"subnetwork,omitempty"`

	// serviceAccount is the cloud's, for new machines.
	// +optional
	// +kubebuilder:validation:MaxLength=512
	// +kubebuilder:validation:Pattern=`^[-_./:@A-Za-z0-9]+$`
	ServiceAccount string `json:"serviceAccount,omitempty"`

	// providerConfig is Crossplane's. Defaults to default.
	// +optional
	ProviderConfig Word `json:"providerConfig,omitempty"`

	// storageSelector has it take as workers, before any new one, the free machines whose host names contain this.
	// +optional
	StorageSelector Word `json:"storageSelector,omitempty"`

	// templateCM names the ConfigMap, in Dormouse's namespace, whose key cluster.tmpl is the cluster template.
	// +optional
	TemplateCM ObjectName `json:"templateCM,omitempty"`
}

// BootstrapManifest is YAML or JSON with any number of objects.
//
// +kubebuilder:validation:XValidation:rule="[has(self.manifest), has(self.configMapRef), has(self.secretRef)].exists_one(x, x)",message="set exactly one of manifest, configMapRef and secretRef"
type BootstrapManifest struct {
	// manifest is the text itself.
	// +optional
	// +kubebuilder:validation:MaxLength=262144
	Manifest string `json:"manifest,omitempty"`

	// configMapRef names a ConfigMap, all of whose values are applied in the order of their keys.
	// +optional
	ConfigMapRef *NameRef `json:"configMapRef,omitempty"`

	// secretRef is the same for a Secret.
	// +optional
	SecretRef *NameRef `json:"secretRef,omitempty"`
}

// DevenvIntegrations are each a Secret that is copied into the cluster, and kept current there.
type DevenvIntegrations struct {
	// tailscale brings the keys client_id and client_secret of an OAuth client, by default to tailscale/operator-oauth.
	// +optional
	Tailscale *TailscaleIntegration `json:"tailscale,omitempty"`

	// github brings the key token, by default to default/github-token.
	// +optional
	GitHub *DevenvIntegration `json:"github,omitempty"`

	// onePassword brings the key token of a Connect server, by default to external-secrets/onepassword-connect-token.
	// +optional
	OnePassword *DevenvIntegration `json:"onePassword,omitempty"`
}

// DevenvIntegration is one Secret's way into a cluster.
type DevenvIntegration struct {
	// secretRef names it in the Devenv's namespace.
	SecretRef NameRef `json:"secretRef"`

	// target names the copy. Its namespace is created if need be.
	// +optional
	Target *ChildRef `json:"target,omitempty"`
}

// TailscaleIntegration is for a cluster in which Tailscale's operator runs as NAME-ts, with its API server proxy on.
type TailscaleIntegration struct {
	DevenvIntegration `json:",inline"`

	// tailnet is the tailnet's DNS name, such as tail1234.ts.net.
	Tailnet ObjectName `json:"tailnet"`

	// deviceTag marks more devices that are removed with the cluster, besides its operator's own. It must be
	// tag:NAME-ts, with the cluster's name. Any other may be on other clusters' devices too, and removes none.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^tag:[-a-zA-Z0-9]+$`
	DeviceTag string `json:"deviceTag,omitempty"`
}
