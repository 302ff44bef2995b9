package power

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/access"
	"dormouse.dev/dormouse/internal/power/control"
	"dormouse.dev/dormouse/internal/power/doze"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/driver"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kinds"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// Governor decides whether objects should run, and keeps their WakeRoutes up to date. The reconcilers of all kinds that
// sleep share one.
type Governor struct {
	*driver.Driver
	Replicas *control.Replicas
	Nodes    *control.Nodes
	Bypass   *Bypass
	Dozer    *doze.Dozer
	// Groups is nil unless objects can belong to a group, such as an Environment, that sleeps and wakes as a whole.
	Groups Groups
}

// Groups lets the owner of several objects take part in deciding whether each of them runs.
type Groups interface {
	// Follow returns what target's group asks of it, if it is in a group. It may edit the overrides in target's status.
	Follow(ctx context.Context, target v1alpha1.Sleepable, now time.Time) (Demand, error)
	// Watch adds the watches that reconcile the objects of one kind when the result of Follow may have changed.
	Watch(controller *builder.Builder, kind string) *builder.Builder
}

// Demand is what a group asks of one of its objects.
type Demand struct {
	// NeededBy and NeedAllowsDoze are as in Inputs.
	NeededBy       string
	NeedAllowsDoze bool
	// StartsAfter names an object that must be running before this one starts, and is not yet.
	StartsAfter string
	// Group is for the object's waiting page. It is nil unless the object has one.
	Group *v1alpha1.RouteGroup
	// RequeueAfter is when time alone can next change the demand, or zero for never.
	RequeueAfter time.Duration
}

// Subject is what a reconciler knows about its object before it acts.
type Subject struct {
	Observed
	// Failure says why the backend cannot start, or is empty. If it is set, the gateway stops holding connections for
	// it.
	Failure string
	// NeededBy, NeedAllowsDoze and LossOnStop are as in Inputs.
	NeededBy       string
	NeedAllowsDoze bool
	LossOnStop     string
	// CannotStop is true if the reconciler has no way to stop the backend. The other fields are then ignored.
	CannotStop bool
	// Leaving is true once Dormouse is to let go of the backend. It then runs, whatever the object's spec and overrides say.
	Leaving bool
	// StaysAwake, if set, says why it must not sleep when idle. It still sleeps when it is asked to.
	StaysAwake *health.Problem

	// ReportedIdle is set for a backend that sees its own use, and says how long it has had none.
	ReportedIdle *time.Duration

	// Pods are those of its backend that can doze.
	Pods []corev1.Pod
	// OnlyDoze are further pods, which keep running while it sleeps. They doze then, and whenever it does.
	OnlyDoze []corev1.Pod

	// Service, Ports and Backend say how connections reach it. The policies of the ports are filled in from its spec.
	Service string
	Ports   []v1alpha1.RoutePort
	Backend v1alpha1.Backend
	// Direct is set if clients also reach its pods past the gateway, as through intercepted Services.
	Direct *Direct
	// Group is for its route. If it is nil, the object's Demand gives it.
	Group *v1alpha1.RouteGroup
	// AllowFrom says who may connect while sleep is off. It applies to kinds that are behind the gateway even then.
	AllowFrom []v1alpha1.Source
	// HasOwnPolicy is true if its reconciler isolates its pods with a NetworkPolicy, whether or not it has a route.
	HasOwnPolicy bool

	target v1alpha1.Sleepable
	// spec comes from the target, and onlyByGateway from its kind. A bypass clears spec.Sleep and onlyByGateway.
	spec          v1alpha1.PowerSpec
	onlyByGateway bool
	// dozeAfter is zero if it does not doze.
	dozeAfter time.Duration
}

func (s Subject) wantsRoute() bool { return s.spec.Sleep != nil || s.onlyByGateway }

// allowFrom returns the clients that may connect, besides the pods of the subject's own namespace.
func (s Subject) allowFrom() []v1alpha1.Source {
	if s.spec.Sleep != nil {
		return s.spec.Sleep.AllowFrom
	}
	return s.AllowFrom
}

// Verdict is the Governor's decision, which the reconciler must carry out.
type Verdict struct {
	Decision
	// Depth says whether the backend must run now. It lags behind Mode while a wake waits for the previous stop to
	// complete.
	Depth Depth
	// Routed says that the Service leads to the gateway, and so must have no selector.
	Routed bool
	// Route is nil for an object that does not go through the gateway.
	Route *v1alpha1.WakeRoute
	// Problem says why connections cannot reach the object. It is nil if they can.
	Problem *health.Problem
	// RequeueAfter is how long to wait before deciding again. Zero means that there is no need to.
	RequeueAfter time.Duration

	// StartsAfter is as in Demand.
	StartsAfter string
	// Doze says how far its pods have got with dozing. That needs nothing of the reconciler.
	Doze doze.Summary
	// Defaults are the requests that its pods get where their template has none.
	Defaults pods.Defaults

	// usage is what the gateway has answered in this pass, if it has been asked.
	usage *control.Usage
	// askedNodes is true once the node agents have been told of the subject's pods in this pass.
	askedNodes bool
	// guard and guardPolicy enforce allowFrom during a bypass, when the gateway does not. Either may be nil.
	guard       *access.Guard
	guardPolicy *networkingv1.NetworkPolicy
}

func (v *Verdict) requeueAfter(wait time.Duration) {
	v.RequeueAfter = health.Soonest(v.RequeueAfter, wait)
}

// RouteName returns the name of a target's WakeRoute.
func RouteName(target v1alpha1.TargetRef) string { return children.Name(target.Kind, target.Name) }

// RefOf returns a reference to target.
func RefOf(target v1alpha1.Sleepable) v1alpha1.TargetRef {
	return v1alpha1.TargetRef{Kind: children.KindOf(target), Name: target.GetName()}
}

// govern decides whether target should run. If target has a WakeRoute, govern also advances the route's gate as far as
// it can.
func (g *Governor) govern(ctx context.Context, target v1alpha1.Sleepable, subject Subject) (Verdict, error) {
	now := g.Clock.Now()
	status := target.GetPowerStatus()
	if subject.CannotStop {
		status.SleepRequest = nil
		return Verdict{Decision: Decide(Inputs{Now: now}), Depth: DepthRunning}, nil
	}
	subject.target = target
	subject.spec = target.GetPowerSpec()
	if subject.Leaving {
		subject.spec = v1alpha1.PowerSpec{}
	}
	subject.onlyByGateway = kinds.Of(target).Backend.OnlyByGateway

	var verdict Verdict
	refusal, err := g.followBypass(ctx, &subject, &verdict)
	if err != nil {
		return Verdict{}, err
	}
	subject.dozeAfter = g.dozeAfter(subject)
	verdict.Route, err = g.findRoute(ctx, subject)
	if err != nil {
		return Verdict{}, err
	}
	if g.Groups != nil {
		demand, err := g.Groups.Follow(ctx, target, now)
		if err != nil {
			return Verdict{}, err
		}
		if subject.NeededBy == "" {
			subject.NeededBy = demand.NeededBy
			subject.NeedAllowsDoze = demand.NeedAllowsDoze
		}
		subject.Group = cmp.Or(subject.Group, demand.Group)
		verdict.StartsAfter = demand.StartsAfter
		verdict.requeueAfter(demand.RequeueAfter)
	}

	status.Woken = Unexpired(status.Woken, now)
	status.Suspended = Unexpired(status.Suspended, now)
	status.KeepAwake = nil
	if verdict.Route != nil {
		status.KeepAwake = Unexpired(verdict.Route.Status.Leases, now)
	}
	verdict.requeueAfter(noteRefusals(status, verdict.Route, now))

	in := Inputs{
		Now:            now,
		Spec:           subject.spec,
		Status:         *status,
		NeededBy:       subject.NeededBy,
		NeedAllowsDoze: subject.NeedAllowsDoze,
		LossOnStop:     subject.LossOnStop,
	}
	if subject.Leaving {
		in.Status.Suspended = nil
	}
	verdict.requeueAfter(UntilChange(in))
	g.followSchedule(ctx, subject, &in, verdict.Route)
	g.followEviction(ctx, subject, &in, verdict.Route)
	if verdict.Route == nil {
		verdict.Decision = Decide(in)
		verdict.Depth = verdict.Mode.Depth()
	} else if err := g.advance(ctx, subject, in, &verdict); err != nil {
		return Verdict{}, err
	}
	verdict.Problem = cmp.Or(refusal, verdict.Problem)
	// A drain lasts beyond this pass if it waits for intercepted Services. The request must last as long.
	status.SleepRequest = nil
	if verdict.Route != nil && verdict.Route.Spec.Phase == v1alpha1.PhaseDraining {
		status.SleepRequest = in.Status.SleepRequest
	}
	g.keepWatching(ctx, subject, &verdict)
	g.followDoze(ctx, subject, in, &verdict)
	return verdict, nil
}
