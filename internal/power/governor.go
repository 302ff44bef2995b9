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
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/access"
	"dormouse.dev/dormouse/internal/power/control"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// Governor decides for the reconcilers of all kinds whether their objects run.
// A reconciler calls Govern, makes its children follow the verdict, then calls Describe and Publish.
type Governor struct {
	Client   children.Client
	Replicas *control.Replicas
	Events   events.EventRecorder
	Clock    clock.PassiveClock
	Bypass   *Bypass
	// Environments says that the cache has Environments, which their members then follow.
	Environments bool
}

// Subject is what a reconciler knows about its object before it acts.
type Subject struct {
	Target v1alpha1.Sleeper
	// NeededBy and LossOnStop are as in Inputs.
	NeededBy   string
	LossOnStop string

	// Service, Ports and Backend say how connections reach it. The policies of the ports are filled in from its spec.
	Service string
	Ports   []v1alpha1.RoutePort
	Backend v1alpha1.Backend
	// OnlyByGateway is for a backend that no Service could select. It has a route with sleep off too, to which AllowFrom then applies.
	OnlyByGateway bool
	AllowFrom     []v1alpha1.Source
	// HasOwnPolicy is true if its reconciler closes its pods with a NetworkPolicy, whether or not it has a route.
	HasOwnPolicy bool
	// HoldTimeout is how long its start may take.
	HoldTimeout time.Duration

	// Serving is true if it can answer now.
	Serving bool
	// Failure says why its start is hopeless, if it is.
	Failure string
	// Revived, Down, Stuck and Retiring are as in Seen.
	Revived, Down, Stuck bool
	Retiring             []types.UID

	// spec is the target's, without sleep while that is off everywhere.
	spec v1alpha1.PowerSpec
}

func (s Subject) wantsRoute() bool { return s.spec.Sleep != nil || s.OnlyByGateway }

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
	// Run says whether the backend runs.
	Run bool
	// Routed says that the Service leads to the gateway, and so must have no selector.
	Routed bool
	// Route is nil for an object that does not go through the gateway.
	Route *v1alpha1.WakeRoute
	// Problem says why connections cannot arrive, if they cannot.
	Problem *health.Problem
	// Recheck is when to govern again, or zero.
	Recheck time.Duration

	// guard and guardPolicy take the gateway's place during a bypass. Either may be nil.
	guard       *access.Guard
	guardPolicy *networkingv1.NetworkPolicy
}

// RouteName returns the name of a target's WakeRoute.
func RouteName(target v1alpha1.TargetRef) string { return children.Name(target.Kind, target.Name) }

// RefOf names target.
func RefOf(target v1alpha1.Sleeper) v1alpha1.TargetRef {
	return v1alpha1.TargetRef{Kind: children.KindOf(target), Name: target.GetName()}
}

// Govern decides whether the subject runs, and takes its gate through as many steps as it can.
func (g *Governor) Govern(ctx context.Context, subject Subject) (Verdict, error) {
	var verdict Verdict
	subject.spec = subject.Target.GetPowerSpec()
	refusal, err := g.followBypass(ctx, &subject, &verdict)
	if err != nil {
		return Verdict{}, err
	}
	route, err := g.findRoute(ctx, subject)
	if err != nil {
		return Verdict{}, err
	}
	now, status := g.Clock.Now(), subject.Target.GetPowerStatus()
	untilEnvironmentChanges, err := g.followEnvironment(ctx, &subject, now)
	if err != nil {
		return Verdict{}, err
	}
	status.Woken, status.Suspended, status.KeepAwake = Unexpired(status.Woken, now), Unexpired(status.Suspended, now), nil
	if route != nil {
		status.KeepAwake = Unexpired(route.Status.Leases, now)
	}
	untilRefusalLapses := noteRefusals(status, route, now)
	in := Inputs{Now: now, Spec: subject.spec, Status: *status, NeededBy: subject.NeededBy, LossOnStop: subject.LossOnStop}

	verdict.Route, verdict.Recheck = route, health.Soonest(UntilChange(in), health.Soonest(untilEnvironmentChanges, untilRefusalLapses))
	if route == nil {
		verdict.Decision = Decide(in)
		verdict.Run = verdict.Mode == Awake
	} else if err := g.advance(ctx, subject, in, &verdict); err != nil {
		return Verdict{}, err
	}
	verdict.Problem = cmp.Or(refusal, verdict.Problem)
	status.SleepRequest = nil
	return verdict, nil
}

func (g *Governor) advance(ctx context.Context, subject Subject, in Inputs, verdict *Verdict) error {
	route := verdict.Route
	spec := routeSpec(subject, route)
	seen := Seen{Request: route.Status.WakeRequest, Revived: subject.Revived, Down: subject.Down, Stuck: subject.Stuck, Retiring: subject.Retiring}
	wrote := false
	for vetoed := false; ; {
		seen.Answer = Unasked
		spec.Gate, verdict.Decision = Step(route.Spec.Gate, in, seen)
		if verdict.MaySleep && Runs(spec.Gate) && spec.Phase == route.Spec.Phase && !vetoed {
			seen.Answer = g.ask(ctx, subject, in, verdict)
			spec.Gate, _ = Step(route.Spec.Gate, in, seen)
		}
		if route.UID != "" && equality.Semantic.DeepEqual(spec, route.Spec) {
			break
		}
		if route.Spec.Phase != v1alpha1.PhaseAwake && spec.Phase == v1alpha1.PhaseAwake {
			// Whatever opened the gate is more recent than any request to close it.
			vetoed = true
			verdict.Recheck = health.Soonest(verdict.Recheck, askAgain)
		}
		if err := g.saveRoute(ctx, subject.Target, route, spec); err != nil {
			return err
		}
		wrote = true
	}
	verdict.Run = Runs(route.Spec.Gate)
	if !verdict.Run && verdict.Mode == Awake {
		// The old pods' events would bring another turn too, but this one keeps the wake's place in the queue.
		verdict.Recheck = health.Soonest(verdict.Recheck, askAgain/4)
	}
	if !verdict.Run && !subject.Down && !wrote {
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
	service, err := children.Find[corev1.Service](ctx, g.Client.Of(subject.Target), route.Spec.Service)
	if err != nil {
		return err
	}
	direct := service != nil && len(service.Spec.Selector) > 0
	if subject.wantsRoute() {
		verdict.Problem = routeProblem(route)
		verdict.Routed = !direct || verdict.Problem == nil
		return nil
	}

	verdict.Recheck = health.Soonest(verdict.Recheck, askAgain)
	starting := verdict.Mode == Awake && !subject.Serving && subject.Failure == "" && g.Clock.Since(wokenAt(route)) < subject.HoldTimeout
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
	return &health.Problem{Reason: ready.Reason, Message: ready.Message, Stalled: meta.IsStatusConditionTrue(route.Status.Conditions, v1alpha1.ConditionStalled)}
}
