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
	// Watcher is a client of the same cluster and user.
	Watcher client.WithWatch
	// Context names the cluster for people.
	Context string
	// Namespaces are watched if the user may not watch them all. The first is where new things go.
	Namespaces []string
	// Filter is the namespace that the overview opens on, if any.
	Filter string
	// Kubeconfig returns one for a Devenv. That names the program to run and its flags, which only the caller knows.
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

// Listen takes a port on loopback, or any free one for zero.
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

// URL opens the console. Whoever has it, and can reach this machine's loopback address, acts as the user.
func (c *Console) URL() string { return c.urlWith(c.guard.token) }

// LaunchURL opens it once. It is for a browser's command line, which other users of the machine can read.
func (c *Console) LaunchURL() string { return c.urlWith(c.guard.launchKey) }

// The secret is in the fragment, which a browser sends to nobody.
func (c *Console) urlWith(secret string) string {
	return "http://" + c.listener.Addr().String() + "/#token=" + secret
}

// Serve returns once ctx has ended, and the holds of open terminals have been released.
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

// routes has no GET that changes or wakes anything, but for the serial line, whose WebSocket must be one.
func (c *Console) routes() http.Handler {
	const object, flow = "/api/things/{kind}/{namespace}/{name}", "/api/flows/{namespace}/{name}"
	mux := http.NewServeMux()
	for pattern, handler := range map[string]http.HandlerFunc{
		"GET /{$}":         servePage,
		"GET /assets/":     serveAsset,
		"GET /api/session": answer(c.session),
		"GET /api/live":    socket(c.live),

		"POST /api/namespaces/{namespace}": answer(c.watchNamespace),

		"GET " + object:                  answer(c.detail),
		"GET " + object + "/logs":        socket(c.logs),
		"GET " + object + "/serial":      socket(c.serial),
		"POST " + object + "/power":      answerTo(c.power),
		"POST " + object + "/extend":     answerTo(c.extend),
		"POST " + object + "/screenshot": download("image/png", c.screenshot),
		"POST " + object + "/kubeconfig": download("application/yaml", c.kubeconfig),

		"GET /api/templates/{namespace}":                      answer(c.templates),
		"POST /api/templates/{namespace}/{name}/environments": answerTo(c.createEnvironment),

		"GET /api/components/{namespace}":    answer(c.components),
		"GET " + flow:                        answer(c.flow),
		"PUT " + flow:                        answerTo(c.saveFlow),
		"POST " + flow + "/check":            answerTo(c.checkFlow),
		"POST " + flow + "/signals":          answerTo(c.fire),
		"GET " + flow + "/signals/{signal}":  answer(c.signal),
		"POST " + flow + "/capture":          answer(c.capture),
		"GET " + flow + "/runs":              answer(c.runs),
		"GET " + flow + "/runs/{run}":        answer(c.run),
		"POST " + flow + "/runs/{run}/retry": answer(c.retry),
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

// session asks the cluster nothing, so that a page can open and say that it is away.
func (c *Console) session(*http.Request) (session, error) {
	return session{Token: c.guard.token, Context: c.Context, Namespace: c.Namespaces[0], Filter: c.Filter}, nil
}

func (c *Console) watchNamespace(request *http.Request) (struct{}, error) {
	return struct{}{}, c.watches.add(request.PathValue("namespace"))
}

func keyOf(request *http.Request) client.ObjectKey {
	return client.ObjectKey{Namespace: request.PathValue("namespace"), Name: request.PathValue("name")}
}
