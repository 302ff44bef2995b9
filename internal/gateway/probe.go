//go:build linux

package gateway

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"dormouse.dev/dormouse/internal/gateway/directory"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// probeTransport follows no redirect and uses no proxy, so a probe can reach nothing but the pod.
var probeTransport = &http.Transport{
	DisableKeepAlives: true,
	TLSClientConfig:   &tls.Config{InsecureSkipVerify: true}, //nolint:gosec // The kubelet's probes do not verify either.
}

// passesProbes runs the pod's startup and readiness probes, without their delays. It reports false wherever only the
// kubelet can tell, as for exec probes and readiness gates. A TCP probe of dialPort is skipped, because the caller is
// about to dial that port.
func passesProbes(ctx context.Context, pod *directory.Pod, dialPort int32) bool {
	initializing := len(pod.Spec.InitContainers) > 0 && !slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodInitialized && c.Status == corev1.ConditionTrue
	})
	if initializing || len(pod.Spec.ReadinessGates) > 0 {
		return false
	}
	for _, container := range pods.LongRunning(&pod.Spec) {
		if container.Lifecycle != nil && container.Lifecycle.PostStart != nil {
			return false
		}
		for _, probe := range []*corev1.Probe{container.StartupProbe, container.ReadinessProbe} {
			if probe != nil && !passes(ctx, pod, probe, dialPort) {
				return false
			}
		}
	}
	return true
}

func passes(ctx context.Context, pod *directory.Pod, probe *corev1.Probe, dialPort int32) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(min(max(probe.TimeoutSeconds, 1), 5))*time.Second)
	defer cancel()
	number := func(port intstr.IntOrString) int32 {
		resolved, _ := pods.ResolvePort(&pod.Spec, port)
		return resolved
	}
	switch {
	case probe.SuccessThreshold > 1:
		return false
	// A probe that names a host is not run: it would make the gateway dial an address that the tenant chose.
	case probe.TCPSocket != nil && probe.TCPSocket.Host == "":
		port := number(probe.TCPSocket.Port)
		return port == dialPort || tcpPasses(ctx, addressOf(pod, port).String())
	case probe.HTTPGet != nil && probe.HTTPGet.Host == "":
		return httpPasses(ctx, addressOf(pod, number(probe.HTTPGet.Port)).String(), probe.HTTPGet)
	case probe.GRPC != nil:
		return grpcPasses(ctx, addressOf(pod, probe.GRPC.Port).String(), ptr.Deref(probe.GRPC.Service, ""))
	}
	return false
}

func tcpPasses(ctx context.Context, address string) bool {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	return err == nil && conn.Close() == nil
}

func httpPasses(ctx context.Context, address string, get *corev1.HTTPGetAction) bool {
	path, err := url.Parse(get.Path)
	if err != nil {
		return false
	}
	target := url.URL{
		Scheme:   strings.ToLower(string(cmp.Or(get.Scheme, corev1.URISchemeHTTP))),
		Host:     address,
		Path:     path.Path,
		RawQuery: path.RawQuery,
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return false
	}
	for _, header := range get.HTTPHeaders {
		request.Header.Add(header.Name, header.Value)
	}
	if request.Header.Get("User-Agent") == "" {
		// Many servers leave requests with this prefix out of their logs.
		request.Header.Set("User-Agent", "kube-probe/dormouse")
	}
	request.Host = request.Header.Get("Host")
	response, err := probeTransport.RoundTrip(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode >= http.StatusOK && response.StatusCode < http.StatusBadRequest
}

func grpcPasses(ctx context.Context, address, service string) bool {
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	if err != nil {
		return false
	}
	defer conn.Close()
	answer, err := healthv1.NewHealthClient(conn).Check(ctx, &healthv1.HealthCheckRequest{Service: service})
	return err == nil && answer.GetStatus() == healthv1.HealthCheckResponse_SERVING
}
