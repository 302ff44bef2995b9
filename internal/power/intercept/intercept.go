// Package intercept works out which ports of other people's Services lead to a set of workloads. The gateway takes the
// connections to those ports while the workloads have no pods.
package intercept

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/pods"
	"dormouse.dev/dormouse/internal/reconcile/workloads"
)

// Backend is a workload with its pods.
type Backend struct {
	*workloads.Workload
	Pods []corev1.Pod
}

// Selects reports whether service leads to the backend's pods. earlier are the ports that its route has had so far.
func Selects(service *corev1.Service, backend Backend, earlier []v1alpha1.RoutePort) bool {
	if len(service.Spec.Selector) == 0 || service.Spec.Type == corev1.ServiceTypeExternalName || backend.Kind == v1alpha1.WorkloadCronJob {
		return false
	}
	shared := maps.Clone(service.Spec.Selector)
	if backend.Kind == v1alpha1.WorkloadStatefulSet {
		pod, selectsOnePod := shared[appsv1.StatefulSetPodNameLabel]
		withoutOrdinal := pod[:max(0, strings.LastIndex(pod, "-"))]
		if selectsOnePod && withoutOrdinal != backend.Object.GetName() {
			return false
		}
		delete(shared, appsv1.StatefulSetPodNameLabel)
		delete(shared, appsv1.PodIndexLabel)
	}
	if labels.SelectorFromSet(shared).Matches(labels.Set(backend.Template.Labels)) {
		return true
	}

	// Pods can give themselves labels, such as a database's role. Those are gone while it sleeps, and at first after a wake.
	selector := labels.SelectorFromSet(service.Spec.Selector)
	if slices.ContainsFunc(backend.Pods, func(pod corev1.Pod) bool { return selector.Matches(labels.Set(pod.Labels)) }) {
		return true
	}
	return slices.ContainsFunc(earlier, func(port v1alpha1.RoutePort) bool {
		was := port.Intercepts
		return was != nil && was.Service == service.Name && maps.Equal(was.Pods.Selector, service.Spec.Selector) &&
			was.Pods.Workload() == backend.Key()
	})
}

// IsHeadless reports whether the clients of service connect to pods' own addresses. With no pods they find none, and never
// reach the gateway.
func IsHeadless(service *corev1.Service) bool { return service.Spec.ClusterIP == corev1.ClusterIPNone }

// Obstacle returns why the gateway cannot take all the clients of a Service that has a cluster IP, or nil.
func Obstacle(service *corev1.Service, sleep *v1alpha1.SleepSpec) *health.Problem {
	const remedy = "if its clients may be cut off, list the Service in spec.sleep.unusedServices"
	if IsHeadless(service) {
		return nil
	}
	if ptr.Deref(service.Spec.InternalTrafficPolicy, "") == corev1.ServiceInternalTrafficPolicyLocal {
		return health.Stalled(v1alpha1.ReasonPortNotHeld,
			"Service %s has internalTrafficPolicy: Local, so clients on nodes without a gateway could not wake it; %s",
			service.Name, remedy)
	}
	for _, port := range service.Spec.Ports {
		isPassive := func(policy v1alpha1.PortPolicy) bool { return policy.Port == port.Port && policy.Passive }
		if port.Protocol != corev1.ProtocolTCP && !slices.ContainsFunc(sleep.Ports, isPassive) {
			return health.Stalled(v1alpha1.ReasonPortNotHeld, "port %d of Service %s is %s, and only TCP wakes anything; %s",
				port.Port, service.Name, port.Protocol, remedy)
		}
	}
	return nil
}

// Ports returns a port for each TCP port of services that leads to one of backends. own are the route's other ports, and
// earlier are all that it has had so far.
func Ports(services []corev1.Service, backends []Backend, own, earlier []v1alpha1.RoutePort) (ports []v1alpha1.RoutePort) {
	for i := range services {
		service := &services[i]
		if IsHeadless(service) {
			continue
		}
		selected := slices.DeleteFunc(slices.Clone(backends), func(backend Backend) bool { return !Selects(service, backend, earlier) })
		for _, port := range service.Spec.Ports {
			if backend, ok := backendFor(port, selected); ok && port.Protocol == corev1.ProtocolTCP {
				ports = append(ports, routePort(service, port, backend))
			}
		}
	}
	number(ports, own, earlier)
	return ports
}

// backendFor picks the workload to which the gateway sends a port's held connections. A loose selector may also match one that
// does not serve the port, so one that declares it comes first.
func backendFor(port corev1.ServicePort, selected []Backend) (backend Backend, ok bool) {
	for _, candidate := range selected {
		number, _ := pods.ResolvePort(&candidate.Template.Spec, port.TargetPort)
		if declares(&candidate.Template.Spec, number) {
			return candidate, true
		}
	}
	if len(selected) == 0 || port.TargetPort.Type == intstr.String {
		return Backend{}, false
	}
	return selected[0], true
}

func declares(spec *corev1.PodSpec, number int32) bool {
	return slices.ContainsFunc(pods.LongRunning(spec), func(container corev1.Container) bool {
		return slices.ContainsFunc(container.Ports, func(port corev1.ContainerPort) bool { return port.ContainerPort == number })
	})
}

func routePort(service *corev1.Service, port corev1.ServicePort, backend Backend) v1alpha1.RoutePort {
	spec := &backend.Template.Spec
	target, targetName := pods.ResolvePort(spec, port.TargetPort)
	destination := v1alpha1.PodBackend{
		Kind: string(backend.Kind),
		Name: backend.Object.GetName(),
		// The selector may have labels that the template lacks. Every pod that it selects has them.
		Labels:     labels.Merge(backend.Template.Labels, service.Spec.Selector),
		Selector:   service.Spec.Selector,
		ProbePorts: pods.ProbePorts(spec),
		Sticky:     service.Spec.SessionAffinity == corev1.ServiceAffinityClientIP,
	}
	if len(service.Spec.IPFamilies) > 0 {
		destination.IPFamily = service.Spec.IPFamilies[0]
	}
	isHTTP := speaksHTTP(port, spec)
	return v1alpha1.RoutePort{
		PortPolicy:     v1alpha1.PortPolicy{HTTP: isHTTP, WaitingPage: isHTTP},
		Name:           port.Name,
		TargetPort:     target,
		TargetPortName: targetName,
		Intercepts:     &v1alpha1.InterceptedPort{Service: service.Name, Port: port.Port, Pods: destination},
	}
}

// speaksHTTP guesses more boldly than for Dormouse's own Services, since nobody edits a chart to say so. A wrong guess does
// little harm: the gateway passes on whatever it cannot read.
func speaksHTTP(port corev1.ServicePort, spec *corev1.PodSpec) bool {
	if port.AppProtocol != nil {
		return *port.AppProtocol == "http" || *port.AppProtocol == "kubernetes.io/ws"
	}
	target, targetName := pods.ResolvePort(spec, port.TargetPort)
	words := strings.Split(port.Name+"-"+targetName, "-")
	has := func(some ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return slices.Contains(some, word) })
	}
	if has("https", "tls", "grpc") {
		return false
	}
	return has("http", "web", "metrics") || port.Port == 80 || port.Port == 8080 || slices.Contains(pods.HTTPProbePorts(spec), target)
}

// number gives each port a number that is unique in the route. That is the one that it had, or its Service's if that is
// free, or else the highest free one. A number that another port has just given up is not reused at once.
func number(ports, own, earlier []v1alpha1.RoutePort) {
	taken := map[int32]bool{}
	for _, port := range own {
		taken[port.Port] = true
	}
	for i := range ports {
		for _, was := range earlier {
			before, now := was.Intercepts, ports[i].Intercepts
			same := before != nil && before.Service == now.Service && before.Port == now.Port
			if same && !taken[was.Port] {
				ports[i].Port = was.Port
			}
		}
	}
	for _, port := range earlier {
		taken[port.Port] = true
	}
	highest := int32(math.MaxUint16)
	for i := range ports {
		if ports[i].Port != 0 {
			continue
		}
		for taken[highest] {
			highest--
		}
		ports[i].Port = ports[i].Intercepts.Port
		if taken[ports[i].Port] {
			ports[i].Port = highest
		}
		taken[ports[i].Port] = true
	}
}

// InUse returns, in order of name, the Services whose clients matter. It leaves out those in spec.sleep.unusedServices.
func InUse(services []corev1.Service, sleep *v1alpha1.SleepSpec) []corev1.Service {
	used := slices.DeleteFunc(slices.Clone(services), func(service corev1.Service) bool {
		return slices.Contains(sleep.UnusedServices, service.Name) || service.DeletionTimestamp != nil
	})
	slices.SortFunc(used, func(a, b corev1.Service) int { return cmp.Compare(a.Name, b.Name) })
	return used
}
