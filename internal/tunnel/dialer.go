package tunnel

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/coder/websocket"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/kube"
)

// Dialer opens connections to the target of one WakeRoute.
type Dialer struct {
	api    client.Client
	config *rest.Config
	http   *http.Client
	route  *v1alpha1.WakeRoute
	user   string

	mu      sync.Mutex
	ticket  string
	key     string
	renewAt time.Time
}

// NewDialer fails at once if the user may not connect to the target. The route must have a gateway.
func NewDialer(ctx context.Context, config *rest.Config, api client.Client, route *v1alpha1.WakeRoute) (*Dialer, error) {
	config = rest.CopyConfig(config)
	// An upgrade needs HTTP/1.1, and a timeout would end long connections.
	config.NextProtos, config.Timeout = []string{"http/1.1"}, 0
	transport, err := rest.TransportFor(config)
	if err != nil {
		return nil, err
	}
	dialer := &Dialer{api: api, config: config, http: &http.Client{Transport: transport}, route: route}
	if dialer.user, err = kube.WhoAmI(ctx, api); err != nil {
		return nil, err
	}
	_, _, err = dialer.currentTicket(ctx)
	return dialer, err
}

// currentTicket makes a new Tunnel well before the last expires. Each checks the user's rights anew.
func (d *Dialer) currentTicket(ctx context.Context) (name, key string, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	// The wall clock keeps counting while a laptop is shut, and the monotonic one does not.
	if now := time.Now().Round(0); now.After(d.renewAt) {
		key := rand.Text()
		ticket := &v1alpha1.Tunnel{
			ObjectMeta: metav1.ObjectMeta{Namespace: d.route.Namespace, GenerateName: "connect-"},
			Spec:       v1alpha1.TunnelSpec{Target: d.route.Spec.Target, User: d.user, KeyDigest: Digest(key)},
		}
		if err := d.api.Create(ctx, ticket); err != nil {
			return "", "", fmt.Errorf("asking for a tunnel: %w", err)
		}
		d.ticket, d.key, d.renewAt = ticket.Name, key, now.Add(v1alpha1.TunnelLifetime/2)
	}
	return d.ticket, d.key, nil
}

// Dial connects to a port of the target's Service. Like any connection, it wakes the target and is held meanwhile.
func (d *Dialer) Dial(ctx context.Context, port int32) (io.ReadWriteCloser, error) {
	ticket, key, err := d.currentTicket(ctx)
	if err != nil {
		return nil, err
	}
	server, _, err := rest.DefaultServerUrlFor(d.config)
	if err != nil {
		return nil, err
	}
	gateway := d.route.Status.Gateway
	url := server.JoinPath("api/v1/namespaces", gateway.Namespace, "services", "https:"+gateway.Name+":"+PortName, "proxy",
		"v1/tunnels", d.route.Namespace, ticket, strconv.Itoa(int(port)))
	conn, response, err := websocket.Dial(ctx, url.String(), &websocket.DialOptions{HTTPClient: d.http, HTTPHeader: http.Header{KeyHeader: {key}}}) //nolint:bodyclose // Dial closes it.
	if err != nil {
		if response != nil && response.Body != nil {
			said, _ := io.ReadAll(response.Body)
			return nil, fmt.Errorf("the gateway refused the tunnel: %s: %s", response.Status, strings.TrimSpace(string(said)))
		}
		return nil, fmt.Errorf("reaching the gateway: %w", err)
	}
	return NewStream(ctx, conn), nil
}

// Ports returns the ports that Dial takes.
func (d *Dialer) Ports() (ports []int32) {
	for _, port := range d.route.Spec.Ports {
		ports = append(ports, port.Port)
	}
	return ports
}
