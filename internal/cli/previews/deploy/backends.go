package deploy

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"helm.sh/helm/v4/pkg/kube"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// reachTime is how long the API server has to reach a pod. In many clusters it cannot, and nothing is then known.
const reachTime = 300 * time.Millisecond

// backend is a port of a Service that a route leads to. port is a number or a name.
type backend struct{ route, service, port string }

func backendsOf(resources kube.ResourceList) (backends []backend) {
	for _, info := range resources {
		route := objectOf(info)
		switch info.Mapping.GroupVersionKind.GroupKind().String() {
		case "Ingress.networking.k8s.io":
			backends = append(backends, ingressBackends(route)...)
		case "HTTPRoute.gateway.networking.k8s.io":
			backends = append(backends, httpRouteBackends(route)...)
		}
	}
	return slices.Compact(backends)
}

// ingressBackends ignores a failure to convert, as does the next, since the API server has accepted the route.
func ingressBackends(route *unstructured.Unstructured) (backends []backend) {
	var ingress networkingv1.Ingress
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(route.Object, &ingress)
	for _, rule := range ingress.Spec.Rules {
		for _, path := range cmp.Or(rule.HTTP, &networkingv1.HTTPIngressRuleValue{}).Paths {
			// With that name, AWS's load balancer takes the backend for an action of its own.
			if to := path.Backend.Service; to != nil && to.Port.Name != "use-annotation" {
				backends = append(backends, backend{nameOf(route), to.Name, cmp.Or(to.Port.Name, fmt.Sprint(to.Port.Number))})
			}
		}
	}
	return backends
}

func httpRouteBackends(route *unstructured.Unstructured) (backends []backend) {
	var parsed struct {
		Spec struct {
			Rules []struct {
				BackendRefs []struct {
					Kind      string `json:"kind"`
					Namespace string `json:"namespace"`
					Name      string `json:"name"`
					Port      int32  `json:"port"`
				} `json:"backendRefs"`
			} `json:"rules"`
		} `json:"spec"`
	}
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(route.Object, &parsed)
	for _, rule := range parsed.Spec.Rules {
		for _, to := range rule.BackendRefs {
			if cmp.Or(to.Kind, "Service") == "Service" && to.Namespace == "" {
				backends = append(backends, backend{nameOf(route), to.Name, fmt.Sprint(to.Port)})
			}
		}
	}
	return backends
}

// assessBackends returns a finding for the first backend that a visitor would not reach. The ingress controller cannot tell,
// because for a moment it still has the earlier version's routes.
func (w *watch) assessBackends(ctx context.Context, backends []backend) ([]finding, error) {
	for _, to := range backends {
		var service corev1.Service
		err := w.cluster.Get(ctx, client.ObjectKey{Namespace: w.namespace, Name: to.service}, &service)
		if client.IgnoreNotFound(err) != nil {
			return nil, err
		}
		at := slices.IndexFunc(service.Spec.Ports, func(port corev1.ServicePort) bool {
			return port.Name == to.port || fmt.Sprint(port.Port) == to.port
		})
		switch {
		case service.Spec.Type == corev1.ServiceTypeExternalName:
		case at < 0:
			why := fmt.Sprintf("there is no Service %s with the port %s; correct the route, or the Service", to.service, to.port)
			return []finding{{object: to.route, why: why, isFatal: w.lasts("missing "+to.service, faultTime)}}, nil
		case w.refuses(ctx, to.service, service.Spec.Ports[at].Port):
			why := fmt.Sprintf("nothing listens yet on its targetPort %s", &service.Spec.Ports[at].TargetPort)
			return []finding{{object: "Service/" + to.service, why: why}}, nil
		}
	}
	return nil, nil
}

// refuses reports whether a pod of the Service refuses a connection from the API server.
func (w *watch) refuses(ctx context.Context, service string, port int32) bool {
	ctx, cancel := context.WithTimeout(ctx, reachTime)
	defer cancel()
	// Any answer will do. This path is the one least likely to make the application work.
	err := w.core.RESTClient().Get().
		Namespace(w.namespace).Resource("services").Name(fmt.Sprint(service, ":", port)).SubResource("proxy").Suffix("healthz").
		MaxRetries(0).Do(ctx).Error()
	// An application's own 503 has no such words.
	return apierrors.IsServiceUnavailable(err) && strings.Contains(err.Error(), "error trying to reach service") &&
		strings.Contains(err.Error(), "connection refused")
}
