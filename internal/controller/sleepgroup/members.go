package sleepgroup

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/power/control"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

const (
	// listenRecheck is how often the node agents are asked whether a pod with no readiness probe has begun to listen.
	listenRecheck = 50 * time.Millisecond
	// podCreationTimeout is how long a StatefulSet may have no pod. Unlike a Deployment, it does not say if one was refused.
	podCreationTimeout = 10 * time.Second
)

// member is a Member with what one pass has observed of it.
type member struct {
	*Member
	// before is its entry in the stored status. It is empty for a new member.
	before v1alpha1.GroupMember
	// earlier is StartsAfter.
	earlier []*member

	readyPods int32
	// isSilent is true if it has no readiness probe, and is not known to listen on any port of its Services.
	isSilent bool
	// isUp is true if it can answer a client.
	isUp bool
	// problem says why its rollout is not complete, or is nil.
	problem *health.Problem
	// waitsFor says why it has not been started or stopped yet, or is "".
	waitsFor string
}

func (m *member) hasLivePod() bool {
	return slices.ContainsFunc(m.Pods, func(pod corev1.Pod) bool { return pod.DeletionTimestamp == nil })
}

func (m *member) isStalled() bool { return m.problem != nil && m.problem.Stalled }

// hasFailed reports whether it cannot start, or waits for one that cannot.
func (m *member) hasFailed() bool {
	return !m.isUp && (m.isStalled() || m.Replicas == 0 && slices.ContainsFunc(m.earlier, (*member).hasFailed))
}

func (p *pass) observeMembers(ctx context.Context) (err error) {
	p.contents, err = Read(ctx, p.Client, p.group.Namespace)
	if err != nil {
		return err
	}
	p.earlierPorts, err = power.PortsSoFar(ctx, p.Client, p.group)
	if err != nil {
		return err
	}
	p.plan = NewPlan(p.group, p.contents, p.earlierPorts)

	observed := map[*Member]*member{}
	for _, planned := range p.plan.Members {
		m := &member{Member: planned}
		for _, entry := range p.Stored.Status.Members {
			if entry.Workload == m.Key() {
				m.before = entry
			}
		}
		for _, earlier := range planned.StartsAfter {
			m.earlier = append(m.earlier, observed[earlier])
		}
		p.diagnose(m)
		observed[planned] = m
		p.members = append(p.members, m)
	}
	p.checkListening(ctx)
	for _, m := range p.members {
		awaitsPort := m.isSilent && p.isWaking() && !m.before.NeverReady
		m.isUp = m.Replicas > 0 && (m.readyPods > 0 && !awaitsPort || m.Kind == v1alpha1.WorkloadCronJob)
		if awaitsPort && m.readyPods > 0 && m.Replicas > 0 {
			p.RequeueAfter(max(listenRecheck, p.Now.Sub(p.wakeStart())/50))
		}
	}
	return nil
}

func (p *pass) diagnose(m *member) {
	if m.Replicas == 0 {
		return
	}
	for i := range m.Pods {
		if pods.Ready(&m.Pods[i]) {
			m.readyPods++
		}
	}
	diagnosis := pods.Diagnose(m.Pods, p.Now, power.HoldTimeout(p.group))
	p.RequeueAfter(diagnosis.Recheck)
	m.problem = m.RolloutProblem(diagnosis.Problem)
	if m.Paused && m.readyPods > 0 {
		// It serves, and its owner means the rollout to stay where it is.
		m.problem = nil
	}

	if m.Kind != v1alpha1.WorkloadStatefulSet || len(m.Pods) > 0 {
		return
	}
	p.RequeueAfter(podCreationTimeout)
	wasStarted := m.before.State == v1alpha1.StateStarting && p.Now.Sub(m.before.Since.Time) >= podCreationTimeout
	if wasStarted || m.before.State == v1alpha1.StateFailed {
		m.problem = health.Stalled(v1alpha1.ReasonPodsRefused,
			"no pod has been created, as when a quota or a policy refuses it; see why with: kubectl describe -n %s statefulset/%s",
			p.group.Namespace, m.Object.GetName())
	}
}

// checkListening finds out which members with no readiness probe really serve. Kubernetes calls their pods ready as soon as they
// have started, which for a database can be long before it takes a connection. Without a node agent, Kubernetes is believed.
func (p *pass) checkListening(ctx context.Context) {
	direct := &power.Direct{Inside: p.memberPods()}
	var unprobed []*member
	for _, m := range p.members {
		if len(m.targetPorts()) == 0 || pods.HasReadinessProbe(&m.Template.Spec) {
			continue
		}
		m.isSilent = m.readyPods == 0
		if m.readyPods > 0 {
			unprobed = append(unprobed, m)
			direct.Pods = append(direct.Pods, m.Pods...)
		}
	}
	if len(unprobed) == 0 {
		return
	}
	reports, err := p.governor.Watch(ctx, direct, p.group.GetPowerSpec().Sleep, p.plan.Ports)
	for _, m := range unprobed {
		m.isSilent = err == nil && !slices.ContainsFunc(m.Pods, func(pod corev1.Pod) bool { return m.listens(reports[pod.UID]) })
	}
}

func (m *member) listens(report control.Report) bool {
	return report.Failure != "" || slices.ContainsFunc(m.targetPorts(), func(port int32) bool {
		return slices.Contains(report.Listening, uint16(port))
	})
}

// targetPorts returns the TCP ports of its pods to which its Services lead.
func (m *member) targetPorts() (ports []int32) {
	for _, service := range m.Services {
		for _, port := range service.Spec.Ports {
			if number, _ := pods.ResolvePort(&m.Template.Spec, port.TargetPort); number != 0 && port.Protocol == corev1.ProtocolTCP {
				ports = append(ports, number)
			}
		}
	}
	return ports
}

// wakeStart returns when the latest wake began. For a group that is still resting, the next could begin now.
func (p *pass) wakeStart() time.Time {
	status := &p.Stored.Status
	switch {
	case power.IsResting(status.State):
		return p.Now
	case status.LastWake != nil:
		return status.LastWake.Time.Time
	}
	return p.group.CreationTimestamp.Time
}

func (p *pass) untilOverdue() time.Duration {
	return p.wakeStart().Add(power.HoldTimeout(p.group)).Sub(p.Now)
}

// isWaking reports whether a wake is under way or yet to come.
func (p *pass) isWaking() bool {
	status := &p.Stored.Status
	hasSlept := status.LastWake != nil || power.IsResting(status.State) || p.any(func(m *member) bool { return m.Record() != nil })
	return hasSlept && !status.State.Serves() && p.untilOverdue() > 0
}

// hasGivenUpOn reports whether the group no longer waits for a member that is not up. One that cannot start is still waited for,
// since its clients would only crash, unless Dormouse is about to leave.
func (p *pass) hasGivenUpOn(m *member) bool {
	return m.before.NeverReady || p.untilOverdue() <= 0 || m.isStalled() && (p.leaving || m.isUp)
}

// partOf describes a member to the gateway.
func (p *pass) partOf(m *member) v1alpha1.Part {
	isExpected := p.isWaking() && !m.before.NeverReady
	return v1alpha1.Part{
		Name:         m.Object.GetName(),
		Workload:     m.Key(),
		Awaited:      isExpected && len(m.Services) > 0 && !m.hasFailed(),
		NotListening: isExpected && m.isSilent,
		Failed:       m.hasFailed(),
	}
}
