package link

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"dormouse.dev/dormouse/internal/netutil/pipe"
	"dormouse.dev/dormouse/internal/pki"
)

const (
	tokenLife  = 10 * time.Minute
	redial     = 250 * time.Millisecond
	maxWorkers = 256
)

var apiServer = fmt.Sprint("127.0.0.1:", APIPort)

// controlPlane is the end that runs beside an API server.
type controlPlane struct {
	sessions
	keys    string
	api     corev1client.CoreV1Interface
	workers atomic.Pointer[[]string]
}

// RunControlPlane serves the API server's egress on socket, with the certificates in the folder keys, until ctx ends.
func RunControlPlane(ctx context.Context, keys, socket string) error {
	api, err := corev1client.NewForConfig(&rest.Config{
		Host:    "https://" + apiServer,
		Timeout: 10 * time.Second,
		TLSClientConfig: rest.TLSClientConfig{
			CAFile: filepath.Join(keys, "ca.crt"), CertFile: filepath.Join(keys, "admin.crt"), KeyFile: filepath.Join(keys, "admin.key"),
		},
	})
	if err != nil {
		return err
	}
	_ = os.Remove(socket)
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", socket)
	if err != nil {
		return err
	}
	c := &controlPlane{keys: keys, api: api}
	go c.followWorkers(ctx)
	server := &http.Server{Handler: c, ReadHeaderTimeout: time.Minute}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (c *controlPlane) followWorkers(ctx context.Context) {
	dialling := map[string]context.CancelFunc{}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		list, err := c.api.ConfigMaps(metav1.NamespaceSystem).Get(ctx, WorkersConfigMap, metav1.GetOptions{})
		if err != nil {
			return
		}
		// The cluster's users can write this, so it can name only Services of this namespace.
		names := slices.DeleteFunc(strings.Fields(list.Data[WorkersKey]), func(name string) bool {
			return len(validation.IsDNS1035Label(name)) > 0
		})
		names = names[:min(len(names), maxWorkers)]
		c.workers.Store(&names)
		for name, stop := range dialling {
			if !slices.Contains(names, name) {
				stop()
				delete(dialling, name)
			}
		}
		for _, name := range names {
			if dialling[name] == nil {
				ctx, stop := context.WithCancel(ctx)
				dialling[name] = stop
				go c.keep(ctx, name)
			}
		}
	}, time.Second)
}

func (c *controlPlane) keep(ctx context.Context, worker string) {
	failures := 0
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		connected, err := c.dial(ctx, worker)
		if err != nil {
			failures++
			if failures%240 == 40 {
				slog.Warn("a worker does not answer", "worker", worker, "error", err)
			}
			return
		}
		failures = 0
		slog.Info("linked", "worker", worker)
		c.serve(ctx, session{connected, worker}, c.answer)
	}, redial)
}

// dial reads the certificate each time, since it is renewed. A worker is told this pod's name, which tells its connections apart.
func (c *controlPlane) dial(ctx context.Context, worker string) (*yamux.Session, error) {
	var failures []error
	read := func(name string) []byte {
		content, err := os.ReadFile(filepath.Join(c.keys, name))
		failures = append(failures, err)
		return content
	}
	config, err := secure(read("link-ca.crt"), pki.Pair{Cert: read("link.crt"), Key: read("link.key")})
	self, hostErr := os.Hostname()
	if err := errors.Join(append(failures, err, hostErr)...); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	// A Service that is new drops what is sent to it, so the connection itself gets little time.
	plain, err := (&net.Dialer{Timeout: 2 * time.Second}).DialContext(ctx, "tcp", fmt.Sprint(worker, ":", Port))
	if err != nil {
		return nil, err
	}
	config.ServerName = worker
	conn := tls.Client(plain, config)
	err = conn.HandshakeContext(ctx)
	if err == nil {
		_, err = fmt.Fprintf(conn, "%-*s", nameWidth, self)
	}
	if err != nil {
		return nil, errors.Join(err, plain.Close())
	}
	return yamux.Client(conn, multiplexing())
}

func (c *controlPlane) answer(ctx context.Context, purpose string) (io.ReadWriteCloser, error) {
	switch purpose {
	case forAPI:
		return new(net.Dialer).DialContext(ctx, "tcp", apiServer)
	case forToken:
		random := strings.ToLower(rand.Text())
		id, secret := random[:6], random[6:22]
		_, err := c.api.Secrets(metav1.NamespaceSystem).Create(ctx, &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: "bootstrap-token-" + id}, Type: corev1.SecretTypeBootstrapToken,
			StringData: map[string]string{
				"token-id":                       id,
				"token-secret":                   secret,
				"usage-bootstrap-authentication": "true",
				"expiration":                     time.Now().Add(tokenLife).UTC().Format(time.RFC3339),
			},
		}, metav1.CreateOptions{})
		return text{strings.NewReader(id + "." + secret)}, err
	}
	return nil, fmt.Errorf("%q is unknown here", purpose)
}

// text is a stream that only has something to say.
type text struct{ io.Reader }

func (text) Write(ignored []byte) (int, error) { return len(ignored), nil }
func (text) Close() error                      { return nil }

// ServeHTTP answers the API server's CONNECT. A worker's name stands for its kubelet, and any worker dials any other address.
func (c *controlPlane) ServeHTTP(response http.ResponseWriter, request *http.Request) {
	var workers []string
	_ = wait.PollUntilContextTimeout(request.Context(), redial, timeout, true, func(context.Context) (bool, error) {
		if known := c.workers.Load(); known != nil {
			workers = append([]string{}, *known...)
		}
		return workers != nil, nil
	})
	host, _, _ := net.SplitHostPort(request.URL.Host)
	peer, purpose := "", request.URL.Host
	if slices.Contains(workers, host) {
		peer, purpose = host, forKubelet
	}
	far := io.ReadWriteCloser(nil)
	err := errors.New("this cluster has no worker to dial from")
	if len(workers) > 0 {
		far, err = c.open(request.Context(), peer, purpose)
	}
	if err != nil {
		slog.Warn("the API server's dial failed", "address", request.URL.Host, "error", err)
		http.Error(response, err.Error(), http.StatusBadGateway)
		return
	}
	near, _, err := http.NewResponseController(response).Hijack()
	if err != nil {
		_ = far.Close()
		return
	}
	fmt.Fprint(near, "HTTP/1.1 200 OK\r\n\r\n")
	pipe.Join(near, far)
}
