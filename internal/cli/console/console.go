// Package console serves the web UI. It runs on a user's own machine with their kubeconfig, or in the cluster for everyone who
// signs in. Either way, whatever it does for someone in the cluster, it does as them.
package console

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/client/remote"
)

// caller is the person behind a request, with what the console may do for them.
type caller struct {
	// Cluster acts as them.
	Cluster *remote.Cluster
	rights  rights
	// board has more than they may see, unless the console is their own. So does what records can read.
	board   *board
	records client.Reader
	// describe says who they are, without contacting the cluster.
	describe func() session

	// These are set only in a console of their own.
	watches    *watches
	kubeconfig func(context.Context, *v1alpha1.Devenv) ([]byte, error)
	// signOut is set only in the shared console.
	signOut func(context.Context) error
}

type callerKey struct{}

func callerOf(request *http.Request) *caller { return request.Context().Value(callerKey{}).(*caller) }

func withCaller(ctx context.Context, c *caller) context.Context {
	return context.WithValue(ctx, callerKey{}, c)
}

// isPublic reports whether a request is for the page or its files, which are the same for everyone.
func isPublic(request *http.Request) bool {
	return request.URL.Path == "/" || strings.HasPrefix(request.URL.Path, "/assets/")
}

// serve serves until ctx is done. Before it returns, it waits for open terminals to remove the overrides that keep their
// machines awake.
func serve(ctx context.Context, listener net.Listener, handler http.Handler) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	// Each request holds a read lock. http.Server stops tracking one once it has become a WebSocket.
	var serving sync.RWMutex
	server := &http.Server{
		Handler: http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
			serving.RLock()
			defer serving.RUnlock()
			setSafeHeaders(response.Header())
			handler.ServeHTTP(response, request)
		}),
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       5 * time.Minute,
		BaseContext:       func(net.Listener) context.Context { return ctx },
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	err := server.Serve(listener)
	stop()
	serving.Lock()
	defer serving.Unlock()
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

func setSafeHeaders(header http.Header) {
	header.Set("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Cross-Origin-Opener-Policy", "same-origin")
}

// routes returns the console's API. No GET changes or wakes anything, except the serial line, because a WebSocket has
// to start with a GET.
func routes() http.Handler {
	const object, flow = "/api/objects/{kind}/{namespace}/{name}", "/api/flows/{namespace}/{name}"
	mux := http.NewServeMux()
	for pattern, handler := range map[string]http.HandlerFunc{
		"GET /{$}":              servePage,
		"GET /assets/":          serveAsset,
		"GET " + sessionPath:    jsonHandler((*caller).session),
		"DELETE " + sessionPath: jsonHandler((*caller).endSession),
		"GET /api/live":         socket((*caller).live),

		"POST /api/namespaces/{namespace}":    jsonHandler((*caller).watchNamespace),
		"GET /api/namespaces/{namespace}/can": jsonHandler((*caller).canCreate),

		"GET " + object:                  jsonHandler((*caller).detail),
		"DELETE " + object:               jsonBodyHandler((*caller).delete),
		"GET " + object + "/history":     jsonHandler((*caller).history),
		"GET " + object + "/containers":  jsonHandler((*caller).containers),
		"GET " + object + "/logs":        socket((*caller).logs),
		"GET " + object + "/serial":      socket((*caller).serial),
		"POST " + object + "/power":      jsonBodyHandler((*caller).power),
		"POST " + object + "/extend":     jsonBodyHandler((*caller).extend),
		"POST " + object + "/snapshots":  jsonBodyHandler((*caller).takeSnapshot),
		"POST " + object + "/restore":    jsonBodyHandler((*caller).restoreSnapshot),
		"POST " + object + "/screenshot": download("image/png", (*caller).screenshot),
		"POST " + object + "/kubeconfig": download("application/yaml", (*caller).downloadKubeconfig),

		"GET /api/savings":        jsonHandler((*caller).savings),
		"POST /api/savings/csv":   download("text/csv", (*caller).savingsCSV),
		"GET /api/savings/advice": jsonHandler((*caller).advice),

		"GET /api/templates/{namespace}":                      jsonHandler((*caller).templates),
		"POST /api/templates/{namespace}/{name}/environments": jsonBodyHandler((*caller).createEnvironment),

		"GET /api/components/{namespace}":    jsonHandler((*caller).components),
		"GET " + flow:                        jsonHandler((*caller).flow),
		"PUT " + flow:                        jsonBodyHandler((*caller).saveFlow),
		"POST " + flow + "/check":            jsonBodyHandler((*caller).checkFlow),
		"POST " + flow + "/signals":          jsonBodyHandler((*caller).fire),
		"GET " + flow + "/signals/{signal}":  jsonHandler((*caller).signal),
		"POST " + flow + "/capture":          jsonHandler((*caller).capture),
		"GET " + flow + "/runs":              jsonHandler((*caller).runs),
		"GET " + flow + "/runs/{run}":        jsonHandler((*caller).run),
		"POST " + flow + "/runs/{run}/retry": jsonHandler((*caller).retry),
	} {
		mux.Handle(pattern, handler)
	}
	return mux
}

const sessionPath = "/api/session"

// session is what a page needs to know first.
type session struct {
	Token   string `json:"token"`
	Context string `json:"context"`
	// Namespace is where new objects are created, and Filter the one that the overview opens on.
	Namespace string `json:"namespace"`
	Filter    string `json:"filter"`
	// User and Groups are set in the shared console.
	User   string   `json:"user,omitempty"`
	Groups []string `json:"groups,omitempty"`
}

// session does not contact the cluster, so that a page can load and report that the cluster is unreachable.
func (c *caller) session(*http.Request) (session, error) { return c.describe(), nil }

func (c *caller) endSession(request *http.Request) (none struct{}, _ error) {
	if c.signOut == nil {
		return none, httpError{http.StatusBadRequest, "this console has no sign-in; interrupt dormouse console to end it"}
	}
	return none, c.signOut(request.Context())
}

func (c *caller) watchNamespace(request *http.Request) (none struct{}, _ error) {
	if c.watches == nil {
		return none, nil
	}
	return none, c.watches.add(request.PathValue("namespace"))
}

func keyOf(request *http.Request) client.ObjectKey {
	return client.ObjectKey{Namespace: request.PathValue("namespace"), Name: request.PathValue("name")}
}
