package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// The keys of a Devenv's kubeconfig Secret.
const (
	// KubeconfigKey is an administrator's. A hosted cluster's works from the pods of this one.
	KubeconfigKey = "config"
	// TailnetKubeconfigKey is there with the Tailscale integration, and holds no credentials.
	TailnetKubeconfigKey = "tailnet"
)

// Pool is one of a cluster's three.
type Pool string

// The pools.
const (
	PoolControl Pool = "control"
	PoolWorker  Pool = "worker"
	PoolGPU     Pool = "gpu"
)

// DevenvStatus is also the record of which nodes a cluster has. A node is listed before it is made, and until it has gone.
type DevenvStatus struct {
	CommonStatus `json:",inline"`
	PowerStatus  `json:",inline"`

	// provider is the spec's.
	// +optional
	Provider DevenvProvider `json:"provider,omitempty"`

	// cloudProvider is the spec's.
	// +optional
	CloudProvider Word `json:"cloudProvider,omitempty"`

	// k8sVersion is the one that any of the control plane has been started with.
	// +optional
	// +kubebuilder:validation:MaxLength=12
	K8sVersion string `json:"k8sVersion,omitempty"`

	// servedVersion is the latest that all of the control plane has run. The next upgrade waits until the two are equal.
	// +optional
	ServedVersion string `json:"servedVersion,omitempty"`

	// ipAddress is the address, or the host name, at which the API server is reached from outside this cluster, if it is.
	// +optional
	IPAddress string `json:"ipAddress,omitempty"`

	// kubeconfigRef names the Secret with its kubeconfigs.
	// +optional
	KubeconfigRef *NameRef `json:"kubeconfigRef,omitempty"`

	// controlPlane lists its machines or, when hosted, its pods.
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

	// pendingDeletion lists the nodes that are on their way out.
	// +optional
	// +listType=atomic
	PendingDeletion []LeavingNode `json:"pendingDeletion,omitempty"`

	// ctrlReplicas counts the nodes of that pool that were ready when it was last awake.
	// +optional
	CtrlReplicas int32 `json:"ctrlReplicas"`

	// workerReplicas is the same for the worker pool.
	// +optional
	WorkerReplicas int32 `json:"workerReplicas"`

	// gpuReplicas is the same for the GPU pool.
	// +optional
	GPUReplicas int32 `json:"gpuReplicas"`

	// ctrlSelector is the one in force.
	// +optional
	CtrlSelector Word `json:"ctrlSelector,omitempty"`

	// workerSelector is the one in force.
	// +optional
	WorkerSelector Word `json:"workerSelector,omitempty"`

	// gpuSelector is the one in force.
	// +optional
	GPUSelector Word `json:"gpuSelector,omitempty"`

	// services lists the first 100 Services inside that are of the types NodePort and LoadBalancer.
	// +optional
	// +listType=atomic
	Services []DevenvService `json:"services,omitempty"`

	// bootstrapped identifies the manifests that have been applied.
	// +optional
	Bootstrapped string `json:"bootstrapped,omitempty"`
}

// Nodes returns the list of a pool.
func (s *DevenvStatus) Nodes(pool Pool) *[]DevenvNode {
	return map[Pool]*[]DevenvNode{PoolControl: &s.ControlPlane, PoolWorker: &s.Workers, PoolGPU: &s.GPUs}[pool]
}

// DevenvNode is one machine of a cluster.
type DevenvNode struct {
	// name is that of its Instance, its pod or its claim.
	Name string `json:"name"`

	// createdAt is when it was asked for.
	CreatedAt metav1.Time `json:"createdAt"`

	// revision identifies what it is made from. One that is out of date is replaced.
	// +optional
	Revision string `json:"revision,omitempty"`

	// uid is its provider's id of it, once it exists.
	// +optional
	UID string `json:"uid,omitempty"`

	// hostname names its Node, where that differs from name.
	// +optional
	Hostname string `json:"hostname,omitempty"`

	// borrowed is true for a machine that was there before, and is given back instead of destroyed.
	// +optional
	Borrowed bool `json:"borrowed,omitempty"`

	// joined is true once it has been ready.
	// +optional
	Joined bool `json:"joined,omitempty"`

	// ready is as it was when the cluster was last awake.
	// +optional
	Ready bool `json:"ready,omitempty"`

	// address is its own, within the cluster.
	// +optional
	Address string `json:"address,omitempty"`

	// version is that of its Kubernetes.
	// +optional
	Version string `json:"version,omitempty"`

	// labels are the first 32 of its Node's.
	// +optional
	Labels map[string]string `json:"labels,omitempty"`
}

// LeavingNode is a node that is drained, and then removed.
type LeavingNode struct {
	DevenvNode `json:",inline"`

	// pool is the one that it has left.
	Pool Pool `json:"pool"`

	// since is when it was chosen.
	Since metav1.Time `json:"since"`

	// drained is true once its pods have gone. From then on it cannot be called back.
	// +optional
	Drained bool `json:"drained,omitempty"`
}

// DevenvService is a Service that a cluster exposes.
type DevenvService struct {
	// name is NAMESPACE/NAME.
	Name string `json:"name"`

	// address is its load balancer's, if it has one.
	// +optional
	Address string `json:"address,omitempty"`

	// ports are as kubectl shows them, such as 80:30080/TCP.
	// +optional
	Ports string `json:"ports,omitempty"`
}
