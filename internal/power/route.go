package power

import (
	"cmp"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// AfterItsEndpointSlices is the option with which to delete a WakeRoute whose Service stays. The gateway closes a
// route's ports soon after the route has gone, and the garbage collector may take much longer to delete the
// EndpointSlices that lead to them.
const AfterItsEndpointSlices = client.PropagationPolicy(metav1.DeletePropagationForeground)

// findRoute returns the subject's WakeRoute. If there is none, it returns a new, unsaved one if the subject needs it,
// and otherwise nil.
func (g *Governor) findRoute(ctx context.Context, subject Subject) (*v1alpha1.WakeRoute, error) {
	target := subject.target
	key := client.ObjectKey{Namespace: target.GetNamespace(), Name: RouteName(RefOf(target))}
	route := &v1alpha1.WakeRoute{}
	switch err := g.Client.Get(ctx, key, route); {
	case apierrors.IsNotFound(err):
	case err != nil:
		return nil, health.Unobserved("WakeRoute "+key.Name, err)
	case metav1.IsControlledBy(route, target):
		return route, nil
	default:
		// The route belongs to a deleted object of the same name. The new object must not inherit its state.
		if err := g.Client.Delete(ctx, route, client.Preconditions{UID: &route.UID}); client.IgnoreNotFound(err) != nil {
			return nil, fmt.Errorf("deleting an earlier WakeRoute %s: %w", key.Name, err)
		}
	}
	if !subject.wantsRoute() {
		return nil, nil
	}
	route = &v1alpha1.WakeRoute{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}
	route.Spec.Gate = v1alpha1.Gate{Phase: v1alpha1.PhaseAwake, LastWake: target.GetPowerStatus().LastWake}
	// If the WakeRoute was deleted while the object slept, recreate it as Asleep from the object's status.
	awake := meta.FindStatusCondition(target.GetCommonStatus().Conditions, v1alpha1.ConditionAwake)
	if awake != nil && target.GetPowerStatus().State == v1alpha1.StateAsleep {
		route.Spec.Phase = v1alpha1.PhaseAsleep
		route.Spec.Sleep = &v1alpha1.Sleep{Reason: awake.Reason, Message: awake.Message}
	}
	return route, nil
}

// routeSpec returns the desired spec of route, with the gate unchanged. Once sleep is turned off, only Failure and
// Group are updated until the route is deleted.
func routeSpec(subject Subject, route *v1alpha1.WakeRoute) v1alpha1.WakeRouteSpec {
	spec := route.Spec
	spec.Failure = health.Clip(subject.Failure)
	spec.Group = subject.Group
	if !subject.wantsRoute() {
		return spec
	}
	sleep := cmp.Or(subject.spec.Sleep, &v1alpha1.SleepSpec{})
	spec.WithdrawnAt = nil
	spec.Target = RefOf(subject.target)
	spec.Service = subject.Service
	spec.Backend = subject.Backend
	spec.AllowFrom = subject.allowFrom()
	spec.PassiveRequests = sleep.PassiveRequests
	spec.HoldTimeout = v1alpha1.Duration(HoldTimeout(subject.target).String())
	spec.Ports = nil
	for _, port := range subject.Ports {
		spec.Ports = append(spec.Ports, withPolicy(port, sleep))
	}
	return spec
}

// withPolicy adds to port what spec.sleep.ports says of it. An entry applies to that port of every Service.
func withPolicy(port v1alpha1.RoutePort, sleep *v1alpha1.SleepSpec) v1alpha1.RoutePort {
	for _, policy := range sleep.Ports {
		if policy.Port == port.ServicePort() {
			port.HTTP = port.HTTP || policy.HTTP || policy.WaitingPage
			port.WaitingPage = port.WaitingPage || policy.WaitingPage
			port.Passive = policy.Passive
			// The clients of an intercepted Service reach its pods directly while those run, and so without that header.
			port.ProxyProtocol = policy.ProxyProtocol && port.Intercepts == nil
		}
	}
	return port
}

// PortsSoFar returns the ports of target's WakeRoute, if it has one. They belong to the cache, and must not be changed.
func PortsSoFar(ctx context.Context, cache client.Reader, target v1alpha1.Sleepable) ([]v1alpha1.RoutePort, error) {
	var route v1alpha1.WakeRoute
	key := client.ObjectKey{Namespace: target.GetNamespace(), Name: RouteName(RefOf(target))}
	err := cache.Get(ctx, key, &route, client.UnsafeDisableDeepCopy)
	return route.Spec.Ports, health.Unobserved("WakeRoute "+key.Name, client.IgnoreNotFound(err))
}

func (g *Governor) saveRoute(
	ctx context.Context,
	target v1alpha1.Sleepable,
	route *v1alpha1.WakeRoute,
	spec v1alpha1.WakeRouteSpec,
) (err error) {
	route.Spec = *spec.DeepCopy()
	g.Client.Of(target).Mark(route, children.Policy{})
	if route.UID == "" {
		err = g.Client.Create(ctx, route, children.FieldOwner)
	} else {
		err = g.Client.Update(ctx, route, children.FieldOwner)
	}
	if err != nil {
		return fmt.Errorf("writing WakeRoute %s: %w", route.Name, err)
	}
	return nil
}

// wokenAt returns when the latest start began.
func wokenAt(route *v1alpha1.WakeRoute) time.Time {
	if wake := route.Spec.LastWake; wake != nil && wake.Time.After(route.CreationTimestamp.Time) {
		return wake.Time.Time
	}
	return route.CreationTimestamp.Time
}

// hasOwnEndpoints reports whether Kubernetes has created EndpointSlices from the Service's selector.
func (g *Governor) hasOwnEndpoints(ctx context.Context, service *corev1.Service) (bool, error) {
	var list discoveryv1.EndpointSliceList
	err := g.Client.Controlled(ctx, service, &list)
	return len(list.Items) > 0, err
}
