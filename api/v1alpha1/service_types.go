package v1alpha1

import corev1 "k8s.io/api/core/v1"

// ServiceSpec is Kubernetes' ServiceSpec with metadata added, and without externalIPs and externalName, which would let
// its author intercept others' traffic.
type ServiceSpec struct {
	// labels are added to the Service.
	// +optional
	// +kubebuilder:validation:MaxProperties=64
	Labels map[string]string `json:"labels,omitempty"`

	// annotations are added to the Service.
	// +optional
	// +kubebuilder:validation:MaxProperties=64
	Annotations map[string]string `json:"annotations,omitempty"`

	// type is ClusterIP, the default, NodePort or LoadBalancer.
	// +optional
	// +kubebuilder:validation:Enum=ClusterIP;NodePort;LoadBalancer
	Type corev1.ServiceType `json:"type,omitempty"`

	// ports are as in a Service. Node ports that are left unset stay as the server chose them.
	// +optional
	// +listType=map
	// +listMapKey=port
	// +listMapKey=protocol
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	Ports []corev1.ServicePort `json:"ports,omitempty"`

	// selector defaults to the workload's. It must match the workload's pods.
	// +optional
	// +mapType=atomic
	// +kubebuilder:validation:MaxProperties=64
	Selector map[string]string `json:"selector,omitempty"`

	// clusterIP is chosen by the server when unset. None makes a headless Service, which cannot sleep.
	// +optional
	// +kubebuilder:validation:MaxLength=45
	ClusterIP string `json:"clusterIP,omitempty"`

	// ipFamilies is as in a Service.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=2
	IPFamilies []corev1.IPFamily `json:"ipFamilies,omitempty"`

	// ipFamilyPolicy is as in a Service.
	// +optional
	IPFamilyPolicy *corev1.IPFamilyPolicy `json:"ipFamilyPolicy,omitempty"`

	// sessionAffinity is as in a Service. The gateway honours it too.
	// +optional
	// +kubebuilder:validation:Enum=None;ClientIP
	SessionAffinity corev1.ServiceAffinity `json:"sessionAffinity,omitempty"`

	// sessionAffinityConfig is as in a Service.
	// +optional
	SessionAffinityConfig *corev1.SessionAffinityConfig `json:"sessionAffinityConfig,omitempty"`

	// publishNotReadyAddresses is as in a Service. The gateway only ever dials ready pods.
	// +optional
	PublishNotReadyAddresses bool `json:"publishNotReadyAddresses,omitempty"`

	// externalTrafficPolicy is as in a Service. With sleep, Local means the nodes that run a gateway.
	// +optional
	ExternalTrafficPolicy corev1.ServiceExternalTrafficPolicy `json:"externalTrafficPolicy,omitempty"`

	// internalTrafficPolicy is as in a Service. With sleep, Local means the nodes that run a gateway.
	// +optional
	InternalTrafficPolicy *corev1.ServiceInternalTrafficPolicy `json:"internalTrafficPolicy,omitempty"`

	// trafficDistribution is as in a Service.
	// +optional
	TrafficDistribution *string `json:"trafficDistribution,omitempty"`

	// loadBalancerClass is as in a Service.
	// +optional
	LoadBalancerClass *string `json:"loadBalancerClass,omitempty"`

	// loadBalancerIP is as in a Service.
	// +optional
	LoadBalancerIP string `json:"loadBalancerIP,omitempty"`

	// loadBalancerSourceRanges is as in a Service.
	// +optional
	// +listType=atomic
	LoadBalancerSourceRanges []string `json:"loadBalancerSourceRanges,omitempty"`

	// allocateLoadBalancerNodePorts is as in a Service.
	// +optional
	AllocateLoadBalancerNodePorts *bool `json:"allocateLoadBalancerNodePorts,omitempty"`

	// healthCheckNodePort is as in a Service.
	// +optional
	HealthCheckNodePort int32 `json:"healthCheckNodePort,omitempty"`
}
