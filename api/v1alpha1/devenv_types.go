package v1alpha1

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Devenv is a Kubernetes cluster of your own. While a hosted one is asleep, it has no pods and no running machines.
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

// GetPowerSpec implements Sleepable.
func (d *Devenv) GetPowerSpec() PowerSpec { return d.Spec.withSources(d.Spec.AllowFrom) }

// GetPowerStatus implements Sleepable.
func (d *Devenv) GetPowerStatus() *PowerStatus { return &d.Status.PowerStatus }

// GetCommonStatus implements Object.
func (d *Devenv) GetCommonStatus() *CommonStatus { return &d.Status.CommonStatus }

// ClusterName returns the cluster's name in external systems, such as Omni and a tailnet.
func (d *Devenv) ClusterName() string { return cmp.Or(d.Spec.Name, d.Name) }

// GetLifetime implements Expirable.
func (d *Devenv) GetLifetime() (Lifetime, *LifetimeStatus) {
	return d.Spec.TTL, &d.Status.LifetimeStatus
}

// DevenvList is a list of Devenvs.
//
// +kubebuilder:object:root=true
type DevenvList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Devenv `json:"items"`
}

// DevenvProvider names the provider that creates a cluster.
type DevenvProvider string

// The providers.
const (
	// ProviderHosted runs the control plane as pods, and the workers as Instances.
	ProviderHosted DevenvProvider = "hosted"
	// ProviderOmni has Crossplane create cloud machines, and Omni join them into a Talos cluster.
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

	// ttl is how long after its creation the cluster is deleted, with all its data. When unset, it never expires.
	// +optional
	TTL Lifetime `json:"ttl,omitempty"`

	// provider is hosted, the default, or omni.
	// +optional
	// +kubebuilder:default=hosted
	// +kubebuilder:validation:Enum=hosted;omni
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="the provider cannot change; create a new Devenv"
	Provider DevenvProvider `json:"provider,omitempty"`

	// name is the cluster's name in Omni and in a tailnet. Defaults to the Devenv's name.
	// +optional
	// +kubebuilder:validation:MaxLength=40
	// +kubebuilder:validation:Pattern=`^[a-z]([-a-z0-9]*[a-z0-9])?$`
	Name string `json:"name,omitempty"`

	// k8sVersion is a release such as v1.34.3, or a minor version such as v1.34 for its newest available release. When
	// unset, the cluster keeps its first version.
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

	// integrations copy credentials from this namespace into the cluster.
	// +optional
	Integrations DevenvIntegrations `json:"integrations,omitzero"`

	// joinTimeout is how long a new node may take to become ready before that is reported. Defaults to 15m.
	// +optional
	JoinTimeout Duration `json:"joinTimeout,omitempty"`

	// drainTimeout is how long a drain may take before that is reported. Pods are never force-deleted. Defaults to 10m.
	// +optional
	DrainTimeout Duration `json:"drainTimeout,omitempty"`
}

// DevenvPools describes the three pools. A change of a worker's selector or machine type replaces the workers, one at a time.
type DevenvPools struct {
	// ctrlReplicas is the size of the control plane: 1, the default, 3 or 5.
	// +optional
	// +kubebuilder:default=1
	// +kubebuilder:validation:XValidation:rule="self in [1, 3, 5]",message="must be 1, 3 or 5, since etcd needs a majority and an even number survives no more failures"
	CtrlReplicas int32 `json:"ctrlReplicas,omitempty"`

	// workerReplicas is the size of the worker pool. Defaults to 0.
	// +optional
	// +kubebuilder:default=0
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	WorkerReplicas int32 `json:"workerReplicas"`

	// gpuReplicas is the size of the GPU pool. Hosted GPU nodes have the label dormouse.dev/pool=gpu and the taint
	// nvidia.com/gpu.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	GPUReplicas int32 `json:"gpuReplicas,omitempty"`

	// ctrlSelector selects the control plane's nodes by their label dormouse.dev/nodetype or, with omni, a composition
	// by its label nodetype.
	// +optional
	CtrlSelector Word `json:"ctrlSelector,omitempty"`

	// workerSelector selects the workers' Fleets by their label dormouse.dev/nodetype or, with omni, a composition by
	// its label nodetype.
	// +optional
	WorkerSelector Word `json:"workerSelector,omitempty"`

	// gpuSelector is like workerSelector, for the GPU pool.
	// +optional
	GPUSelector Word `json:"gpuSelector,omitempty"`

	// ctrlMachineType is the cloud machine type of the control plane, with omni.
	// +optional
	CtrlMachineType Word `json:"ctrlMachineType,omitempty"`

	// workerMachineType names an InstanceType or, with omni, a cloud machine type. The administrator sets the default.
	// +optional
	WorkerMachineType Word `json:"workerMachineType,omitempty"`

	// gpuMachineType is like workerMachineType, for the GPU pool.
	// +optional
	GPUMachineType Word `json:"gpuMachineType,omitempty"`
}

// HostedSpec has the fields that only the hosted provider uses.
type HostedSpec struct {
	// storage describes etcd's volumes.
	// +optional
	Storage *DevenvStorage `json:"storage,omitempty"`

	// serviceType is the type of the API server's Service: ClusterIP, the default, NodePort or LoadBalancer.
	// +optional
	// +kubebuilder:validation:Enum=ClusterIP;NodePort;LoadBalancer
	ServiceType corev1.ServiceType `json:"serviceType,omitempty"`

	// allowFrom lists who may connect to the API server, besides the pods of the Devenv's namespace.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	AllowFrom []Source `json:"allowFrom,omitempty"`

	// certificateLifetime is the lifetime of every certificate except the CAs'. Defaults to 8760h.
	// +optional
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('5m')",message="must be at least 5m"
	CertificateLifetime Duration `json:"certificateLifetime,omitempty"`
}

// DevenvStorage describes the PVCs of a hosted cluster's etcd.
type DevenvStorage struct {
	// size is the size of each PVC. It can grow. Defaults to 2Gi.
	// +optional
	Size *resource.Quantity `json:"size,omitempty"`

	// storageClassName applies only when the PVCs are created.
	// +optional
	StorageClassName *string `json:"storageClassName,omitempty"`
}

// OmniSpec has the fields that only the omni provider uses. The administrator sets the defaults.
type OmniSpec struct {
	// cloudProvider selects a Crossplane composition by its label provider, such as google.
	// +optional
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="the cloud cannot change; create a new Devenv"
	CloudProvider Word `json:"cloudProvider,omitempty"`

	// talosVersion is the version of Talos, such as v1.7.6.
	// +optional
	// +kubebuilder:validation:MaxLength=12
	// +kubebuilder:validation:Pattern=`^v[0-9]{1,2}\.[0-9]{1,3}\.[0-9]{1,3}$`
	TalosVersion string `json:"talosVersion,omitempty"`

	// zone is the cloud zone of new machines.
	// +optional
	Zone Word `json:"zone,omitempty"`

	// subnetwork is the cloud subnetwork of new machines.
	// +optional
	// +kubebuilder:validation:MaxLength=512
	// +kubebuilder:validation:Pattern=`^[-_./:A-Za-z0-9]+$`
	Subnetwork string `json:"subnetwork,omitempty"`

	// serviceAccount is the cloud service account of new machines.
	// +optional
	// +kubebuilder:validation:MaxLength=512
	// +kubebuilder:validation:Pattern=`^[-_./:@A-Za-z0-9]+$`
	ServiceAccount string `json:"serviceAccount,omitempty"`

	// providerConfig names a Crossplane ProviderConfig. Defaults to default.
	// +optional
	ProviderConfig Word `json:"providerConfig,omitempty"`

	// storageSelector borrows free machines whose host names contain this as workers, before any new one is created.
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

	// secretRef is like configMapRef, for a Secret.
	// +optional
	SecretRef *NameRef `json:"secretRef,omitempty"`
}

// DevenvIntegrations lists Secrets that are copied into the cluster, and kept up to date there.
type DevenvIntegrations struct {
	// tailscale copies the keys client_id and client_secret of an OAuth client, by default to tailscale/operator-oauth.
	// +optional
	Tailscale *TailscaleIntegration `json:"tailscale,omitempty"`

	// github copies the key token, by default to default/github-token.
	// +optional
	GitHub *DevenvIntegration `json:"github,omitempty"`

	// onePassword copies the key token of a Connect server, by default to external-secrets/onepassword-connect-token.
	// +optional
	OnePassword *DevenvIntegration `json:"onePassword,omitempty"`
}

// DevenvIntegration describes one Secret that is copied into a cluster.
type DevenvIntegration struct {
	// secretRef names the Secret to copy, in the Devenv's namespace.
	SecretRef NameRef `json:"secretRef"`

	// target names the copy. Its namespace is created if it does not exist.
	// +optional
	Target *ChildRef `json:"target,omitempty"`
}

// TailscaleIntegration is for a cluster in which Tailscale's operator runs as NAME-ts, with its API server proxy on.
type TailscaleIntegration struct {
	DevenvIntegration `json:",inline"`

	// tailnet is the tailnet's DNS name, such as tail1234.ts.net.
	Tailnet ObjectName `json:"tailnet"`

	// deviceTag selects further devices to delete with the cluster, besides its operator and that one's proxies.
	// It must be tag:NAME-ts, with the cluster's name. Any other tag may be on other clusters' devices too, so it
	// deletes none.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^tag:[-a-zA-Z0-9]+$`
	DeviceTag string `json:"deviceTag,omitempty"`

	// allowSleep lets the cluster sleep when it seems idle. Connections over the tailnet are not seen, and cannot wake
	// it, so by default it stays awake.
	// +optional
	AllowSleep bool `json:"allowSleep,omitempty"`
}
