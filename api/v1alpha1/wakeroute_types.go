package v1alpha1

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// WakeRoute is the record that the controller and the gateways share about one
// object that can sleep. Only they write it.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.spec.phase`
// +kubebuilder:printcolumn:name="Epoch",type=integer,JSONPath=`.spec.epoch`
// +kubebuilder:printcolumn:name="Gateway",type=string,JSONPath=`.status.gateway.name`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type WakeRoute struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec is written by the reconciler of the target's kind.
	Spec WakeRouteSpec `json:"spec"`

	// status is written by the route reconciler and the gateways.
	// +optional
	Status WakeRouteStatus `json:"status,omitzero"`
}

// WakeRouteList is a list of WakeRoutes.
//
// +kubebuilder:object:root=true
type WakeRouteList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []WakeRoute `json:"items"`
}

// MaxRoutePorts is how many ports one WakeRoute can have.
const MaxRoutePorts = 256

// WakeRouteSpec tells the gateways what to do with a target's connections.
type WakeRouteSpec struct {
	Gate `json:",inline"`

	// target is the object that sleeps.
	Target TargetRef `json:"target"`

	// service names the target's Service. A Service that the target does not own is not changed.
	// +optional
	Service string `json:"service,omitempty"`

	// ports are the ports that go through the gateway.
	// +optional
	// +listType=map
	// +listMapKey=port
	// +kubebuilder:validation:MaxItems=256
	Ports []RoutePort `json:"ports,omitempty"`

	// backend says where connections go.
	Backend Backend `json:"backend"`

	// allowFrom is the target's spec.sleep.allowFrom.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	AllowFrom []Source `json:"allowFrom,omitempty"`

	// passiveRequests is the target's spec.sleep.passiveRequests.
	// +optional
	PassiveRequests *PassiveRequests `json:"passiveRequests,omitempty"`

	// holdTimeout is how long a connection may wait.
	HoldTimeout Duration `json:"holdTimeout"`

	// failure says why the target cannot start. While it is set, connections are not held.
	// +optional
	Failure string `json:"failure,omitempty"`

	// group describes the workloads that wake together, if the target is or belongs to a group.
	// +optional
	Group *RouteGroup `json:"group,omitempty"`

	// withdrawnAt is set shortly before the route is deleted. It then has no EndpointSlices, but keeps its NetworkPolicies.
	// +optional
	WithdrawnAt *metav1.Time `json:"withdrawnAt,omitempty"`
}

// PodsOf returns the pods behind one of the ports, or nil if its backend is not pods.
func (s *WakeRouteSpec) PodsOf(port *RoutePort) *PodBackend {
	if port.Intercepts != nil {
		return &port.Intercepts.Pods
	}
	return s.Backend.Pods
}

// Intercepts reports whether any of the ports is intercepted.
func (s *WakeRouteSpec) Intercepts() bool {
	return slices.ContainsFunc(s.Ports, func(port RoutePort) bool { return port.Intercepts != nil })
}

// RouteGroup is several workloads that wake together.
type RouteGroup struct {
	// name is the group's, for the waiting page.
	Name string `json:"name"`

	// parts are its workloads, in the order in which they start.
	// +optional
	// +listType=atomic
	Parts []Part `json:"parts,omitempty"`

	// inside lists, as KIND/NAME, the workloads whose connections are not use. A CronJob stands for its Jobs.
	// +optional
	// +listType=atomic
	Inside []string `json:"inside,omitempty"`

	// wakeSeconds is how long its last wake took.
	// +optional
	WakeSeconds int32 `json:"wakeSeconds,omitempty"`
}

// Part returns the part that runs a workload. It is empty if there is none, or if g is nil.
func (g *RouteGroup) Part(workload string) Part {
	if g != nil {
		for _, part := range g.Parts {
			if part.Workload == workload {
				return part
			}
		}
	}
	return Part{}
}

// Part is one workload of a group.
type Part struct {
	// name is what the waiting page calls it.
	Name string `json:"name"`

	// workload is KIND/NAME.
	Workload string `json:"workload"`

	// awaited holds the clients from outside the group until this part is ready.
	// +optional
	Awaited bool `json:"awaited,omitempty"`

	// notListening says that its pods are not to be taken for ready yet. They have no readiness probe, and no port is open.
	// +optional
	NotListening bool `json:"notListening,omitempty"`

	// failed says that it cannot start, so that connections to it are not held.
	// +optional
	Failed bool `json:"failed,omitempty"`
}

// Phase is what the gateways do with a new connection.
//
// +kubebuilder:validation:Enum=Awake;Draining;Asleep;Stopped
type Phase string

const (
	// PhaseAwake forwards the connection.
	PhaseAwake Phase = "Awake"
	// PhaseDraining holds the connection and requests a wake, which cancels the sleep.
	PhaseDraining Phase = "Draining"
	// PhaseAsleep holds the connection and requests a wake.
	PhaseAsleep Phase = "Asleep"
	// PhaseStopped refuses the connection.
	PhaseStopped Phase = "Stopped"
)

// Gate is the state machine of sleeping and waking.
type Gate struct {
	// phase is Awake, Draining, Asleep or Stopped.
	Phase Phase `json:"phase"`

	// epoch increases whenever the gate closes. A wake request is valid only for the epoch that it names.
	Epoch int64 `json:"epoch"`

	// sleep records why the target went to sleep. It is kept through a stop, and only a wake removes it.
	// +optional
	Sleep *Sleep `json:"sleep,omitempty"`

	// lastWake is the wake that last opened the gate.
	// +optional
	LastWake *Wake `json:"lastWake,omitempty"`

	// retired lists pods from before lastWake. A gateway whose pod cache is stale must not dial them.
	// +optional
	// +listType=atomic
	Retired []types.UID `json:"retired,omitempty"`
}

// Sleep records why a target went to sleep.
type Sleep struct {
	// reason is Idle or SleepRequested.
	Reason string `json:"reason"`

	// message explains the reason in words.
	Message string `json:"message"`
}

// TargetRef names an object of this API in the same namespace.
type TargetRef struct {
	// kind is the target's kind.
	// +kubebuilder:validation:MaxLength=63
	Kind string `json:"kind"`

	// name is the target's name.
	// +kubebuilder:validation:MaxLength=253
	Name string `json:"name"`
}

// RoutePort is one TCP port of a target.
type RoutePort struct {
	PortPolicy `json:",inline"`

	// name is the port's name in the Service.
	// +optional
	Name string `json:"name,omitempty"`

	// targetPort is the backend's port.
	TargetPort int32 `json:"targetPort"`

	// targetPortName is the name that the pods give that port, if any.
	// +optional
	TargetPortName string `json:"targetPortName,omitempty"`

	// adb says that the port speaks ADB. Its clients stay attached through a sleep, and only their streams count as
	// use.
	// +optional
	ADB bool `json:"adb,omitempty"`

	// intercepts is set for a port of a Service that the target does not own. That Service leads to the gateway only
	// from a sleep until its pods are ready again. port is then just a number that is unique in the route.
	// +optional
	Intercepts *InterceptedPort `json:"intercepts,omitempty"`
}

// ServicePort returns the port's number in its Service.
func (p *RoutePort) ServicePort() int32 {
	if p.Intercepts != nil {
		return p.Intercepts.Port
	}
	return p.Port
}

// InterceptedPort is a port of somebody else's Service.
type InterceptedPort struct {
	// service names the Service.
	Service string `json:"service"`

	// port is the Service's port.
	Port int32 `json:"port"`

	// pods are the pods that it selects.
	Pods PodBackend `json:"pods"`
}

// Backend says how to reach a target. It has one field for each way of doing so.
type Backend struct {
	// pods dials the pods of a workload.
	// +optional
	Pods *PodBackend `json:"pods,omitempty"`

	// machine dials a virtual machine, through its host's agent.
	// +optional
	Machine *MachineBackend `json:"machine,omitempty"`
}

// MachineBackend is one Instance.
type MachineBackend struct {
	// fleet names its host.
	Fleet string `json:"fleet"`

	// id is the Instance's status.id.
	ID types.UID `json:"id"`
}

// PodBackend is the pods that one object controls.
type PodBackend struct {
	// kind is the controller's kind. A Deployment stands for its ReplicaSets.
	Kind string `json:"kind"`

	// name is the controller's name.
	Name string `json:"name"`

	// labels are the pods' labels, against which NetworkPolicies are evaluated while no pod exists.
	// +optional
	Labels map[string]string `json:"labels,omitempty"`

	// selector restricts the backend to the controller's pods that have these labels.
	// +optional
	Selector map[string]string `json:"selector,omitempty"`

	// probePorts are the pods' ports that their startup and readiness probes use, which the gateway dials too.
	// +optional
	// +listType=set
	ProbePorts []int32 `json:"probePorts,omitempty"`

	// ipFamily is the IP family in which to dial the pods. Defaults to that of their first address.
	// +optional
	IPFamily corev1.IPFamily `json:"ipFamily,omitempty"`

	// sticky sends each client address to the same pod.
	// +optional
	Sticky bool `json:"sticky,omitempty"`
}

// Workload returns the controller's "Kind/name".
func (b *PodBackend) Workload() string { return b.Kind + "/" + b.Name }

// WakeRouteStatus says how the route is published, and carries the gateways' requests.
type WakeRouteStatus struct {
	// conditions has Ready, which is true when every gateway replica listens and the Service routes to them.
	// +optional
	// +listType=map
	// +listMapKey=type
	// +kubebuilder:validation:MaxItems=16
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// gateway names the Service of the gateway that serves this route.
	// +optional
	Gateway *ChildRef `json:"gateway,omitempty"`

	// listeners gives the gateway's port for each of the target's.
	// +optional
	// +listType=map
	// +listMapKey=port
	// +kubebuilder:validation:MaxItems=256
	Listeners []Listener `json:"listeners,omitempty"`

	// wakeRequest is the latest wake that a gateway asked for.
	// +optional
	WakeRequest *WakeRequest `json:"wakeRequest,omitempty"`

	// leases are the keep-awake leases of the target's pods.
	// +optional
	// +listType=map
	// +listMapKey=actor
	// +kubebuilder:validation:MaxItems=64
	Leases []Override `json:"leases,omitempty"`

	// closedPort is a backend port on which a running pod keeps refusing a gateway's connections.
	// +optional
	ClosedPort int32 `json:"closedPort,omitempty"`

	// refusals are the latest clients that a gateway refused, newest first.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=5
	Refusals []Refusal `json:"refusals,omitempty"`

	// adb is the device's latest ADB handshake. The gateways replay it while the device sleeps.
	// +optional
	ADB *ADBGreeting `json:"adb,omitempty"`
}

// ADBGreeting is a device's answer to a new adb client.
type ADBGreeting struct {
	// secured is true if the device asked for keys or TLS. A gateway then cannot answer on its behalf.
	Secured bool `json:"secured"`

	// version is the ADB protocol version.
	Version int64 `json:"version"`

	// maxPayload is the size of the largest message that the device accepts.
	MaxPayload int64 `json:"maxPayload"`

	// banner names the device and its features.
	// +kubebuilder:validation:MaxLength=4096
	Banner string `json:"banner"`
}

// Listener maps a target's port to a gateway's.
type Listener struct {
	// port is the Service's port.
	Port int32 `json:"port"`

	// gatewayPort is the port on every replica of the gateway.
	GatewayPort int32 `json:"gatewayPort"`
}

// WakeRequest asks for the gate to be opened.
type WakeRequest struct {
	// epoch is the epoch in which the gateway found the gate closed.
	Epoch int64 `json:"epoch"`

	// source names the client that is waiting.
	Source string `json:"source"`
}
