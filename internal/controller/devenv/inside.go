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

// A Devenv's users control its API server, and can make it return anything, as slowly as they like. These limits bound
// the time and memory that one Devenv can take from the controller.
const (
	insideTimeout    = 25 * time.Second
	maxResponseBytes = 32 << 20
	maxServices      = 100
)

// Inside is a client for a Devenv's own API server.
type Inside struct {
	kubernetes.Interface
	config *rest.Config
	http   *http.Client
}

// boundedTransport limits the size of every response body.
type boundedTransport struct{ http.RoundTripper }

func (t boundedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.RoundTripper.RoundTrip(request)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, maxResponseBytes)
	}
	return response, err
}

// Connect returns a client for the API server that access describes. The caller must call disconnect when it is done.
func Connect(access *rest.Config) (_ *Inside, disconnect func(), err error) {
	config := rest.CopyConfig(access)
	config.QPS = -1
	config.WarningHandler = rest.NoWarnings{}
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, nil, err
	}
	// Build our own transport. client-go caches its transports forever, one for each set of certificates, and these
	// certificates keep changing.
	transport := &http.Transport{TLSClientConfig: tlsConfig, Proxy: config.Proxy, TLSHandshakeTimeout: 5 * time.Second}
	authenticated, err := rest.HTTPWrappersForConfig(config, boundedTransport{transport})
	if err != nil {
		return nil, nil, err
	}
	inside := &Inside{config: config, http: &http.Client{
		Transport:     authenticated,
		Timeout:       insideTimeout / 2,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	inside.Interface, err = kubernetes.NewForConfigAndClient(config, inside.http)
	return inside, transport.CloseIdleConnections, err
}

// ClusterError turns an error from a Devenv's own API server into a problem that is retried. It returns nil and
// existing problems unchanged.
func ClusterError(doing string, err error) error {
	if _, known := errors.AsType[*health.Problem](err); err == nil || known {
		return err
	}
	return health.Waiting(v1alpha1.ReasonClusterError, "%s in the cluster: %v; this is being retried", doing, err)
}

// reconcileInside does the work that needs the Devenv's own API server. Once the Nodes have been read, a failure of one
// step does not stop the others.
func (r *Reconciler) reconcileInside(outer context.Context, p *Pass, provider Provider, access *rest.Config, observed Observation) {
	inside, disconnect, err := Connect(access)
	if err != nil {
		p.Report.Add(ClusterError("signing in", err))
		return
	}
	defer disconnect()
	ctx, cancel := context.WithTimeout(outer, insideTimeout)
	defer cancel()
	if err := p.syncNodes(ctx, inside, observed); err != nil {
		p.Report.Add(ClusterError("reading the nodes", err))
		return
	}
	p.Report.Add(ClusterError("storing an integration's Secret", p.copyCredentials(ctx, inside)))
	p.Report.Add(ClusterError("listing Services", p.readServices(ctx, inside)))
	p.Report.Add(ClusterError("listing Tailscale's proxies", p.readProxies(ctx, inside)))
	p.removeNodes(ctx, inside, provider)
	p.reportOutdated(observed)
	// Bootstrap comes last because it may use up the rest of the timeout.
	p.Report.Add(r.bootstrap(ctx, p, inside))
}

// readServices lists the cluster's LoadBalancer and NodePort Services in status.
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
				Name:    clip(service.Namespace + "/" + service.Name),
				Address: clip(BalancerAddress(&service)),
				Ports:   clip(strings.Join(ports, ",")),
			})
		}
	}
	p.Status.Services = services[:min(len(services), maxServices)]
	return nil
}

// clip truncates text that was read from inside a cluster, so that the cluster's users cannot bloat the Devenv's
// status.
func clip(text string) string { return health.ClipTo(text, 128) }

// BalancerAddress returns the first address of a Service's load balancer, or "".
func BalancerAddress(service *corev1.Service) string {
	if all := service.Status.LoadBalancer.Ingress; len(all) > 0 {
		return cmp.Or(all[0].IP, all[0].Hostname)
	}
	return ""
}
