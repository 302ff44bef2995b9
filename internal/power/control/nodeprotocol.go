package control

import (
	"net/netip"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// WatchPath is where the controller posts a Watch to a node agent, which answers with Reports. Agents listen on Port too.
const WatchPath = "/v1/watch"

// WatchLease is how long an agent goes on watching a pod after the controller has last named it.
const WatchLease = 5 * time.Minute

// Watch names the pods of one target that run on one node, and says what counts as their use.
type Watch struct {
	Pods []WatchedPod `json:"pods"`
	// Inside lists the addresses whose traffic is not use.
	Inside []netip.Addr `json:"inside,omitempty"`
	// PassiveRequests is the target's spec.sleep.passiveRequests.
	PassiveRequests *v1alpha1.PassiveRequests `json:"passiveRequests,omitempty"`
}

// WatchedPod is one pod to watch.
type WatchedPod struct {
	UID types.UID `json:"uid"`
	// HTTPPorts are known to speak plain HTTP. The agent learns of others from their requests.
	HTTPPorts []uint16 `json:"httpPorts,omitempty"`
	// PassivePorts are those whose traffic is not use.
	PassivePorts []uint16 `json:"passivePorts,omitempty"`
	// ProbePorts are those to which the kubelet sends probes that are not plain HTTP.
	ProbePorts []uint16 `json:"probePorts,omitempty"`
	// ExecProbeTimeout is how long the kubelet's own commands in the pod may run. It is zero if there are none.
	ExecProbeTimeout time.Duration `json:"execProbeTimeout,omitempty"`
}

// Mark applies a policy to one of the pod's ports.
func (p *WatchedPod) Mark(policy v1alpha1.PortPolicy, port int32) {
	if policy.HTTP || policy.WaitingPage {
		p.HTTPPorts = append(p.HTTPPorts, uint16(port))
	}
	if policy.Passive {
		p.PassivePorts = append(p.PassivePorts, uint16(port))
	}
}

// Reports has a Report for each pod of a Watch.
type Reports map[types.UID]Report

// Report is what an agent has seen of one pod. Times are durations, so clocks need not agree.
type Report struct {
	// Failure says why the pod cannot be watched. If it is set, no other field is.
	Failure string `json:"failure,omitempty"`
	// WatchedFor is how long the agent has been watching. It knows nothing of earlier use.
	WatchedFor time.Duration `json:"watchedFor"`
	// Listening lists the TCP ports on which the pod takes connections from the network.
	Listening []uint16 `json:"listening,omitempty"`
	Uses      []Use    `json:"uses,omitempty"`
}

// PodUser is who or what has used a pod. Either field is set, or neither if the agent could not tell.
type PodUser struct {
	Address netip.Addr `json:"address,omitzero"`
	// Session is SessionExec or SessionPortForward.
	Session string `json:"session,omitempty"`
}

// The ways to use a pod through the kubelet.
const (
	SessionExec        = "kubectl exec"
	SessionPortForward = "kubectl port-forward"
)

// Use is one user's use of a pod.
type Use struct {
	PodUser `json:",inline"`
	// Open counts its connections and commands that are under way.
	Open int `json:"open,omitempty"`
	// IdleFor is the time since it last sent or got anything.
	IdleFor time.Duration `json:"idleFor"`
}
