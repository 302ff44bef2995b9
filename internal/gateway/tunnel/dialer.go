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
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// Dialer opens connections to one target.
type Dialer struct {
	api    client.Client
	config *rest.Config
	to     Destination

	mu         sync.Mutex
	path       *Path
	tunnelName string
	key        string
	renewAt    time.Time
}

// Destination is what a Dialer connects to, and through which gateway.
type Destination struct {
	Namespace string
	Target    v1alpha1.TargetRef
	Access    v1alpha1.Access
	Gateway   v1alpha1.ChildRef
	Ports     []int32
}

// DestinationOf returns the destination for a route's target. The route must have been assigned a gateway.
func DestinationOf(route *v1alpha1.WakeRoute) Destination {
	to := Destination{Namespace: route.Namespace, Target: route.Spec.Target, Access: v1alpha1.AccessConnect, Gateway: *route.Status.Gateway}
	for _, port := range route.Spec.Ports {
		to.Ports = append(to.Ports, port.Port)
	}
	return to
}

// NewDialer returns a dialer. It creates the first Tunnel, so it fails at once if the user is not authorized for the
// destination.
func NewDialer(ctx context.Context, config *rest.Config, api client.Client, to Destination) (*Dialer, error) {
	dialer := &Dialer{api: api, config: config, to: to}
	_, _, err := dialer.currentTunnel(ctx)
	return dialer, err
}

// currentPath returns the path to the gateway, and finds one the first time.
func (d *Dialer) currentPath(ctx context.Context) (_ *Path, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.path == nil {
		d.path, err = FindPath(ctx, d.config, d.api, d.to.Gateway)
	}
	return d.path, err
}

// currentTunnel returns the name and key of a valid Tunnel, and creates a new one well before the last expires.
// Admission authorizes the user again for each.
func (d *Dialer) currentTunnel(ctx context.Context) (name, key string, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	// Compare by the wall clock, which keeps counting while a laptop is suspended. The monotonic clock does not.
	if now := time.Now().Round(0); now.After(d.renewAt) {
		// Ask each time, because a user name may change when a credential is refreshed, as it does on EKS.
		user, err := kube.User(ctx, d.api)
		if err != nil {
			return "", "", err
		}
		key := rand.Text()
		tunnel := &v1alpha1.Tunnel{
			ObjectMeta: metav1.ObjectMeta{Namespace: d.to.Namespace, GenerateName: "connect-"},
			Spec: v1alpha1.TunnelSpec{
				Target:    d.to.Target,
				Access:    d.to.Access,
				User:      user.Username,
				Groups:    user.Groups,
				KeyDigest: Digest(key),
			},
		}
		if err := d.api.Create(ctx, tunnel); err != nil {
			return "", "", fmt.Errorf("asking for a tunnel: %w", err)
		}
		d.tunnelName = tunnel.Name
		d.key = key
		d.renewAt = now.Add(v1alpha1.TunnelLifetime / 2)
	}
	return d.tunnelName, d.key, nil
}

// Dial connects to a port of the target's Service. Like any connection, it wakes the target and is held meanwhile.
func (d *Dialer) Dial(ctx context.Context, port int32) (io.ReadWriteCloser, error) {
	stream, err := d.open(ctx, strconv.Itoa(int(port)), "")
	if err != nil {
		return nil, err
	}
	return stream, nil
}

// Open opens a destination other than a port, such as a console or a disk. query is passed on to the host's agent.
func (d *Dialer) Open(ctx context.Context, query string) (*Stream, error) {
	return d.open(ctx, string(d.to.Access), query)
}

func (d *Dialer) open(ctx context.Context, what, query string) (*Stream, error) {
	name, key, err := d.currentTunnel(ctx)
	if err != nil {
		return nil, err
	}
	path, err := d.currentPath(ctx)
	if err != nil {
		return nil, err
	}
	url := path.base.JoinPath("v1/tunnels", d.to.Namespace, name, what)
	options := &websocket.DialOptions{HTTPClient: path.http, HTTPHeader: http.Header{KeyHeader: {key}, QueryHeader: {query}}}
	conn, response, err := websocket.Dial(ctx, url.String(), options) //nolint:bodyclose // Dial closes it.
	if err != nil {
		if response != nil && response.Body != nil {
			body, _ := io.ReadAll(response.Body)
			return nil, fmt.Errorf("%s (%s)", strings.TrimSpace(string(body)), response.Status)
		}
		return nil, fmt.Errorf("reaching the gateway: %w", err)
	}
	stream := NewStream(ctx, conn)
	go stream.keepAlive()
	return stream, nil
}

// Ports returns the ports that Dial takes.
func (d *Dialer) Ports() []int32 { return d.to.Ports }
