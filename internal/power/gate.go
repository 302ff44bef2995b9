package power

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/doze"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// withdrawTime is how long the nodes get to learn that a Service no longer leads to the gateway.
const withdrawTime = 10 * time.Second

// advance calls Step until the gate no longer changes, and stores each step in the WakeRoute.
func (g *Governor) advance(ctx context.Context, subject Subject, in Inputs, verdict *Verdict) error {
	route := verdict.Route
	spec := routeSpec(subject, route)
	seen := Seen{Observed: subject.Observed, Request: route.Status.WakeRequest}
	wrote := false
	justOpened := false
	for {
		seen.Answer = Unasked
		spec.Gate, verdict.Decision = Step(route.Spec.Gate, in, seen)
		if verdict.MaySleep && DepthOf(spec.Gate) == DepthRunning && spec.Phase == route.Spec.Phase && !justOpened {
			seen.Answer = g.ask(ctx, subject, in, verdict)
			spec.Gate, _ = Step(route.Spec.Gate, in, seen)
		}
		if route.UID != "" && equality.Semantic.DeepEqual(spec, route.Spec) {
			break
		}
		if route.Spec.Phase != v1alpha1.PhaseAwake && spec.Phase == v1alpha1.PhaseAwake {
			// The gate has just opened. That is newer than any request to sleep, so do not start another sleep in this
			// pass.
			justOpened = true
			verdict.requeueAfter(shortRequeue)
		}
		if err := g.saveRoute(ctx, subject.target, route, spec); err != nil {
			return err
		}
		wrote = true
	}
	verdict.Depth = DepthOf(route.Spec.Gate)
	if verdict.Depth != DepthRunning && verdict.Mode == Awake {
		// The wake is waiting for old pods to stop. Their events would also trigger a pass, but a requeue keeps the
		// wake's priority in the work queue.
		verdict.requeueAfter(shortRequeue / 4)
	}
	if verdict.Depth != DepthRunning && !subject.stopped() && !wrote {
		if err := g.confirmCurrent(ctx, route); err != nil {
			return err
		}
	}
	return g.routeService(ctx, subject, verdict)
}

// confirmCurrent checks against the API server that the cached route is current, before the backend is stopped because of it.
// A new leader's cache may not yet have a wake that the previous leader granted.
func (g *Governor) confirmCurrent(ctx context.Context, route *v1alpha1.WakeRoute) error {
	var live v1alpha1.WakeRoute
	if err := g.Client.Live.Get(ctx, client.ObjectKeyFromObject(route), &live); err != nil {
		return health.Unobserved("WakeRoute "+route.Name, err)
	}
	if live.Generation != route.Generation {
		return apierrors.NewConflict(schema.GroupResource{Resource: "wakeroutes"}, route.Name, errors.New("the cache is behind"))
	}
	return nil
}

// routeService decides whether the Service leads to the gateway or straight to the pods. It switches only once the new path
// works. When the route is no longer needed, routeService deletes it.
func (g *Governor) routeService(ctx context.Context, subject Subject, verdict *Verdict) error {
	route := verdict.Route
	service, err := children.Find[corev1.Service](ctx, g.Client.Of(subject.target), route.Spec.Service)
	if err != nil {
		return err
	}
	direct := service != nil && len(service.Spec.Selector) > 0
	if subject.wantsRoute() {
		verdict.Problem = routeProblem(route)
		verdict.Routed = !direct || verdict.Problem == nil
		intercepting := meta.FindStatusCondition(route.Status.Conditions, v1alpha1.ConditionIntercepting)
		if intercepting != nil && intercepting.Status == metav1.ConditionFalse {
			verdict.Problem = health.Stalled(intercepting.Reason, "it cannot sleep, because %s", intercepting.Message)
		}
		return nil
	}

	verdict.requeueAfter(shortRequeue)
	starting := verdict.Mode == Awake &&
		subject.State != BackendServing &&
		subject.Failure == "" &&
		g.Clock.Since(wokenAt(route)) < HoldTimeout(subject.target)
	// Sleep is off, but the Service still leads to the gateway. Leave it there while the backend starts. Do not wait if
	// there are no pods to select, because the Service would then never get a selector.
	if !direct && service != nil && subject.Service != "" && subject.Backend.Pods != nil {
		verdict.Routed = starting
		return nil
	}
	// Intercepted Services go on leading to the gateway too, which holds their clients meanwhile.
	if route.Spec.Intercepts() && (starting || verdict.Mode == Awake && verdict.Depth != DepthRunning) {
		return nil
	}
	if direct {
		if published, err := g.hasOwnEndpoints(ctx, service); !published {
			return err
		}
	}
	// An uninstall waits for the routes to go, and so with this also for the requests to be restored.
	isShrunk := func(pod corev1.Pod) bool { return doze.IsShrunk(&pod) && pod.DeletionTimestamp == nil }
	if route.DeletionTimestamp != nil || slices.ContainsFunc(subject.allPods(), isShrunk) && g.Bypass.On(ctx) {
		return nil
	}
	if done, err := g.withdraw(ctx, subject.target, route); !done {
		return err
	}
	if err := g.Client.Delete(ctx, route, AfterItsEndpointSlices); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting WakeRoute %s: %w", route.Name, err)
	}
	return nil
}

// withdraw takes the gateway out of the Services, and reports whether the route may now be deleted. Nodes go on sending clients
// to the gateway for a moment. If only a NetworkPolicy of the route's lets the gateway reach the pods, that must outlast this.
func (g *Governor) withdraw(ctx context.Context, target v1alpha1.Sleepable, route *v1alpha1.WakeRoute) (done bool, err error) {
	if at := route.Spec.WithdrawnAt; at != nil {
		return g.Clock.Since(at.Time) >= withdrawTime, nil
	}
	var policies networkingv1.NetworkPolicyList
	if err := g.Client.Controlled(ctx, route, &policies); err != nil || len(policies.Items) == 0 {
		return err == nil, err
	}
	spec := route.Spec
	spec.WithdrawnAt = new(metav1.NewTime(g.Clock.Now()))
	return false, g.saveRoute(ctx, target, route, spec)
}

// routeProblem returns the reason why route is not Ready, or nil if it is published.
func routeProblem(route *v1alpha1.WakeRoute) *health.Problem {
	ready := meta.FindStatusCondition(route.Status.Conditions, v1alpha1.ConditionReady)
	switch {
	case ready == nil || route.DeletionTimestamp != nil:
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
