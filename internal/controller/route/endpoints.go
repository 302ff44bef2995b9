package route

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/control"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

const (
	serviceIndex = "service"
	sliceManager = "dormouse.dev"
)

// kubernetesSliceManagers are the controllers whose EndpointSlices remain after a Service loses its selector.
var kubernetesSliceManagers = []string{"endpointslice-controller.k8s.io", "endpointslicemirroring-controller.k8s.io"}

func familyName(family corev1.IPFamily) string { return strings.ToLower(string(family)) }

// endpointSlice returns the EndpointSlice that sends the traffic of some of a Service's ports to the gateway's replicas.
func (r *Reconciler) endpointSlice(
	route *v1alpha1.WakeRoute,
	service *corev1.Service,
	ports []v1alpha1.RoutePort,
	family corev1.IPFamily,
	replicas []corev1.Pod,
) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{
			// The name is never shortened, because some ingress controllers find a slice by the Service's name at its start.
			Name:   service.Name + "-gateway-" + familyName(family),
			Labels: map[string]string{discoveryv1.LabelServiceName: service.Name, discoveryv1.LabelManagedBy: sliceManager},
		},
		AddressType: discoveryv1.AddressType(family),
		Endpoints:   []discoveryv1.Endpoint{},
	}
	for _, port := range ports {
		at := slices.IndexFunc(route.Status.Listeners, func(l v1alpha1.Listener) bool { return l.Port == port.Port })
		slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{
			Name: new(portName(service, port)), Port: &route.Status.Listeners[at].GatewayPort, Protocol: new(corev1.ProtocolTCP),
		})
	}
	for i := range replicas {
		for _, podIP := range replicas[i].Status.PodIPs {
			if ip, err := netip.ParseAddr(podIP.IP); err != nil || ip.Is4() != (family == corev1.IPv4Protocol) {
				continue
			}
			endpoint := r.endpoint(&replicas[i], podIP.IP)
			slice.Endpoints = append(slice.Endpoints, endpoint)
			if *endpoint.Conditions.Ready {
				slice.Labels[control.ListedLabel(replicas[i].UID)] = "true"
			}
		}
	}
	return slice
}

// ownPorts returns the ports of the target's own Service.
func ownPorts(route *v1alpha1.WakeRoute) []v1alpha1.RoutePort {
	return slices.DeleteFunc(slices.Clone(route.Spec.Ports), func(port v1alpha1.RoutePort) bool { return port.Intercepts != nil })
}

// endpoint describes a replica as Kubernetes would. A replica that is shutting down stays in the slice, marked as
// terminating, because Cilium resets the open connections of one that has gone from it.
func (r *Reconciler) endpoint(replica *corev1.Pod, address string) discoveryv1.Endpoint {
	endpoint := discoveryv1.Endpoint{
		Addresses: []string{address},
		// Some ingress controllers treat an unset condition as false.
		Conditions: discoveryv1.EndpointConditions{
			Ready:       new(r.takesClients(replica)),
			Serving:     new(r.Replicas.Reachable(replica)),
			Terminating: new(replica.DeletionTimestamp != nil),
		},
		// The load balancers of AWS and Google skip an endpoint that names no pod.
		TargetRef: &corev1.ObjectReference{Kind: "Pod", Namespace: replica.Namespace, Name: replica.Name, UID: replica.UID},
	}
	if replica.Spec.NodeName != "" {
		endpoint.NodeName = new(replica.Spec.NodeName)
	}
	return endpoint
}

// takesClients reports whether new connections should go to a replica.
func (r *Reconciler) takesClients(replica *corev1.Pod) bool {
	return pods.Ready(replica) && r.Replicas.Reachable(replica)
}

// portName returns the name of port in the Service, which the EndpointSlice must match. A Service that a user handed
// over may have its own name for the port.
func portName(service *corev1.Service, port v1alpha1.RoutePort) string {
	for _, offered := range service.Spec.Ports {
		if offered.Port == port.ServicePort() && offered.Protocol == corev1.ProtocolTCP {
			return offered.Name
		}
	}
	return port.Name
}

// removeStaleEndpoints deletes the Endpoints and EndpointSlices that Kubernetes leaves behind when a Service loses its
// selector. They would send clients past the gateway, and later to whichever pod reuses that IP address.
func (r *Reconciler) removeStaleEndpoints(ctx context.Context, service *corev1.Service) error {
	if len(service.Spec.Selector) > 0 {
		return nil
	}
	var list discoveryv1.EndpointSliceList
	err := r.Client.List(
		ctx,
		&list,
		kube.Unsynced,
		client.InNamespace(service.Namespace),
		client.MatchingFields{serviceIndex: service.Name},
	)
	if err != nil {
		return health.Unobserved("the EndpointSlices of Service "+service.Name, err)
	}
	for i := range list.Items {
		if !slices.Contains(kubernetesSliceManagers, list.Items[i].Labels[discoveryv1.LabelManagedBy]) {
			continue
		}
		// Delete the Endpoints first, or they would be mirrored into a new slice.
		name := metav1.ObjectMeta{Namespace: service.Namespace, Name: service.Name}
		endpoints := &corev1.Endpoints{ObjectMeta: name} //nolint:staticcheck // Deprecated, but clusters still create them.
		for _, stale := range []client.Object{endpoints, &list.Items[i]} {
			if err := r.direct.Delete(ctx, stale); client.IgnoreNotFound(err) != nil {
				return fmt.Errorf("deleting the stale endpoints of Service %s: %w", service.Name, err)
			}
		}
	}
	return nil
}
