package sleepgroup

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/pods"
	"dormouse.dev/dormouse/internal/reconcile/workloads"
)

// maxExceptions keeps status small in a namespace that is full of bare pods.
const maxExceptions = 50

// report adds what is wrong with the group and its members.
func (p *pass) report(verdict power.Verdict) {
	if p.scaleConflict() {
		tool := p.group.Status.ScaleResetBy
		p.Report.Add(health.Stalled(v1alpha1.ReasonScaleConflict,
			"%s keeps resetting the scale of its workloads, so the group has stopped sleeping; %s; "+
				"then run: dormouse sleep -n %s sleepgroup/%s",
			tool, workloads.IgnoreRule(tool, p.group.Spec.CronJobs), p.group.Namespace, p.group.Name))
	}
	for _, problem := range p.plan.Problems {
		p.Report.Add(problem)
	}
	if verdict.Mode != power.Awake {
		return
	}
	for _, m := range p.members {
		problem := m.problem
		if problem == nil && !m.isUp {
			problem = health.Waiting(v1alpha1.ReasonRollingOut, "%s", cmp.Or(m.waitsFor, "waiting for its pods"))
		}
		if problem != nil {
			p.Report.Add(&health.Problem{Reason: problem.Reason, Message: m.Key() + ": " + problem.Message, Stalled: problem.Stalled})
		}
	}
}

// Describe fills in the members, the Services and the condition Covered.
func (p *pass) Describe(verdict power.Verdict, _ *health.Problem) power.Outcome {
	status := &p.group.Status
	outcome := power.Outcome{
		Backend:      p.backendState(),
		State:        v1alpha1.StateRunning,
		Requests:     corev1.ResourceList{},
		TimesWakes:   true,
		ReadyReason:  v1alpha1.ReasonAvailable,
		ReadyMessage: health.Count(len(p.members), "workload") + " available",
	}
	if verdict.Mode != power.Awake {
		outcome.ReadyReason = ""
		if len(p.members) == 0 {
			outcome.Backend = power.BackendGone
		}
	}

	status.Members = nil
	var awaited []string
	for _, m := range p.members {
		entry := p.entryOf(m, verdict)
		status.Members = append(status.Members, entry)
		isKnownBroken := entry.NeverReady && m.Replicas > 0
		if !m.isUp && !isKnownBroken {
			awaited = append(awaited, m.Object.GetName())
		}
		if m.Kind != v1alpha1.WorkloadCronJob {
			pods.AddRequests(outcome.Requests, verdict.Defaults.Requests(&m.Template.Spec, m.AwakeReplicas()))
		}
	}
	if len(awaited) > 0 {
		outcome.State = v1alpha1.StateStarting
		outcome.Awaits = "waiting for " + health.Some(awaited)
	}
	for _, cronJob := range p.plan.CronJobs {
		status.Members = append(status.Members, v1alpha1.GroupMember{
			Workload: cronJob.Key(),
			State:    v1alpha1.StateScheduled,
			Why:      "each run wakes the group",
			Since:    cronJob.Object.GetCreationTimestamp(),
		})
	}
	p.describeServices()
	p.describeExceptions(verdict)
	return outcome
}

func (p *pass) entryOf(m *member, verdict power.Verdict) v1alpha1.GroupMember {
	entry := v1alpha1.GroupMember{Workload: m.Key(), Why: m.waitsFor, Since: m.before.Since, NeverReady: m.before.NeverReady}
	for _, earlier := range m.earlier {
		entry.StartsAfter = append(entry.StartsAfter, earlier.Key())
	}
	switch {
	case m.Replicas == 0 && verdict.Mode == power.Awake:
		entry.State = v1alpha1.StatePending
	case m.Replicas == 0 && len(m.Pods) > 0:
		entry.State = v1alpha1.StateFallingAsleep
	case m.Replicas == 0:
		entry.State = v1alpha1.StateAsleep
	case m.Kind == v1alpha1.WorkloadCronJob:
		entry.State = v1alpha1.StateScheduled
	case m.isUp && verdict.Mode == power.Awake && verdict.Doze.Dozing:
		entry.State = v1alpha1.StateDozing
	case m.isUp:
		entry.State = v1alpha1.StateRunning
	case m.isStalled():
		entry.State = v1alpha1.StateFailed
	default:
		entry.State = v1alpha1.StateStarting
	}
	if m.problem != nil && m.problem.Reason != v1alpha1.ReasonRollingOut {
		entry.Why = health.Clip(m.problem.Message)
	}
	if entry.State != m.before.State {
		entry.Since = metav1.NewTime(p.Now).Rfc3339Copy()
	}

	switch {
	case m.Replicas == 0 || verdict.Mode != power.Awake:
	case m.isUp && !m.isSilent:
		entry.NeverReady = false
	case !p.isWaking():
		// A quota or a full cluster says nothing about the member itself, so the next wake waits for it again.
		entry.NeverReady = m.isUp || m.isStalled() && slices.Contains(pods.Faults, m.problem.Reason)
	}
	return entry
}

// describeServices lists the ports that wake the group. Its address is that of a front end, which starts last.
func (p *pass) describeServices() {
	status := &p.group.Status
	status.Services = Services(p.group.Namespace, p.plan)
	status.Address = ""
	for _, m := range p.members {
		for i, port := range p.plan.Ports {
			if port.Intercepts.Pods.Workload() == m.Key() && (status.Address == "" || port.HTTP) {
				status.Address = status.Services[i].Address
				break
			}
		}
	}
}

// Services describes each of the plan's ports.
func Services(namespace string, plan *Plan) (services []v1alpha1.GroupService) {
	for _, port := range plan.Ports {
		address := fmt.Sprintf("%s.%s:%d", port.Intercepts.Service, namespace, port.Intercepts.Port)
		services = append(services, v1alpha1.GroupService{Address: address, ConnectPort: port.Port})
	}
	return services
}

func (p *pass) describeExceptions(verdict power.Verdict) {
	if verdict.Mode != power.Awake {
		p.exceptDeleted()
	}
	exceptions := p.plan.Exceptions[:min(len(p.plan.Exceptions), maxExceptions)]
	p.group.Status.Exceptions = exceptions
	if len(exceptions) == 0 {
		p.Conditions().Set(v1alpha1.ConditionCovered, true, v1alpha1.ReasonAllCovered,
			"everything that it selects sleeps and wakes with it")
		return
	}
	message := exceptions[0].Object + " " + exceptions[0].Message
	if more := len(p.plan.Exceptions) - 1; more > 0 {
		message += fmt.Sprintf("; status.exceptions has %d more", more)
	}
	p.Conditions().Set(v1alpha1.ConditionCovered, false, exceptions[0].Reason, message)
}

// exceptDeleted lists the members that have been deleted during this sleep, until the next wake. Nobody would otherwise notice.
func (p *pass) exceptDeleted() {
	var deleted []string
	for _, entry := range p.Stored.Status.Members {
		deleted = append(deleted, entry.Workload)
	}
	for _, exception := range p.Stored.Status.Exceptions {
		if exception.Reason == v1alpha1.ReasonWorkloadNotFound {
			deleted = append(deleted, exception.Object)
		}
	}
	slices.Sort(deleted)
	for _, key := range slices.DeleteFunc(deleted, p.contents.Has) {
		if !slices.Contains(p.group.Spec.Workloads, v1alpha1.WorkloadName(key)) {
			p.plan.Exceptions = slices.Insert(p.plan.Exceptions, 0, v1alpha1.GroupException{
				Object:  key,
				Reason:  v1alpha1.ReasonWorkloadNotFound,
				Message: "was deleted while the group slept, and will not start with it; if it is still needed, create it again",
			})
		}
	}
}
