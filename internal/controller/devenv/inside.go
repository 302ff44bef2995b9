package devenv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// A cluster's users may make its API server say anything, as slowly as they like, so it gets only so much of the controller.
const (
	insideTimeout = 25 * time.Second
	maxAnswer     = 32 << 20
	maxServices   = 100
)

// Inside is a connection to a Devenv's own API server.
type Inside struct {
	kubernetes.Interface
	config *rest.Config
	http   *http.Client
}

type boundedTransport struct{ http.RoundTripper }

func (t boundedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.RoundTripper.RoundTrip(request)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, maxAnswer)
	}
	return response, err
}

// Enter returns a connection, which must be closed.
func Enter(access *rest.Config) (_ *Inside, leave func(), err error) {
	config := rest.CopyConfig(access)
	config.QPS = -1
	config.WarningHandler = rest.NoWarnings{}
	secure, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, nil, err
	}
	// client-go's own transports are cached for good, and these certificates keep changing.
	transport := &http.Transport{TLSClientConfig: secure, Proxy: config.Proxy, TLSHandshakeTimeout: 5 * time.Second}
	signed, err := rest.HTTPWrappersForConfig(config, boundedTransport{transport})
	if err != nil {
		return nil, nil, err
	}
	inside := &Inside{config: config, http: &http.Client{
		Transport:     signed,
		Timeout:       insideTimeout / 2,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	inside.Interface, err = kubernetes.NewForConfigAndClient(config, inside.http)
	return inside, transport.CloseIdleConnections, err
}

// Unanswered marks a failure of a Devenv's own API server, which is waited out.
func Unanswered(doing string, err error) error {
	if _, known := errors.AsType[*health.Problem](err); err == nil || known {
		return err
	}
	return health.Waiting(v1alpha1.ReasonClusterError, "%s in the cluster: %v; this is being retried", doing, err)
}

// tend does each of its jobs whatever becomes of the others.
func (r *Reconciler) tend(outer context.Context, p *Pass, provider Provider, access *rest.Config, seen Observation) {
	inside, leave, err := Enter(access)
	if err != nil {
		p.Report.Add(Unanswered("signing in", err))
		return
	}
	defer leave()
	ctx, cancel := context.WithTimeout(outer, insideTimeout)
	defer cancel()
	if err := p.readNodes(ctx, inside, seen); err != nil {
		p.Report.Add(Unanswered("reading the nodes", err))
		return
	}
	p.Report.Add(Unanswered("storing an integration's Secret", p.copyCredentials(ctx, inside)))
	p.Report.Add(Unanswered("listing Services", p.readServices(ctx, inside)))
	p.removeNodes(ctx, inside, provider)
	p.reportOutdated(seen)
	// This comes last, since it may take all the time that is left.
	p.Report.Add(r.bootstrap(ctx, p, inside))
}

func (p *Pass) readServices(ctx context.Context, inside *Inside) error {
	var services []v1alpha1.DevenvService
	for _, kind := range []corev1.ServiceType{corev1.ServiceTypeLoadBalancer, corev1.ServiceTypeNodePort} {
		list, err := inside.CoreV1().Services("").List(ctx, metav1.ListOptions{
			FieldSelector: "spec.type=" + string(kind),
			Limit:         maxServices,
		})
		if err != nil {
			return err
		}
		for _, service := range list.Items {
			var ports []string
			for _, port := range service.Spec.Ports {
				ports = append(ports, fmt.Sprintf("%d:%d/%s", port.Port, port.NodePort, port.Protocol))
			}
			services = append(services, v1alpha1.DevenvService{
				Name:    short(service.Namespace + "/" + service.Name),
				Address: short(BalancerAddress(&service)),
				Ports:   short(strings.Join(ports, ",")),
			})
		}
	}
	p.Status.Services = services[:min(len(services), maxServices)]
	return nil
}

// short keeps what a cluster says of itself from filling its Devenv's status.
func short(text string) string { return health.ClipTo(text, 128) }

// BalancerAddress returns the first address of a Service's load balancer, or "".
func BalancerAddress(service *corev1.Service) string {
	if all := service.Status.LoadBalancer.Ingress; len(all) > 0 {
		return cmp.Or(all[0].IP, all[0].Hostname)
	}
	return ""
}
