// Package console serves the web UI on the user's own machine. Whatever it does in a cluster, it does with that user's credentials.
package console

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/client/remote"
)

// Options say which cluster a console shows.
type Options struct {
	Cluster *remote.Cluster
	// Watcher is a client that can watch. It uses the same cluster and credentials as Cluster.
	Watcher client.WithWatch
	// Context is the name under which the pages show the cluster.
	Context string
	// Namespaces are watched one by one if the user may not watch the whole cluster. New objects are created in the
	// first.
	Namespaces []string
	// Filter is the namespace that the overview opens on, if any.
	Filter string
	// Kubeconfig returns a kubeconfig for a Devenv. The caller supplies it, because the kubeconfig's exec plugin needs
	// the path and flags of this program.
	Kubeconfig func(context.Context, *v1alpha1.Devenv) ([]byte, error)
}

// Console is a server that listens on loopback.
type Console struct {
	Options
	listener net.Listener
	guard    *guard
	board    *board
	watches  *watches
}

// Listen returns a console that listens on the given loopback port, or on any free port if that is zero.
func Listen(ctx context.Context, port uint16, options Options) (*Console, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(int(port))))
	if err != nil {
		return nil, fmt.Errorf("%w; choose another --port, or leave it out for any free one", err)
	}
	c := &Console{Options: options, listener: listener, guard: newGuard(listener.Addr().(*net.TCPAddr).Port), board: newBoard()}
	c.watches = &watches{api: options.Watcher, board: c.board}
	for _, namespace := range options.Namespaces {
		if err := c.watches.add(namespace); err != nil {
			return nil, errors.Join(err, listener.Close())
		}
	}
	return c, nil
}

// URL returns the console's address, with its token. Anyone who has it and can reach this machine's loopback address
// acts as the user.
func (c *Console) URL() string { return c.urlWith(c.guard.token) }

// LaunchURL returns an address that works only once. It is meant for a browser's command line, which other users of the
// machine can read.
func (c *Console) LaunchURL() string { return c.urlWith(c.guard.launchKey) }

// urlWith puts the secret in the URL's fragment, which browsers never send to a server.
func (c *Console) urlWith(secret string) string {
	return "http://" + c.listener.Addr().String() + "/#token=" + secret
}

// Serve serves until ctx is done. Before it returns, it waits for open terminals to remove the overrides that keep
// their machines awake.
func (c *Console) Serve(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	c.watches.start(ctx)
	go c.checkCluster(ctx)
	server := &http.Server{
		Handler:           c.guard.protect(c.routes()),
		ReadHeaderTimeout: 10 * time.Second,
		BaseContext:       func(net.Listener) context.Context { return ctx },
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	err := server.Serve(c.listener)
	stop()
	c.guard.drain()
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

// routes returns the console's API. No GET changes or wakes anything, except the serial line, because a WebSocket has
// to start with a GET.
func (c *Console) routes() http.Handler {
	const object, flow = "/api/objects/{kind}/{namespace}/{name}", "/api/flows/{namespace}/{name}"
	mux := http.NewServeMux()
	for pattern, handler := range map[string]http.HandlerFunc{
		"GET /{$}":         servePage,
		"GET /assets/":     serveAsset,
		"GET /api/session": jsonHandler(c.session),
		"GET /api/live":    socket(c.live),

		"POST /api/namespaces/{namespace}": jsonHandler(c.watchNamespace),

		"GET " + object:                  jsonHandler(c.detail),
		"GET " + object + "/logs":        socket(c.logs),
		"GET " + object + "/serial":      socket(c.serial),
		"POST " + object + "/power":      jsonBodyHandler(c.power),
		"POST " + object + "/extend":     jsonBodyHandler(c.extend),
		"POST " + object + "/snapshots":  jsonBodyHandler(c.takeSnapshot),
		"POST " + object + "/restore":    jsonBodyHandler(c.restoreSnapshot),
		"POST " + object + "/screenshot": download("image/png", c.screenshot),
		"POST " + object + "/kubeconfig": download("application/yaml", c.kubeconfig),

		"GET /api/templates/{namespace}":                      jsonHandler(c.templates),
		"POST /api/templates/{namespace}/{name}/environments": jsonBodyHandler(c.createEnvironment),

		"GET /api/components/{namespace}":    jsonHandler(c.components),
		"GET " + flow:                        jsonHandler(c.flow),
		"PUT " + flow:                        jsonBodyHandler(c.saveFlow),
		"POST " + flow + "/check":            jsonBodyHandler(c.checkFlow),
		"POST " + flow + "/signals":          jsonBodyHandler(c.fire),
		"GET " + flow + "/signals/{signal}":  jsonHandler(c.signal),
		"POST " + flow + "/capture":          jsonHandler(c.capture),
		"GET " + flow + "/runs":              jsonHandler(c.runs),
		"GET " + flow + "/runs/{run}":        jsonHandler(c.run),
		"POST " + flow + "/runs/{run}/retry": jsonHandler(c.retry),
	} {
		mux.Handle(pattern, handler)
	}
	return mux
}

type session struct {
	Token     string `json:"token"`
	Context   string `json:"context"`
	Namespace string `json:"namespace"`
	Filter    string `json:"filter"`
}

// session does not contact the cluster, so that a page can load and report that the cluster is unreachable.
func (c *Console) session(*http.Request) (session, error) {
	return session{Token: c.guard.token, Context: c.Context, Namespace: c.Namespaces[0], Filter: c.Filter}, nil
}

func (c *Console) watchNamespace(request *http.Request) (struct{}, error) {
	return struct{}{}, c.watches.add(request.PathValue("namespace"))
}

func keyOf(request *http.Request) client.ObjectKey {
	return client.ObjectKey{Namespace: request.PathValue("namespace"), Name: request.PathValue("name")}
}
