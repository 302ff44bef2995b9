package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// The keys of a Devenv's kubeconfig Secret.
const (
	// KubeconfigKey has an admin kubeconfig. For a hosted Devenv, it works from pods in the host cluster.
	KubeconfigKey = "config"
	// TailnetKubeconfigKey is present with the Tailscale integration. Its kubeconfig contains no credentials.
	TailnetKubeconfigKey = "tailnet"
)

// Pool names one of a cluster's three node pools.
type Pool string

// The pools.
const (
	PoolControl Pool = "control"
	PoolWorker  Pool = "worker"
	PoolGPU     Pool = "gpu"
)

// DevenvStatus is the observed state of a Devenv, and the record of its nodes. A node is listed from before it is
// created until it is gone.
type DevenvStatus struct {
	CommonStatus   `json:",inline"`
	PowerStatus    `json:",inline"`
	LifetimeStatus `json:",inline"`

	// provider is copied from the spec.
	// +optional
	Provider DevenvProvider `json:"provider,omitempty"`

	// cloudProvider is copied from the spec.
	// +optional
	CloudProvider Word `json:"cloudProvider,omitempty"`

	// k8sVersion is the latest version that any part of the control plane has been started with.
	// +optional
	// +kubebuilder:validation:MaxLength=12
	K8sVersion string `json:"k8sVersion,omitempty"`

	// servedVersion is the latest version that the whole control plane has run. The next upgrade waits until it equals
	// k8sVersion.
	// +optional
	ServedVersion string `json:"servedVersion,omitempty"`

	// ipAddress is the IP address or host name of the API server from outside the host cluster, if it has one.
	// +optional
	IPAddress string `json:"ipAddress,omitempty"`

	// kubeconfigRef names the Secret with its kubeconfigs.
	// +optional
	KubeconfigRef *NameRef `json:"kubeconfigRef,omitempty"`

	// controlPlane lists the control plane's machines or, when hosted, its pods.
	// +optional
	// +listType=atomic
	ControlPlane []DevenvNode `json:"controlPlane,omitempty"`

	// workers lists the worker pool.
	// +optional
	// +listType=atomic
	Workers []DevenvNode `json:"workers,omitempty"`

	// gpus lists the GPU pool.
	// +optional
	// +listType=atomic
	GPUs []DevenvNode `json:"gpus,omitempty"`

	// pendingDeletion lists the nodes that are being drained or deleted.
	// +optional
	// +listType=atomic
	PendingDeletion []LeavingNode `json:"pendingDeletion,omitempty"`

	// ctrlReplicas counts the control plane nodes that were ready when the cluster was last awake.
	// +optional
	CtrlReplicas int32 `json:"ctrlReplicas"`

	// workerReplicas counts the workers that were ready when the cluster was last awake.
	// +optional
	WorkerReplicas int32 `json:"workerReplicas"`

	// gpuReplicas counts the GPU nodes that were ready when the cluster was last awake.
	// +optional
	GPUReplicas int32 `json:"gpuReplicas"`

	// ctrlSelector is the control plane's selector, after defaults.
	// +optional
	CtrlSelector Word `json:"ctrlSelector,omitempty"`

	// workerSelector is the worker pool's selector, after defaults.
	// +optional
	WorkerSelector Word `json:"workerSelector,omitempty"`

	// gpuSelector is the GPU pool's selector, after defaults.
	// +optional
	GPUSelector Word `json:"gpuSelector,omitempty"`

	// services lists the first 100 NodePort and LoadBalancer Services inside the cluster.
	// +optional
	// +listType=atomic
	Services []DevenvService `json:"services,omitempty"`

	// bootstrapped is a digest of the bootstrap manifests that were last applied.
	// +optional
	Bootstrapped string `json:"bootstrapped,omitempty"`

	// tailnet is set while the cluster has the integration tailscale.
	// +optional
	Tailnet *TailnetStatus `json:"tailnet,omitempty"`
}

// TailnetStatus is what a cluster has in its tailnet.
type TailnetStatus struct {
	// proxies lists the IDs of the devices that the cluster's Tailscale operator runs, so that they can be removed from
	// the tailnet once the cluster is gone.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=500
	Proxies []string `json:"proxies,omitempty"`
}

// Nodes returns the list of a pool's nodes, or nil for an unknown pool.
func (s *DevenvStatus) Nodes(pool Pool) *[]DevenvNode {
	return map[Pool]*[]DevenvNode{PoolControl: &s.ControlPlane, PoolWorker: &s.Workers, PoolGPU: &s.GPUs}[pool]
}

// DevenvNode is one machine of a cluster.
type DevenvNode struct {
	// name is the name of the node's Instance, pod or Crossplane claim.
	Name string `json:"name"`

	// createdAt is when the node was requested.
	CreatedAt metav1.Time `json:"createdAt"`

	// revision identifies the settings that the node was created from. An outdated node is replaced.
	// +optional
	Revision string `json:"revision,omitempty"`

	// uid is the provider's ID for the node, once it exists.
	// +optional
	UID string `json:"uid,omitempty"`

	// hostname is the name of its Node object, if that differs from name.
	// +optional
	Hostname string `json:"hostname,omitempty"`

	// borrowed is true for a machine that already existed, and is returned instead of destroyed.
	// +optional
	Borrowed bool `json:"borrowed,omitempty"`

	// joined is true once the node has been ready.
	// +optional
	Joined bool `json:"joined,omitempty"`

	// ready is whether the node was ready when the cluster was last awake.
	// +optional
	Ready bool `json:"ready,omitempty"`

	// address is the node's internal IP address.
	// +optional
	Address string `json:"address,omitempty"`

	// version is the node's Kubernetes version.
	// +optional
	Version string `json:"version,omitempty"`

	// labels are the first 32 labels of its Node object.
	// +optional
	Labels map[string]string `json:"labels,omitempty"`
}

// LeavingNode is a node that is drained, and then removed.
type LeavingNode struct {
	DevenvNode `json:",inline"`

	// pool is the pool that the node belonged to.
	Pool Pool `json:"pool"`

	// since is when the node was chosen for removal.
	Since metav1.Time `json:"since"`

	// drained is true once its pods are gone. After that, scaling up no longer takes it back.
	// +optional
	Drained bool `json:"drained,omitempty"`
}

// DevenvService is a Service that a cluster exposes.
type DevenvService struct {
	// name is NAMESPACE/NAME.
	Name string `json:"name"`

	// address is the address of its load balancer, if it has one.
	// +optional
	Address string `json:"address,omitempty"`

	// ports are as kubectl shows them, such as 80:30080/TCP.
	// +optional
	Ports string `json:"ports,omitempty"`
}
