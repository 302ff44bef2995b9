package tunnel

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/netutil/pipe"
)

// probeTimeout is how long the API server gets to reach the gateway. A firewall that drops its packets would otherwise keep
// the user waiting for half a minute.
const probeTimeout = 5 * time.Second

// Path is a way from the user's machine to the tunnel port of a gateway.
type Path struct {
	http *http.Client
	base *url.URL
	// ProxyFailure says why the API server's Service proxy is not used. If it is set, the path is a port-forward.
	ProxyFailure error
}

// FindPath returns a path that works. It prefers the API server's Service proxy. Where the control plane cannot reach pods,
// as on EKS with an overlay network, it can still reach kubelets, so a port-forward to one of the gateway's pods works.
func FindPath(ctx context.Context, config *rest.Config, api client.Reader, gateway v1alpha1.ChildRef) (*Path, error) {
	config = rest.CopyConfig(config)
	// A WebSocket upgrade needs HTTP/1.1, and a timeout would end long connections.
	config.NextProtos = []string{"http/1.1"}
	config.Timeout = 0
	transport, err := rest.TransportFor(config)
	if err != nil {
		return nil, err
	}
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	proxied := &Path{
		http: &http.Client{Transport: transport},
		base: server.JoinPath("api/v1/namespaces", gateway.Namespace, "services", "https:"+gateway.Name+":"+PortName, "proxy"),
	}
	proxyFailure := proxied.probe(ctx)
	if proxyFailure == nil {
		return proxied, nil
	}

	forwarded := &Path{
		base:         &url.URL{Scheme: "https", Host: gateway.Name},
		ProxyFailure: proxyFailure,
		http: &http.Client{Transport: &http.Transport{
			DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
				return forwardToReplica(ctx, config, api, gateway)
			},
			DisableKeepAlives: true,
			// The API server has already proved which pod is at the other end.
			TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, //nolint:gosec // See above.
		}},
	}
	if err := forwarded.probe(ctx); err != nil {
		return nil, fmt.Errorf("the API server's proxy does not reach the gateway (%w), and nor does a port-forward (%w); "+
			"an administrator can let the control plane reach port 8443 of the gateway's pods, or set the chart's users.portForward",
			proxyFailure, err)
	}
	return forwarded, nil
}

// probe returns an error unless the gateway answers.
func (p *Path) probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, p.base.String()+"/", nil)
	if err != nil {
		return err
	}
	response, err := p.http.Do(request)
	if err != nil {
		return errors.Unwrap(err)
	}
	defer response.Body.Close()
	// The gateway has nothing at that path. The API server's own errors are JSON.
	if response.StatusCode == http.StatusNotFound && strings.HasPrefix(response.Header.Get("Content-Type"), "text/plain") {
		return nil
	}
	body, _ := io.ReadAll(io.LimitReader(response.Body, 4096))
	var status struct{ Message string }
	_ = json.Unmarshal(body, &status)
	return errors.New(cmp.Or(status.Message, response.Status))
}

// forwardToReplica connects to the tunnel port of a ready replica. It finds one in the gateway's EndpointSlices, so the
// user needs no right to read pods.
func forwardToReplica(ctx context.Context, config *rest.Config, api client.Reader, gateway v1alpha1.ChildRef) (net.Conn, error) {
	var slices discoveryv1.EndpointSliceList
	err := api.List(ctx, &slices, client.InNamespace(gateway.Namespace), client.MatchingLabels{discoveryv1.LabelServiceName: gateway.Name})
	if err != nil {
		return nil, err
	}
	failure := errors.New("no replica of the gateway is ready")
	for _, slice := range slices.Items {
		for _, endpoint := range slice.Endpoints {
			if endpoint.TargetRef == nil || !ptr.Deref(endpoint.Conditions.Ready, true) {
				continue
			}
			stream, err := forwardPort(config, client.ObjectKey{Namespace: gateway.Namespace, Name: endpoint.TargetRef.Name}, Port)
			if err != nil {
				failure = err
				continue
			}
			near, far := net.Pipe()
			go pipe.Join(far, stream)
			return near, nil
		}
	}
	return nil, failure
}
