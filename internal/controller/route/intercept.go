package route

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// An intercepted Service is somebody else's, and is never edited. A Service leads to the endpoints of all its EndpointSlices,
// so while the gate is closed it gets one more, which lists the gateway. That is removed once Kubernetes' own slices list a
// ready pod again. Those who watch the slices see the changes in order, so the Service is never without an endpoint.

const (
	// labelIntercepts marks what a route has created for intercepted Services, so that it can be found without the route.
	labelIntercepts = "dormouse.dev/intercepts"
	// interceptedIndex finds a route by the "Kind/name" of a workload behind its intercepted ports.
	interceptedIndex = "intercepted"
	// endpointRecheck is how often Kubernetes' own slices are read once a pod is ready. They are not in the cache.
	endpointRecheck = 100 * time.Millisecond
	// endpointLag is how long that is expected to take at most. After it, they are read less often.
	endpointLag = 5 * time.Second
)

// interceptedServices groups the route's intercepted ports by their Service.
func interceptedServices(route *v1alpha1.WakeRoute) map[string][]v1alpha1.RoutePort {
	services := map[string][]v1alpha1.RoutePort{}
	for _, port := range route.Spec.Ports {
		if port.Intercepts != nil {
			services[port.Intercepts.Service] = append(services[port.Intercepts.Service], port)
		}
	}
	return services
}

// intercept keeps the EndpointSlices of the route's intercepted Services. It returns when to look again, or zero.
func (r *Reconciler) intercept(
	ctx context.Context,
	set *children.Set,
	route *v1alpha1.WakeRoute,
	replicas []corev1.Pod,
) (recheck time.Duration, err error) {
	closed := route.Spec.Phase != v1alpha1.PhaseAwake && route.Spec.Intercepts()
	if !closed {
		// The condition goes before the slices do. That write conflicts if the gate has closed again in the meantime.
		err := r.updateStatus(ctx, route, func() { meta.RemoveStatusCondition(&route.Status.Conditions, v1alpha1.ConditionIntercepting) })
		if err != nil {
			return 0, err
		}
	}

	var failures []error
	for name, ports := range interceptedServices(route) {
		wait, err := r.interceptService(ctx, set, route, name, ports, replicas)
		recheck = health.Soonest(recheck, wait)
		failures = append(failures, err)
	}
	err = errors.Join(failures...)
	refusal, refused := errors.AsType[*health.Problem](err)
	refused = refused && refusal.Stalled
	if !closed || err != nil && !refused {
		return recheck, err
	}
	// A refusal does not make the route unready. The gate would then open, close again at once, and so on for ever.
	return recheck, r.updateStatus(ctx, route, func() {
		conditions := health.Conditions{List: &route.Status.Conditions}
		if refused {
			conditions.Set(v1alpha1.ConditionIntercepting, false, refusal.Reason, refusal.Message)
		} else {
			conditions.Set(v1alpha1.ConditionIntercepting, true, v1alpha1.ReasonPublished, "")
		}
	})
}

func (r *Reconciler) interceptService(
	ctx context.Context,
	set *children.Set,
	route *v1alpha1.WakeRoute,
	name string,
	ports []v1alpha1.RoutePort,
	replicas []corev1.Pod,
) (recheck time.Duration, err error) {
	var service corev1.Service
	if err := r.Client.Get(ctx, client.ObjectKey{Namespace: route.Namespace, Name: name}, &service); err != nil {
		return 0, health.Unobserved("Service "+name, client.IgnoreNotFound(err))
	}
	var wanted []*discoveryv1.EndpointSlice
	isIntercepted := false
	for _, family := range service.Spec.IPFamilies {
		slice := r.endpointSlice(route, &service, ports, family, replicas)
		// Two routes may intercept one Service, if it selects the pods of both.
		slice.Name = name + "-" + children.UniqueName(len("gateway-ipv4-01234567"), route.Name, "gateway", familyName(family))
		slice.Labels[labelIntercepts] = "true"
		wanted = append(wanted, slice)
		live, err := children.Find[discoveryv1.EndpointSlice](ctx, set, slice.Name)
		if err != nil {
			return 0, err
		}
		isIntercepted = isIntercepted || live != nil
	}

	if route.Spec.Phase == v1alpha1.PhaseAwake {
		if !isIntercepted {
			return 0, nil
		}
		var served bool
		served, recheck, err = r.servesItself(ctx, route, &service, ports)
		if served || err != nil {
			return 0, err
		}
	}
	for _, slice := range wanted {
		if err := set.Apply(ctx, slice, children.Policy{}); err != nil {
			return recheck, err
		}
	}
	return recheck, nil
}

// servesItself reports whether Kubernetes' own slices of service list a ready pod for each of ports, in each IP family.
func (r *Reconciler) servesItself(
	ctx context.Context,
	route *v1alpha1.WakeRoute,
	service *corev1.Service,
	ports []v1alpha1.RoutePort,
) (served bool, recheck time.Duration, err error) {
	var ready []*corev1.Pod
	for _, port := range ports {
		pod, err := r.readyPod(ctx, route, &port.Intercepts.Pods)
		if pod == nil {
			return false, 0, err
		}
		ready = append(ready, pod)
	}

	var own discoveryv1.EndpointSliceList
	err = r.direct.List(ctx, &own, client.InNamespace(service.Namespace), client.MatchingLabels{discoveryv1.LabelServiceName: service.Name})
	if err != nil {
		return false, 0, health.Unobserved("the EndpointSlices of Service "+service.Name, err)
	}
	for _, pod := range ready {
		// A pod on a cluster with one IP family is listed once, whatever the Service asks for.
		if countListings(own.Items, pod) >= min(len(service.Spec.IPFamilies), len(pod.Status.PodIPs)) {
			continue
		}
		if r.Clock.Since(pods.ReadySince(pod)) > endpointLag {
			return false, endpointLag, nil
		}
		return false, endpointRecheck, nil
	}
	return true, 0, nil
}

// readyPod returns a pod of backend that should get the Service's traffic, or nil.
func (r *Reconciler) readyPod(ctx context.Context, route *v1alpha1.WakeRoute, backend *v1alpha1.PodBackend) (*corev1.Pod, error) {
	if route.Spec.Group.Part(backend.Workload()).NotListening {
		return nil, nil
	}
	all, err := pods.Of(ctx, r.Client, route.Namespace, backend.Workload())
	selector := labels.SelectorFromValidatedSet(backend.Selector)
	for i := range all {
		if pod := &all[i]; pods.Ready(pod) && !slices.Contains(route.Spec.Retired, pod.UID) && selector.Matches(labels.Set(pod.Labels)) {
			return pod, err
		}
	}
	return nil, err
}

func countListings(all []discoveryv1.EndpointSlice, pod *corev1.Pod) (count int) {
	for _, slice := range all {
		if slices.ContainsFunc(slice.Endpoints, func(endpoint discoveryv1.Endpoint) bool {
			return endpoint.TargetRef != nil && endpoint.TargetRef.UID == pod.UID && ptr.Deref(endpoint.Conditions.Ready, true)
		}) {
			count++
		}
	}
	return count
}
