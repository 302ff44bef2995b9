package application

import (
	"cmp"
	"context"
	"net"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/pods"
	"dormouse.dev/dormouse/internal/reconcile/workloads"
)

// ServiceSpec returns the Service that app asks for with the defaults of its ports filled in, or nil.
func ServiceSpec(app *v1alpha1.Application) *v1alpha1.ServiceSpec {
	spec := app.Spec.Service.DeepCopy()
	if config := app.Spec.DeploymentConfig; config != nil {
		spec = config.Service.DeepCopy()
	} else if app.Spec.Port != 0 {
		spec = cmp.Or(spec, &v1alpha1.ServiceSpec{})
		if len(spec.Ports) == 0 {
			spec.Ports = []corev1.ServicePort{{Port: app.Spec.Port}}
		}
	}
	if spec == nil {
		return nil
	}
	for i := range spec.Ports {
		port := &spec.Ports[i]
		port.Protocol = cmp.Or(port.Protocol, corev1.ProtocolTCP)
		if len(spec.Ports) == 1 {
			port.TargetPort = cmp.Or(port.TargetPort, intstr.FromInt32(app.Spec.Port))
		}
		port.TargetPort = cmp.Or(port.TargetPort, intstr.FromInt32(port.Port))
		if len(spec.Ports) > 1 && port.Name == "" {
			port.Name = strings.ToLower(string(port.Protocol)) + "-" + strconv.Itoa(int(port.Port))
		}
	}
	return spec
}

// checkService returns a problem if the Service's selector or target ports would not match the pods of template.
func checkService(app *v1alpha1.Application, template corev1.PodTemplateSpec) *health.Problem {
	spec := ServiceSpec(app)
	if spec == nil {
		return nil
	}
	if !labels.SelectorFromSet(spec.Selector).Matches(labels.Set(template.Labels)) {
		return health.Stalled(v1alpha1.ReasonSelectorMismatch,
			"service.selector (%s) does not match the pods' labels; remove it, and it is derived",
			labels.Set(spec.Selector))
	}
	for _, port := range spec.Ports {
		if number, _ := pods.ResolvePort(&template.Spec, port.TargetPort); number == 0 {
			return health.Stalled(v1alpha1.ReasonUnknownPort,
				"service.ports: no container has a port named %q; name one so, or give targetPort as a number",
				port.TargetPort.StrVal)
		}
	}
	return nil
}

// routePorts returns the ports that go through the gateway.
func routePorts(spec *v1alpha1.ServiceSpec, template *corev1.PodTemplateSpec) (ports []v1alpha1.RoutePort) {
	for _, port := range spec.Ports {
		number, name := pods.ResolvePort(&template.Spec, port.TargetPort)
		if port.Protocol != corev1.ProtocolTCP || number == 0 {
			continue
		}
		http := ptr.Deref(port.AppProtocol, "") == "http" || port.Name == "http" || strings.HasPrefix(port.Name, "http-")
		ports = append(ports, v1alpha1.RoutePort{
			PortPolicy: v1alpha1.PortPolicy{Port: port.Port, HTTP: http}, Name: port.Name, TargetPort: number, TargetPortName: name,
		})
	}
	return ports
}

// buildService returns the Service that clients use to reach the Application.
func buildService(app *v1alpha1.Application, spec *v1alpha1.ServiceSpec, selector map[string]string) *corev1.Service {
	service := &corev1.Service{ObjectMeta: childMeta(app), Spec: corev1.ServiceSpec{
		Selector:                      selector,
		Ports:                         slices.Clone(spec.Ports),
		Type:                          cmp.Or(spec.Type, corev1.ServiceTypeClusterIP),
		ClusterIP:                     spec.ClusterIP,
		IPFamilies:                    spec.IPFamilies,
		IPFamilyPolicy:                spec.IPFamilyPolicy,
		SessionAffinity:               spec.SessionAffinity,
		SessionAffinityConfig:         spec.SessionAffinityConfig,
		PublishNotReadyAddresses:      spec.PublishNotReadyAddresses,
		ExternalTrafficPolicy:         spec.ExternalTrafficPolicy,
		InternalTrafficPolicy:         spec.InternalTrafficPolicy,
		TrafficDistribution:           spec.TrafficDistribution,
		LoadBalancerClass:             spec.LoadBalancerClass,
		LoadBalancerIP:                spec.LoadBalancerIP,
		LoadBalancerSourceRanges:      spec.LoadBalancerSourceRanges,
		AllocateLoadBalancerNodePorts: spec.AllocateLoadBalancerNodePorts,
		HealthCheckNodePort:           spec.HealthCheckNodePort,
	}}
	service.Labels = labels.Merge(service.Labels, spec.Labels)
	service.Annotations = spec.Annotations
	return service
}

// buildDirectService returns a second Service that selects the pods directly, for clients that must not go through the
// gateway. It is headless, so that it costs no second cluster IP and no second set of kube-proxy rules.
func buildDirectService(app *v1alpha1.Application, spec *v1alpha1.ServiceSpec, selector map[string]string) *corev1.Service {
	service := &corev1.Service{ObjectMeta: childMeta(app), Spec: corev1.ServiceSpec{
		ClusterIP:                corev1.ClusterIPNone,
		Selector:                 selector,
		Ports:                    slices.Clone(spec.Ports),
		PublishNotReadyAddresses: spec.PublishNotReadyAddresses,
		IPFamilies:               spec.IPFamilies,
		IPFamilyPolicy:           spec.IPFamilyPolicy,
	}}
	service.Name = children.Name(app.Name, "direct")
	// A ServiceMonitor selects by these labels, and needs the pods themselves.
	service.Labels = labels.Merge(service.Labels, spec.Labels)
	for i := range service.Spec.Ports {
		service.Spec.Ports[i].NodePort = 0
	}
	return service
}

func (p *pass) applyServices(ctx context.Context, spec *v1alpha1.ServiceSpec, work *workloads.Workload, verdict power.Verdict) {
	status := &p.app.Status
	if spec == nil {
		status.ServiceRef = nil
		status.Address = ""
		status.Endpoints = nil
		return
	}
	selector := spec.Selector
	if len(selector) == 0 {
		selector = work.ServiceSelector()
	}
	service := buildService(p.app, spec, selector)
	if err := p.checkHandOver(ctx, work); err != nil {
		p.Children.Keep(service)
		p.Report.Add(err)
		return
	}
	if verdict.Routed && len(selector) > 0 {
		p.Report.Add(p.Children.Apply(ctx, buildDirectService(p.app, spec, selector), children.Policy{GiveBack: true}))
	}
	if err := power.ApplyService(ctx, p.Children, service, verdict); err != nil {
		p.Report.Add(err)
		return
	}
	status.ServiceRef = p.ref()
	status.Endpoints = endpointsOf(service)
	status.Address = status.Endpoints[0].Address
}

// checkHandOver refuses a Service that selects only some pods of an adopted workload, such as a database's primary.
// Taking it over would send its clients to all of them.
func (p *pass) checkHandOver(ctx context.Context, work *workloads.Workload) error {
	if p.app.Spec.WorkloadRef == nil || work.Object == nil {
		return nil
	}
	service, err := children.Find[corev1.Service](ctx, p.Children, p.app.Name)
	if service == nil || !children.IsHandedOver(service) {
		return err
	}
	if labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(work.Template.Labels)) {
		return nil
	}
	return health.Stalled(v1alpha1.ReasonNameTaken,
		"Service %s cannot be handed over, since its selector (%s) does not select every pod of the workload; choose another name",
		service.Name, labels.Set(service.Spec.Selector))
}

func endpointsOf(service *corev1.Service) (endpoints []v1alpha1.Endpoint) {
	for _, port := range service.Spec.Ports {
		number := strconv.Itoa(int(port.Port))
		endpoint := v1alpha1.Endpoint{
			Name:     port.Name,
			Protocol: port.Protocol,
			NodePort: port.NodePort,
			Address:  net.JoinHostPort(service.Name+"."+service.Namespace, number),
		}
		if ingress := service.Status.LoadBalancer.Ingress; len(ingress) > 0 {
			endpoint.ExternalAddress = net.JoinHostPort(cmp.Or(ingress[0].Hostname, ingress[0].IP), number)
		}
		endpoints = append(endpoints, endpoint)
	}
	return endpoints
}
