package power

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/control"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

const (
	defaultAfter        = 15 * time.Minute
	defaultSilenceLimit = time.Hour
	// usageRefresh is the longest that the usage shown in status may be out of date.
	usageRefresh = 30 * time.Second
	// shortRequeue is how long to wait for a change that should follow shortly, and that no watch reports.
	shortRequeue = time.Second
)

// ask asks the gateway's replicas whether the subject is idle or, while the gate is Draining, whether they agree to the
// sleep. It adds the reason for staying awake to verdict.
func (g *Governor) ask(ctx context.Context, subject Subject, in Inputs, verdict *Verdict) Answer {
	route := verdict.Route
	// The subject must not sleep unless its traffic goes through the gateway. Otherwise the gateway could neither see
	// that it is in use nor wake it.
	if routeProblem(route) != nil || !g.leadsToGateway(ctx, subject) {
		return Busy
	}
	forced := in.Status.SleepRequest != nil
	if !forced && g.mayHaveDirectClients(ctx, subject, verdict) {
		return Busy
	}
	limits := control.Limits{After: in.Spec.Sleep.After.Or(defaultAfter), SilenceLimit: in.Spec.Sleep.SilenceLimit.Or(defaultSilenceLimit)}
	if route.Spec.Phase == v1alpha1.PhaseDraining {
		if agreed, _ := g.Replicas.Drain(ctx, route, control.Drain{Epoch: route.Spec.Epoch, Limits: limits, Force: forced}); agreed {
			return Idle
		}
		return Busy
	}

	usage, err := g.Replicas.Usage(ctx, route)
	if err != nil {
		verdict.Reason = v1alpha1.ReasonGatewaySilent
		verdict.Message = "counts as in use, because " + err.Error()
		verdict.requeueAfter(2 * shortRequeue)
		return Busy
	}
	usage.IdleFor = min(usage.IdleFor, in.Now.Sub(idleClockStart(subject, in, route)))
	wait := usage.UntilIdle(limits)
	if wait == 0 || forced {
		return Idle
	}
	verdict.requeueAfter(min(wait, usageRefresh))
	if connections := usage.Open + usage.Held; connections > 0 {
		verdict.Reason = v1alpha1.ReasonInUse
		verdict.Message = health.Count(connections, "open connection") + ", the latest from " + usage.Source
	} else if usage.Source != "" {
		verdict.Message += "; last used by " + usage.Source
	}
	return Busy
}

// mayHaveDirectClients reports whether the subject may have clients that the gateway does not see. If so, it adds the reason
// to verdict.
func (g *Governor) mayHaveDirectClients(ctx context.Context, subject Subject, verdict *Verdict) bool {
	services, err := g.unobservedServices(ctx, subject)
	if err == nil && len(services) == 0 {
		return false
	}
	verdict.requeueAfter(usageRefresh)
	if err == nil {
		verdict.Reason = v1alpha1.ReasonOtherService
		verdict.Message = describeUnobserved(services)
	}
	return true
}

func (g *Governor) leadsToGateway(ctx context.Context, subject Subject) bool {
	if subject.Service == "" {
		return true
	}
	service, _ := children.Find[corev1.Service](ctx, g.Client.Of(subject.target), subject.Service)
	return service != nil && len(service.Spec.Selector) == 0
}

// idleClockStart returns the time from which the subject can count as idle: when it began to serve, or when its hold
// timeout ran out, whichever came first. This also limits how often a backend that cannot start is woken.
func idleClockStart(subject Subject, in Inputs, route *v1alpha1.WakeRoute) time.Time {
	deadline := wokenAt(route).Add(HoldTimeout(subject.target))
	if subject.State != BackendServing {
		return deadline
	}
	serving := in.Now
	if in.Status.State == v1alpha1.StateRunning && in.Status.Since != nil {
		serving = in.Status.Since.Time
	}
	if serving.Before(deadline) {
		return serving
	}
	return deadline
}
