package power

import (
	"context"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/utils/ptr"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/control"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

const (
	defaultAfter        = 15 * time.Minute
	defaultSilenceLimit = time.Hour
	century             = 100 * 365 * 24 * time.Hour
	// usageRefresh is the longest that the usage shown in status may be out of date.
	usageRefresh = 30 * time.Second
	// shortRequeue is how long to wait for a change that should follow shortly, and that no watch reports.
	shortRequeue = time.Second
	// interceptSettle is how long intercepted Services lead to the gateway as well as to their pods, before those are stopped.
	// kube-proxy and ingress controllers apply changes only every second or two. After this wait they know the gateway, and
	// are free to drop a pod the moment that it is told to stop.
	interceptSettle = 3 * time.Second
	// afterRun takes the place of spec.sleep.after for an object that was woken only for a run of a CronJob.
	afterRun = 10 * time.Second
)

// SleepsAfter returns the idle time that a value of spec.sleep.after stands for.
func SleepsAfter(after v1alpha1.Duration) time.Duration {
	if after == v1alpha1.Never {
		return century
	}
	return after.Or(defaultAfter)
}

// CronJobPrefix starts a Subject's NeededBy if that is a run of a CronJob.
const CronJobPrefix = "cronjob/"

// ask asks the gateway's replicas and the node agents whether the subject is idle or, while the gate is Draining, whether
// they agree to the sleep. It adds the reason for staying awake to verdict.
func (g *Governor) ask(ctx context.Context, subject Subject, in Inputs, verdict *Verdict) Answer {
	route := verdict.Route
	// The subject must not sleep unless its traffic goes through the gateway. Otherwise the gateway could neither see
	// that it is in use nor wake it.
	if routeProblem(route) != nil || !g.leadsToGateway(ctx, subject) {
		return Busy
	}
	forced := in.Status.SleepRequest != nil
	limits := control.Limits{After: SleepsAfter(in.Spec.Sleep.After), SilenceLimit: in.Spec.Sleep.SilenceLimit.Or(defaultSilenceLimit)}
	if route.Spec.Phase == v1alpha1.PhaseDraining && !route.Spec.Intercepts() && subject.Direct == nil && subject.ReportedIdle == nil {
		// The gateway sees all use, and looks once more by itself.
		return g.drain(ctx, route, limits, forced)
	}
	if !forced && g.mayHaveUnseenClients(ctx, subject, verdict) {
		return Busy
	}

	usage, err := g.gatewayUsage(ctx, verdict)
	if err != nil {
		verdict.keepAwake(v1alpha1.ReasonGatewaySilent, "counts as in use, because "+err.Error(), 2*shortRequeue)
		return Busy
	}
	if !forced {
		var known bool
		usage, limits, known = g.addDirectUse(ctx, subject, in, verdict, usage, limits)
		if !known || verdict.noteUsage(usage, limits) {
			return Busy
		}
	}
	if route.Spec.Phase != v1alpha1.PhaseDraining {
		return Idle
	}
	// After an eviction the Service has lost its endpoint anyway, and a cold copy of the pod would start during the wait.
	isEviction := forced && in.Status.SleepRequest.Actor == evictionActor
	if wait := untilIntercepted(route, in.Now); wait > 0 && !isEviction {
		verdict.requeueAfter(wait)
		return Unasked
	}
	return g.drain(ctx, route, limits, forced)
}

// gatewayUsage asks the gateway's replicas about verdict's route, once in a pass.
func (g *Governor) gatewayUsage(ctx context.Context, verdict *Verdict) (control.Usage, error) {
	if verdict.usage == nil {
		usage, err := g.Replicas.Usage(ctx, verdict.Route)
		if err != nil {
			return usage, err
		}
		verdict.usage = &usage
	}
	return *verdict.usage, nil
}

func (g *Governor) drain(ctx context.Context, route *v1alpha1.WakeRoute, limits control.Limits, forced bool) Answer {
	if agreed, _ := g.Replicas.Drain(ctx, route, control.Drain{Epoch: route.Spec.Epoch, Limits: limits, Force: forced}); agreed {
		return Idle
	}
	return Busy
}

// addDirectUse completes the gateway's usage with that of the node agents, and with the time at which the idle clock started. It
// returns the limits that apply. known is false if some use may have gone unseen, in which case verdict says why.
func (g *Governor) addDirectUse(
	ctx context.Context,
	subject Subject,
	in Inputs,
	verdict *Verdict,
	usage control.Usage,
	limits control.Limits,
) (_ control.Usage, _ control.Limits, known bool) {
	route := verdict.Route
	sinceStart := in.Now.Sub(idleClockStart(subject, in, route))
	if subject.Direct == nil {
		usage.IdleFor = min(usage.IdleFor, sinceStart, ptr.Deref(subject.ReportedIdle, sinceStart))
		return usage, limits, true
	}
	// This spares a wake the agents' answers, and keeps a sleep from interrupting a deploy.
	if subject.startingPod(in.Now) || subject.State != BackendServing && sinceStart < 0 {
		verdict.requeueAfter(usageRefresh)
		return usage, limits, false
	}

	verdict.askedNodes = true
	direct, err := g.askNodes(ctx, subject.Direct, subject.spec.Sleep, route, nil)
	if err != nil && len(subject.Direct.Services) > 0 {
		why := DescribeUnobserved(subject.Direct.Services, "cannot be seen") + "; " + err.Error()
		verdict.keepAwake(v1alpha1.ReasonOtherService, why, unobservedRetry)
		return usage, limits, false
	}
	if err != nil {
		verdict.keepAwake(v1alpha1.ReasonUnobserved, "does not sleep when idle, because "+err.Error(), unobservedRetry)
		return usage, limits, false
	}
	usage = usage.Merge(direct.Usage)

	// The agents begin to watch once the pods are ready. If one began much later, it was restarted, and may have missed a use.
	watchedThroughout := direct.watchedFor >= sinceStart-unobservedRetry
	wake := route.Spec.LastWake
	forRun := wake != nil && wake.Cause == v1alpha1.WakeByNeed && strings.HasPrefix(wake.By, CronJobPrefix)
	if forRun && watchedThroughout && usage.IdleFor > in.Now.Sub(wake.Time.Time) {
		limits.After = min(limits.After, afterRun)
	}
	usage.IdleFor = min(usage.IdleFor, sinceStart, direct.watchedFor)
	return usage, limits, true
}

// unobservedRetry is how often a node agent that has failed is asked again.
const unobservedRetry = 5 * time.Second

// noteUsage reports whether usage keeps the object awake. If so, it adds the reason, and the time to look again.
func (v *Verdict) noteUsage(usage control.Usage, limits control.Limits) (busy bool) {
	wait := usage.UntilIdle(limits)
	if wait == 0 {
		return false
	}
	v.requeueAfter(min(wait, usageRefresh))
	if connections := usage.Open + usage.Held; connections > 0 {
		v.Reason = v1alpha1.ReasonInUse
		v.Message = health.Count(connections, "open connection") + ", the latest from " + usage.Source
	} else if usage.Source != "" {
		v.Message += "; last used by " + usage.Source
	}
	return true
}

func (v *Verdict) keepAwake(reason, message string, recheck time.Duration) {
	v.Reason = reason
	v.Message = message
	v.requeueAfter(recheck)
}

// untilIntercepted returns how long to wait until a sleep would leave no intercepted Service without an endpoint.
func untilIntercepted(route *v1alpha1.WakeRoute, now time.Time) time.Duration {
	if !route.Spec.Intercepts() {
		return 0
	}
	if !meta.IsStatusConditionTrue(route.Status.Conditions, v1alpha1.ConditionIntercepting) {
		return interceptSettle
	}
	since := meta.FindStatusCondition(route.Status.Conditions, v1alpha1.ConditionIntercepting).LastTransitionTime
	return max(0, since.Add(interceptSettle).Sub(now))
}

// mayHaveUnseenClients reports whether the subject may have clients that are not seen, or that could not wake it. If so, it
// adds the reason to verdict.
func (g *Governor) mayHaveUnseenClients(ctx context.Context, subject Subject, verdict *Verdict) bool {
	if obstacle := subject.StaysAwake; obstacle != nil {
		verdict.keepAwake(obstacle.Reason, obstacle.Message, usageRefresh)
		return true
	}
	if subject.Direct != nil {
		return false
	}
	services, err := g.unobservedServices(ctx, subject)
	if err == nil && len(services) == 0 {
		return false
	}
	verdict.requeueAfter(usageRefresh)
	if err == nil {
		verdict.Reason = v1alpha1.ReasonOtherService
		verdict.Message = DescribeUnobserved(services, "cannot be seen and would not wake it")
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
	switch since := in.Status.Since; {
	case since != nil && in.Status.State == v1alpha1.StateRunning:
		serving = since.Time
	case since != nil && in.Status.State == v1alpha1.StateDozing:
		serving = since.Add(-subject.dozeAfter)
	}
	if serving.Before(deadline) {
		return serving
	}
	return deadline
}
