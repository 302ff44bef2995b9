// Package route makes a WakeRoute reachable: it claims ports on a gateway, and points the
// target's Service at them. It knows nothing of the target's kind, or of sleeping and waking.
package route

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/control"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

const (
	// listenRetry is the wait for replicas that have yet to bind a port.
	listenRetry = time.Second
	// refusalRetry is the wait after the API server has refused the EndpointSlice of an intercepted Service.
	refusalRetry = 30 * time.Second
)

// Settings describe the gateways.
type Settings struct {
	// Namespace is where the gateways and the PortClaims are.
	Namespace string
	// Gateways names each gateway. A route goes to the first that has room.
	Gateways []string
	// Ports is the range that each gateway listens on.
	Ports PortRange
	// PortsPerNamespace is how many ports one namespace may have, including those released less than PortRest ago. Zero
	// means a quarter of the range.
	PortsPerNamespace int
	// PortRest is how long a released port stays unused.
	PortRest time.Duration
	// MirrorPolicies repeats each route's access rules in a NetworkPolicy on the gateway.
	MirrorPolicies bool
}

// Reconciler publishes WakeRoutes.
type Reconciler struct {
	Settings
	Client   children.Client
	Replicas *control.Replicas
	Clock    clock.PassiveClock

	// direct does not use the cache. It is for objects that are not cached, or that must be current.
	direct client.Client
	ports  *allocator
	// policiesWritten maps the UID of a route that is waiting for policySettle to the time when that began.
	policiesWritten sync.Map
}

// Reconcile claims the route's ports, waits until every replica listens on them, lets the traffic
// through NetworkPolicies, publishes the ports in EndpointSlices, and reports Ready.
func (r *Reconciler) Reconcile(ctx context.Context, route *v1alpha1.WakeRoute) (ctrl.Result, error) {
	if route.DeletionTimestamp != nil {
		return ctrl.Result{}, nil
	}
	var report health.Report
	if metav1.GetControllerOfNoCopy(route) == nil {
		report.Add(r.deleteOrphan(ctx, route))
		return report.Result(0)
	}
	recheck, err := r.publish(ctx, route)
	report.Add(err)
	if report.Conflicted() {
		return report.Result(0)
	}
	// A transient error leaves the EndpointSlices as they were, so it must not mark a working route as not Ready.
	if report.Failure() == nil || !published(route) {
		report.Add(r.updateStatus(ctx, route, func() {
			health.Conditions{List: &route.Status.Conditions}.SetReady(report.Worst(), v1alpha1.ReasonPublished, "")
		}))
	}
	if worst := report.Worst(); worst != nil && worst.Reason == v1alpha1.ReasonAddressPending {
		recheck = health.Soonest(recheck, listenRetry)
	}
	return report.Result(recheck)
}

// publish returns when to look at the route again, or zero.
func (r *Reconciler) publish(ctx context.Context, route *v1alpha1.WakeRoute) (recheck time.Duration, err error) {
	replicas, err := r.listen(ctx, route)
	if len(replicas) == 0 {
		return 0, err
	}
	set := r.Client.Of(route)
	service, err := r.ownService(ctx, route)
	if err != nil {
		return 0, err
	}
	isolated, err := r.admitGateway(ctx, set, route)
	if err != nil {
		return 0, err
	}
	if route.Spec.WithdrawnAt != nil {
		return 0, set.Prune(ctx, &discoveryv1.EndpointSliceList{})
	}
	if !published(route) {
		if err := r.awaitPolicies(ctx, route, service, isolated); err != nil {
			return 0, err
		}
	}
	if service != nil {
		for _, family := range service.Spec.IPFamilies {
			if err := set.Apply(ctx, r.endpointSlice(route, service, ownPorts(route), family, replicas), children.Policy{}); err != nil {
				return 0, err
			}
		}
		if err := r.removeStaleEndpoints(ctx, service); err != nil {
			return 0, err
		}
	}
	recheck, err = r.intercept(ctx, set, route, replicas)
	if err != nil {
		return 0, err
	}
	if !set.Complete() {
		recheck = health.Soonest(recheck, refusalRetry)
	}
	return recheck, set.Prune(ctx, &discoveryv1.EndpointSliceList{}, &networkingv1.NetworkPolicyList{})
}

// listen gives the route its ports on a gateway, and returns that gateway's replicas once they listen there. It returns none if
// the route's EndpointSlices are to stay as they are.
func (r *Reconciler) listen(ctx context.Context, route *v1alpha1.WakeRoute) ([]corev1.Pod, error) {
	gateway, listeners, err := r.claimPorts(ctx, route)
	if err != nil {
		return nil, err
	}
	err = r.updateStatus(ctx, route, func() {
		ref := &v1alpha1.ChildRef{Namespace: r.Namespace, Name: gateway}
		if !slices.Equal(listeners, route.Status.Listeners) || !equality.Semantic.DeepEqual(ref, route.Status.Gateway) {
			// The route is not Ready again until the replicas listen on the new ports.
			route.Status.Conditions = nil
		}
		route.Status.Gateway = ref
		route.Status.Listeners = listeners
	})
	if err != nil {
		return nil, err
	}

	replicas, err := r.Replicas.List(ctx, gateway)
	if err != nil {
		return nil, health.Unobserved("the gateway's pods", err)
	}
	// If no replica is ready, leave the EndpointSlices as they are. A replica that is shutting down keeps serving for
	// as long as it is listed.
	replicas = slices.DeleteFunc(replicas, func(pod corev1.Pod) bool { return !pods.Serving(&pod) })
	ready := slices.DeleteFunc(slices.Clone(replicas), func(pod corev1.Pod) bool { return !r.takesClients(&pod) })
	if len(ready) == 0 {
		if published(route) && slices.ContainsFunc(replicas, func(pod corev1.Pod) bool { return pods.Ready(&pod) }) {
			// If no replica answers, it is more likely this controller that is cut off.
			return nil, nil
		}
		return nil, health.Waiting(v1alpha1.ReasonGatewayUnavailable,
			"no replica of the gateway is ready; an administrator can see why with: kubectl describe -n %s deployment/%s",
			r.Namespace, gateway)
	}
	// Ask only before the route is first published. A replica that starts later becomes ready only once it listens on
	// every port.
	if !published(route) {
		listening, err := r.Replicas.Listening(ctx, ready, route)
		if err != nil {
			return nil, health.Waiting(v1alpha1.ReasonAddressPending, "its address is not published yet: %v", err)
		}
		if !listening {
			return nil, health.Waiting(v1alpha1.ReasonAddressPending,
				"its address is not published yet: a gateway replica cannot bind its port; see the gateway's log")
		}
	}
	return replicas, nil
}

// ownService returns the route's Service. It returns nil if the Service is missing or does not belong to the route's
// target, because we must not take the traffic of someone else's Service.
func (r *Reconciler) ownService(ctx context.Context, route *v1alpha1.WakeRoute) (*corev1.Service, error) {
	var service corev1.Service
	if err := r.Client.Get(ctx, client.ObjectKey{Namespace: route.Namespace, Name: route.Spec.Service}, &service); err != nil {
		return nil, health.Unobserved("Service "+route.Spec.Service, client.IgnoreNotFound(err))
	}
	if children.HolderOf(&service) != targetUID(route) {
		return nil, nil
	}
	return &service, nil
}

func (r *Reconciler) updateStatus(ctx context.Context, route *v1alpha1.WakeRoute, edit func()) error {
	before := route.Status.DeepCopy()
	edit()
	if equality.Semantic.DeepEqual(*before, route.Status) {
		return nil
	}
	if err := r.Client.Status().Update(ctx, route, children.FieldOwner); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("writing status: %w", err)
	}
	return nil
}

func published(route *v1alpha1.WakeRoute) bool {
	return meta.IsStatusConditionTrue(route.Status.Conditions, v1alpha1.ConditionReady)
}

func targetUID(route *v1alpha1.WakeRoute) types.UID {
	if controller := metav1.GetControllerOfNoCopy(route); controller != nil {
		return controller.UID
	}
	return ""
}
