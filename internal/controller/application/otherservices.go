package application

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/power/intercept"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// addOtherServices has the Services that an adopted workload came with count as use, and wake it, as a SleepGroup's do.
func (p *pass) addOtherServices(ctx context.Context, s *server, subject *power.Subject) error {
	sleep := p.app.Spec.Sleep
	if p.app.Spec.WorkloadRef == nil || s.work.Object == nil || sleep == nil {
		return nil
	}
	var all corev1.ServiceList
	if err := p.Client.List(ctx, &all, kube.Unsynced, client.UnsafeDisableDeepCopy, client.InNamespace(p.app.Namespace)); err != nil {
		return health.Unobserved("Services", err)
	}
	earlier, err := power.PortsSoFar(ctx, p.Client, p.app)
	if err != nil {
		return err
	}
	backend := intercept.Backend{Workload: s.work, Pods: s.pods}
	services := slices.DeleteFunc(intercept.InUse(all.Items, sleep), func(service corev1.Service) bool {
		return p.Children.Owns(&service) || !intercept.Selects(&service, backend, earlier)
	})

	var names, notHeld []string
	for i := range services {
		names = append(names, services[i].Name)
		if intercept.IsHeadless(&services[i]) || intercept.Obstacle(&services[i], sleep) != nil {
			notHeld = append(notHeld, services[i].Name)
		}
	}
	subject.Ports = append(subject.Ports, intercept.Ports(services, []intercept.Backend{backend}, subject.Ports, earlier)...)
	if len(names) > 0 {
		subject.Direct = &power.Direct{Pods: s.pods, Services: names}
	}
	switch {
	case len(notHeld) > 0:
		subject.StaysAwake = health.Waiting(v1alpha1.ReasonOtherService, "%s", power.DescribeUnobserved(notHeld, "would not wake it"))
	case len(subject.Ports) == 0 && len(sleep.AwakeDuring) == 0 && !sleep.WithEnvironment:
		subject.StaysAwake = health.Waiting(v1alpha1.ReasonNothingWakesIt,
			"stays awake, since no Service leads to it and so nothing would wake it; give it a port, or sleep.awakeDuring")
	}
	return nil
}
