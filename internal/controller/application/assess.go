package application

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// assess returns the state of a Deployment or StatefulSet, and fills in its part of status. scaled is false if this
// pass failed to scale it.
func (p *pass) assess(s *server, verdict power.Verdict, scaled bool) result {
	status := &p.app.Status
	status.ReadyReplicas = 0
	for i := range s.pods {
		if pods.Ready(&s.pods[i]) {
			status.ReadyReplicas++
		}
	}
	if s.work.Selector != nil {
		status.PodSelector = metav1.FormatLabelSelector(s.work.Selector)
	}
	if p.scaleConflict() {
		p.Report.Add(p.scaleConflictProblem())
	}
	if verdict.StopRefused {
		p.Report.Add(health.Stalled(v1alpha1.ReasonSleepUnsafe, "it is suspended, but %s", verdict.Message))
	}

	found := result{progressReason: v1alpha1.ReasonRolloutComplete}
	found.outcome = power.Outcome{
		State:    v1alpha1.StateStarting,
		Backend:  s.state(),
		Requests: verdict.Defaults.Requests(&s.work.Template.Spec, s.awakeReplicas),
	}
	if verdict.Mode != power.Awake {
		found.problem = cmp.Or(s.missing, p.failureBeforeSleep())
		return found
	}

	p.RequeueAfter(s.diagnosis.Recheck)
	found.problem = cmp.Or(s.missing, s.work.RolloutProblem(s.diagnosis.Problem))
	found.outcome.ReadyReason = v1alpha1.ReasonAvailable
	found.outcome.ReadyMessage = health.Count(s.work.Replicas, "pod") + " available"
	switch {
	case verdict.Depth != power.DepthRunning:
		found.problem = health.Waiting(v1alpha1.ReasonOldPodsEnding, "waiting for its old pods to end")
		found.outcome.Awaits = found.problem.Message
	case s.awaited != nil:
		found.problem = s.awaited
		found.outcome.Awaits = found.problem.Message
	case found.problem == nil && scaled && s.awakeReplicas == 0:
		found.outcome.ReadyReason = v1alpha1.ReasonScaledToZero
		found.outcome.State = v1alpha1.StateStopped
		found.outcome.Why = "its spec asks for no replicas"
	case status.ReadyReplicas > 0:
		found.outcome.State = v1alpha1.StateRunning
		p.reportClosedPort(s, verdict.Route)
	}
	if found.problem != nil {
		found.progressing = true
		found.progressReason = v1alpha1.ReasonRollingOut
	}
	return found
}

// reportClosedPort adds a problem if the gateway has found that a ready pod does not listen on one of its ports. route
// may be nil.
func (p *pass) reportClosedPort(s *server, route *v1alpha1.WakeRoute) {
	isClosed := func(port v1alpha1.RoutePort) bool { return port.TargetPort == route.Status.ClosedPort }
	if route == nil || !slices.ContainsFunc(route.Spec.Ports, isClosed) {
		return
	}
	diagnosis := pods.DiagnoseClosedPort(s.pods, route.Status.ClosedPort, p.Now, power.HoldTimeout(p.app))
	p.Report.Add(diagnosis.Problem)
	p.RequeueAfter(diagnosis.Recheck)
}
