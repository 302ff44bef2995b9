package power

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/controller-runtime/pkg/builder"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/access"
	"dormouse.dev/dormouse/internal/power/control"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/driver"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kinds"
)

// Governor decides, for the reconcilers of all kinds that sleep, how deeply their objects should sleep.
type Governor struct {
	*driver.Driver
	Replicas *control.Replicas
	Bypass   *Bypass
	// Groups is nil unless objects can belong to something that sleeps and wakes as a whole.
	Groups Groups
}

// Groups lets something that owns several objects have a say in whether each of them runs.
type Groups interface {
	// Follow applies to target what its group asks of it, if it has one. It may edit the overrides in target's status.
	Follow(ctx context.Context, target v1alpha1.Sleepable, now time.Time) (Demand, error)
	// Watch adds the watches by which the objects of one kind notice that the answer of Follow has changed.
	Watch(controller *builder.Builder, kind string) *builder.Builder
}

// Demand is what a group asks of one of its objects.
type Demand struct {
	// NeededBy is as in Inputs.
	NeededBy string
	// RequeueAfter is when time alone can next change the demand, or zero for never.
	RequeueAfter time.Duration
}

// Subject is what a reconciler knows about its object before it acts.
type Subject struct {
	Observed
	// Failure says why its start cannot succeed, if it cannot. The gateway then gives up on waiting clients.
	Failure string
	// NeededBy and LossOnStop are as in Inputs.
	NeededBy   string
	LossOnStop string
	// CannotStop is true if the reconciler has no way to stop the backend. The other fields are then ignored.
	CannotStop bool

	// Service, Ports and Backend say how connections reach it. The policies of the ports are filled in from its spec.
	Service string
	Ports   []v1alpha1.RoutePort
	Backend v1alpha1.Backend
	// AllowFrom says who may connect while sleep is off, if the kind is behind the gateway even then.
	AllowFrom []v1alpha1.Source
	// HasOwnPolicy is true if its reconciler isolates its pods with a NetworkPolicy, whether or not it has a route.
	HasOwnPolicy bool

	target v1alpha1.Sleepable
	// spec and onlyByGateway are the target's and its kind's, except that a bypass switches both off.
	spec          v1alpha1.PowerSpec
	onlyByGateway bool
}

func (s Subject) wantsRoute() bool { return s.spec.Sleep != nil || s.onlyByGateway }

// allowFrom returns who may connect besides its own namespace.
func (s Subject) allowFrom() []v1alpha1.Source {
	if s.spec.Sleep != nil {
		return s.spec.Sleep.AllowFrom
	}
	return s.AllowFrom
}

// Verdict is what the reconciler must make so.
type Verdict struct {
	Decision
	// Depth is where the backend must be now. It lags behind Mode while a wake waits for the last stop.
	Depth Depth
	// Routed says that the Service leads to the gateway, and so must have no selector.
	Routed bool
	// Route is nil for an object that does not go through the gateway.
	Route *v1alpha1.WakeRoute
	// Problem says why connections cannot arrive, if they cannot.
	Problem *health.Problem
	// RequeueAfter is when to govern again, or zero.
	RequeueAfter time.Duration

	// guard and guardPolicy take the gateway's place during a bypass. Either may be nil.
	guard       *access.Guard
	guardPolicy *networkingv1.NetworkPolicy
}

func (v *Verdict) requeueAfter(wait time.Duration) {
	v.RequeueAfter = health.Soonest(v.RequeueAfter, wait)
}

// RouteName returns the name of a target's WakeRoute.
func RouteName(target v1alpha1.TargetRef) string { return children.Name(target.Kind, target.Name) }

// RefOf names target.
func RefOf(target v1alpha1.Sleepable) v1alpha1.TargetRef {
	return v1alpha1.TargetRef{Kind: children.KindOf(target), Name: target.GetName()}
}

// govern decides how deeply target should sleep, and takes its gate through as many steps as it can.
func (g *Governor) govern(ctx context.Context, target v1alpha1.Sleepable, subject Subject) (Verdict, error) {
	now := g.Clock.Now()
	status := target.GetPowerStatus()
	if subject.CannotStop {
		status.SleepRequest = nil
		return Verdict{Decision: Decide(Inputs{Now: now}), Depth: DepthRunning}, nil
	}
	subject.target = target
	subject.spec = target.GetPowerSpec()
	subject.onlyByGateway = kinds.Of(target).Backend.OnlyByGateway

	var verdict Verdict
	refusal, err := g.followBypass(ctx, &subject, &verdict)
	if err != nil {
		return Verdict{}, err
	}
	verdict.Route, err = g.findRoute(ctx, subject)
	if err != nil {
		return Verdict{}, err
	}
	if g.Groups != nil {
		demand, err := g.Groups.Follow(ctx, target, now)
		if err != nil {
			return Verdict{}, err
		}
		subject.NeededBy = cmp.Or(subject.NeededBy, demand.NeededBy)
		verdict.requeueAfter(demand.RequeueAfter)
	}

	status.Woken = Unexpired(status.Woken, now)
	status.Suspended = Unexpired(status.Suspended, now)
	status.KeepAwake = nil
	if verdict.Route != nil {
		status.KeepAwake = Unexpired(verdict.Route.Status.Leases, now)
	}
	verdict.requeueAfter(noteRefusals(status, verdict.Route, now))

	in := Inputs{Now: now, Spec: subject.spec, Status: *status, NeededBy: subject.NeededBy, LossOnStop: subject.LossOnStop}
	verdict.requeueAfter(UntilChange(in))
	if verdict.Route == nil {
		verdict.Decision = Decide(in)
		verdict.Depth = verdict.Mode.Depth()
	} else if err := g.advance(ctx, subject, in, &verdict); err != nil {
		return Verdict{}, err
	}
	verdict.Problem = cmp.Or(refusal, verdict.Problem)
	status.SleepRequest = nil
	return verdict, nil
}

// advance steps the gate, and stores each step, until it comes to rest.
func (g *Governor) advance(ctx context.Context, subject Subject, in Inputs, verdict *Verdict) error {
	route := verdict.Route
	spec := routeSpec(subject, route)
	seen := Seen{Observed: subject.Observed, Request: route.Status.WakeRequest}
	wrote := false
	for vetoed := false; ; {
		seen.Answer = Unasked
		spec.Gate, verdict.Decision = Step(route.Spec.Gate, in, seen)
		if verdict.MaySleep && DepthOf(spec.Gate) == DepthRunning && spec.Phase == route.Spec.Phase && !vetoed {
			seen.Answer = g.ask(ctx, subject, in, verdict)
			spec.Gate, _ = Step(route.Spec.Gate, in, seen)
		}
		if route.UID != "" && equality.Semantic.DeepEqual(spec, route.Spec) {
			break
		}
		if route.Spec.Phase != v1alpha1.PhaseAwake && spec.Phase == v1alpha1.PhaseAwake {
			// Whatever opened the gate is more recent than any request to close it.
			vetoed = true
			verdict.requeueAfter(askAgain)
		}
		if err := g.saveRoute(ctx, subject.target, route, spec); err != nil {
			return err
		}
		wrote = true
	}
	verdict.Depth = DepthOf(route.Spec.Gate)
	if verdict.Depth != DepthRunning && verdict.Mode == Awake {
		// The old pods' events would trigger another pass too, but this one keeps the wake's place in the queue.
		verdict.requeueAfter(askAgain / 4)
	}
	if verdict.Depth != DepthRunning && !subject.stopped() && !wrote {
		if err := g.confirm(ctx, route); err != nil {
			return err
		}
	}
	return g.steer(ctx, subject, verdict)
}

// confirm checks that route is current before a backend is stopped on its word.
// A new leader's cache may not yet have the wake that the old one granted.
func (g *Governor) confirm(ctx context.Context, route *v1alpha1.WakeRoute) error {
	var live v1alpha1.WakeRoute
	if err := g.Client.Live.Get(ctx, client.ObjectKeyFromObject(route), &live); err != nil {
		return health.Unobserved("WakeRoute "+route.Name, err)
	}
	if live.Generation != route.Generation {
		return apierrors.NewConflict(schema.GroupResource{Resource: "wakeroutes"}, route.Name, errors.New("the cache is behind"))
	}
	return nil
}

// steer says where the Service leads. It changes over only when the new way works.
func (g *Governor) steer(ctx context.Context, subject Subject, verdict *Verdict) error {
	route := verdict.Route
	service, err := children.Find[corev1.Service](ctx, g.Client.Of(subject.target), route.Spec.Service)
	if err != nil {
		return err
	}
	direct := service != nil && len(service.Spec.Selector) > 0
	if subject.wantsRoute() {
		verdict.Problem = routeProblem(route)
		verdict.Routed = !direct || verdict.Problem == nil
		return nil
	}

	verdict.requeueAfter(askAgain)
	starting := verdict.Mode == Awake &&
		subject.State != BackendServing &&
		subject.Failure == "" &&
		g.Clock.Since(wokenAt(route)) < HoldTimeout(subject.target)
	// With no backend, the Service has nowhere else to lead, and waiting for that would never end.
	if !direct && service != nil && subject.Service != "" && subject.Backend.Pods != nil {
		verdict.Routed = starting
		return nil
	}
	if direct {
		if published, err := g.hasOwnEndpoints(ctx, service); !published {
			return err
		}
	}
	if err := g.Client.Delete(ctx, route); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting WakeRoute %s: %w", route.Name, err)
	}
	return nil
}

func routeProblem(route *v1alpha1.WakeRoute) *health.Problem {
	ready := meta.FindStatusCondition(route.Status.Conditions, v1alpha1.ConditionReady)
	switch {
	case ready == nil:
		return health.Waiting(v1alpha1.ReasonAddressPending, "its address is being published at the gateway")
	case ready.Reason == v1alpha1.ReasonPublished:
		return nil
	}
	return &health.Problem{
		Reason:  ready.Reason,
		Message: ready.Message,
		Stalled: meta.IsStatusConditionTrue(route.Status.Conditions, v1alpha1.ConditionStalled),
	}
}
