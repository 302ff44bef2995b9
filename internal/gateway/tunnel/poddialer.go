package tunnel

import (
	"context"
	"fmt"
	"io"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// PodDialer reaches a target that has sleep turned off, and so has no WakeRoute. It works like kubectl port-forward,
// with the user's own permissions, but chooses a pod for each connection.
type PodDialer struct {
	api     client.Reader
	config  *rest.Config
	service corev1.Service
}

// NewPodDialer returns a dialer for the pods of a Service.
func NewPodDialer(ctx context.Context, config *rest.Config, api client.Reader, service client.ObjectKey) (*PodDialer, error) {
	dialer := &PodDialer{api: api, config: config}
	if err := api.Get(ctx, service, &dialer.service); client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	if len(dialer.Ports()) == 0 || len(dialer.service.Spec.Selector) == 0 {
		return nil, fmt.Errorf("%s has no Service with a TCP port; give it a port in its spec", service.Name)
	}
	return dialer, nil
}

// Ports returns the ports that Dial takes.
func (d *PodDialer) Ports() (ports []int32) {
	for _, port := range d.service.Spec.Ports {
		if port.Protocol == corev1.ProtocolTCP {
			ports = append(ports, port.Port)
		}
	}
	return ports
}

// Dial connects to a port of the Service, on a pod that is ready.
func (d *PodDialer) Dial(ctx context.Context, port int32) (io.ReadWriteCloser, error) {
	var list corev1.PodList
	if err := d.api.List(ctx, &list, client.InNamespace(d.service.Namespace), client.MatchingLabels(d.service.Spec.Selector)); err != nil {
		return nil, err
	}
	at := slices.IndexFunc(list.Items, func(pod corev1.Pod) bool { return pods.Ready(&pod) })
	if at < 0 {
		return nil, fmt.Errorf("%s has no ready pod; dormouse status says why", d.service.Name)
	}
	pod := &list.Items[at]
	declared := slices.IndexFunc(d.service.Spec.Ports, func(p corev1.ServicePort) bool {
		return p.Port == port && p.Protocol == corev1.ProtocolTCP
	})
	number, _ := pods.ResolvePort(&pod.Spec, d.service.Spec.Ports[declared].TargetPort)
	return forwardPort(d.config, client.ObjectKeyFromObject(pod), number)
}
