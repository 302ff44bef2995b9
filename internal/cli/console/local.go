package console

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/client/remote"
)

// Options say which cluster a user's own console shows.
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

// Local is a user's own console, which listens on loopback.
type Local struct {
	listener net.Listener
	guard    *guard
	user     *caller
}

// Listen returns a console that listens on the given loopback port, or on any free port if that is zero.
func Listen(ctx context.Context, port uint16, options Options) (*Local, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(int(port))))
	if err != nil {
		return nil, fmt.Errorf("%w; choose another --port, or leave it out for any free one", err)
	}
	l := newLocal(listener.Addr().(*net.TCPAddr).Port, options)
	l.listener = listener
	for _, namespace := range options.Namespaces {
		if err := l.user.watches.add(namespace); err != nil {
			return nil, errors.Join(err, listener.Close())
		}
	}
	return l, nil
}

func newLocal(port int, options Options) *Local {
	guard := newGuard(port)
	board := newBoard()
	return &Local{guard: guard, user: &caller{
		Cluster:    options.Cluster,
		rights:     newAskedRights(options.Cluster),
		board:      board,
		records:    options.Watcher,
		watches:    &watches{api: options.Watcher, board: board},
		kubeconfig: options.Kubeconfig,
		describe: func() session {
			return session{Token: guard.token, Context: options.Context, Namespace: options.Namespaces[0], Filter: options.Filter}
		},
	}}
}

// URL returns the console's address, with its token. Anyone who has it and can reach this machine's loopback address
// acts as the user.
func (l *Local) URL() string { return l.urlWith(l.guard.token) }

// LaunchURL returns an address that works only once. It is meant for a browser's command line, which other users of the
// machine can read.
func (l *Local) LaunchURL() string { return l.urlWith(l.guard.launchKey) }

// urlWith puts the secret in the URL's fragment, which browsers never send to a server.
func (l *Local) urlWith(secret string) string {
	return "http://" + l.listener.Addr().String() + "/#token=" + secret
}

// Serve serves until ctx is done.
func (l *Local) Serve(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	l.user.watches.start(ctx)
	return serve(ctx, l.listener, l.handler())
}

func (l *Local) handler() http.Handler {
	next := routes()
	return http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		if err := l.guard.check(request); err != nil {
			writeError(response, err)
			return
		}
		next.ServeHTTP(response, request.WithContext(withCaller(request.Context(), l.user)))
	})
}
