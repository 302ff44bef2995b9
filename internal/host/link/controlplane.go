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
	tokenTTL       = 10 * time.Minute
	redialInterval = 250 * time.Millisecond
	maxWorkers     = 256
)

var apiServer = fmt.Sprint("127.0.0.1:", APIPort)

// controlPlane is the end of the link that runs beside an API server.
type controlPlane struct {
	sessions
	keys    string
	api     corev1client.CoreV1Interface
	workers atomic.Pointer[[]string]
}

// RunControlPlane serves the API server's egress proxy on socket until ctx ends. keys is the folder with its
// certificates.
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
	go c.watchWorkers(ctx)
	server := &http.Server{Handler: c, ReadHeaderTimeout: time.Minute}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// watchWorkers polls the list of workers, and keeps a connection to each until ctx ends.
func (c *controlPlane) watchWorkers(ctx context.Context) {
	dialling := map[string]context.CancelFunc{}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		list, err := c.api.ConfigMaps(metav1.NamespaceSystem).Get(ctx, WorkersConfigMap, metav1.GetOptions{})
		if err != nil {
			return
		}
		// The hosted cluster's users can write this ConfigMap. Accept only DNS labels, which can name only Services of
		// this namespace.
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
				go c.keepConnected(ctx, name)
			}
		}
	}, time.Second)
}

// keepConnected dials a worker and serves the connection, again and again until ctx ends.
func (c *controlPlane) keepConnected(ctx context.Context, worker string) {
	failures := 0
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		connected, err := c.dial(ctx, worker)
		if err != nil {
			failures++
			// Log after about ten seconds, and then about once a minute.
			if failures%240 == 40 {
				slog.Warn("a worker does not answer", "worker", worker, "error", err)
			}
			return
		}
		failures = 0
		slog.Info("linked", "worker", worker)
		c.serve(ctx, session{connected, worker}, c.answer)
	}, redialInterval)
}

// dial connects to a worker. It reads the certificates each time, because they are renewed. It sends this pod's name
// first, so that the worker can tell the connections of different control plane pods apart.
func (c *controlPlane) dial(ctx context.Context, worker string) (*yamux.Session, error) {
	var failures []error
	read := func(name string) []byte {
		content, err := os.ReadFile(filepath.Join(c.keys, name))
		failures = append(failures, err)
		return content
	}
	authority := read("link-ca.crt")
	identity := pki.Pair{Cert: read("link.crt"), Key: read("link.key")}
	if err := errors.Join(failures...); err != nil {
		return nil, err
	}
	config, err := tlsConfig(authority, identity)
	if err != nil {
		return nil, err
	}
	self, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	// A new Service drops packets at first, so give up the TCP connection early and let the caller retry.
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
	return yamux.Client(conn, yamuxConfig())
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
				"expiration":                     time.Now().Add(tokenTTL).UTC().Format(time.RFC3339),
			},
		}, metav1.CreateOptions{})
		return textStream{strings.NewReader(id + "." + secret)}, err
	}
	return nil, fmt.Errorf("%q is unknown here", purpose)
}

// textStream is a stream that returns a fixed text, and discards what is written to it.
type textStream struct{ io.Reader }

func (textStream) Write(ignored []byte) (int, error) { return len(ignored), nil }
func (textStream) Close() error                      { return nil }

// ServeHTTP handles the API server's CONNECT requests. A request for a worker's name goes to that worker's kubelet. Any
// other address is dialled from whichever worker is connected.
func (c *controlPlane) ServeHTTP(response http.ResponseWriter, request *http.Request) {
	var workers []string
	_ = wait.PollUntilContextTimeout(request.Context(), redialInterval, timeout, true, func(context.Context) (bool, error) {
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
	var far io.ReadWriteCloser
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
