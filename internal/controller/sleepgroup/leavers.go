package sleepgroup

import (
	"slices"
	"time"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/pods"
	"dormouse.dev/dormouse/internal/reconcile/workloads"
)

// handOverTime is how long the route keeps a port after a former member's pod has become ready, for Kubernetes to list that pod.
const handOverTime = 5 * time.Second

// routePorts returns the ports of the plan, and those of the workloads that have left the group during a sleep and are still
// starting. Their clients would otherwise be refused meanwhile.
func (p *pass) routePorts() []v1alpha1.RoutePort {
	ports := slices.Clone(p.plan.Ports)
	// The gateway refuses every client of a suspended group.
	if isSuspended(p.group) {
		return ports
	}
	for _, port := range p.earlierPorts {
		isPlanned := slices.ContainsFunc(p.plan.Ports, func(planned v1alpha1.RoutePort) bool { return planned.Port == port.Port })
		if !isPlanned && port.Intercepts != nil && len(ports) < v1alpha1.MaxRoutePorts && p.isStartingAlone(port.Intercepts.Pods.Workload()) {
			ports = append(ports, port)
		}
	}
	return ports
}

// isStartingAlone reports whether the workload with this "Kind/name" is no member, and cannot be reached through its Services yet.
func (p *pass) isStartingAlone(key string) bool {
	shouldRun := func(work *workloads.Workload) bool { return work.Key() == key && work.AwakeReplicas() > 0 }
	isMember := p.any(func(m *member) bool { return m.Key() == key })
	wait := p.untilOverdue()
	if isMember || wait <= 0 || !slices.ContainsFunc(p.contents.Workloads, shouldRun) {
		return false
	}
	for i := range p.contents.Pods {
		if pod := &p.contents.Pods[i]; pods.WorkloadKey(pod) == key && pods.Ready(pod) {
			wait = min(wait, pods.ReadySince(pod).Add(handOverTime).Sub(p.Now))
		}
	}
	if wait > 0 {
		p.RequeueAfter(wait)
	}
	return wait > 0
}
