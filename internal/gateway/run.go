//go:build linux

package gateway

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/power/control"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// maxSideConnections limits each of a replica's HTTP servers, so that they cannot use up its file descriptors.
const maxSideConnections = 1024

// Run serves until stop ends, and then shuts down gracefully.
func Run(stop context.Context, cluster *rest.Config, options Options) error {
	lifetime, end := context.WithCancelCause(context.WithoutCancel(stop))
	defer end(nil)
	cluster = rest.CopyConfig(cluster)
	cluster.QPS = -1
	if err := kube.AwaitKinds(stop, cluster); err != nil {
		return err
	}
	api, err := client.New(cluster, client.Options{Scheme: kube.Scheme()})
	if err != nil {
		return err
	}
	identity, err := control.LoadIdentity(stop, api, options.Namespace)
	if err != nil {
		return err
	}
	g, err := newGateway(lifetime, api, identity, options)
	if err != nil {
		return err
	}
	defer g.relay.Stop()

	var synced atomic.Bool
	if err := g.serve(end, MetricsPort, nil, g.statusHandler(&synced)); err != nil {
		return err
	}
	informers, err := g.watch(stop, cluster)
	if err != nil {
		return err
	}
	anyClient := identity.Clone()
	anyClient.ClientAuth = tls.NoClientCert
	if err := g.serve(end, control.Port, identity, g.controlHandler()); err != nil {
		return err
	}
	if err := g.serve(end, TunnelPort, anyClient, g.tunnelHandler(informers)); err != nil {
		return err
	}
	if err := g.serve(end, LeasePort, nil, g.leaseHandler()); err != nil {
		return err
	}
	go g.keepSharing()
	synced.Store(true)
	slog.Info("serving",
		"gateway", options.Name, "ports", g.listening.Load(), "threads", options.Threads, "maxConnections", g.connectionLimits().total)

	select {
	case <-lifetime.Done():
		return context.Cause(lifetime)
	case <-stop.Done():
		g.shutDown()
		g.shareHistories(lifetime)
		return nil
	}
}

// statusHandler serves metrics and health checks. It never calls the API server, so that an API outage does not make
// replicas unready.
func (g *Gateway) statusHandler(synced *atomic.Bool) http.Handler {
	var wasReady atomic.Bool
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(g.metrics.registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /readyz", func(response http.ResponseWriter, _ *http.Request) {
		// Once ready, stay ready. A port that fails to bind later affects one route, and must not take the replica away
		// from all the others.
		if !wasReady.Load() && (!synced.Load() || !g.allBound()) {
			http.Error(response, "not every port is bound yet", http.StatusServiceUnavailable)
			return
		}
		wasReady.Store(true)
	})
	return mux
}

func (g *Gateway) serve(fail context.CancelCauseFunc, port int, secure *tls.Config, handler http.Handler) error {
	listener, err := new(net.ListenConfig).Listen(g.lifetime, "tcp", net.JoinHostPort(g.Address, strconv.Itoa(port)))
	if err != nil {
		return err
	}
	listener = netutil.LimitListener(listener, maxSideConnections)
	if secure != nil {
		listener = tls.NewListener(listener, secure)
	}
	server := &http.Server{
		Handler: handler, ReadHeaderTimeout: 5 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug),
	}
	context.AfterFunc(g.lifetime, func() { _ = server.Close() })
	go func() { fail(fmt.Errorf("serving port %d: %w", port, server.Serve(listener))) }()
	return nil
}

// shutDown keeps accepting connections for as long as any node may still send them here, and then waits for the open
// ones to finish.
func (g *Gateway) shutDown() {
	slog.Info("shutting down: waiting to leave every EndpointSlice")
	_ = wait.PollUntilContextCancel(g.lifetime, time.Second, true, func(ctx context.Context) (bool, error) { return !g.listed(ctx), nil })
	time.Sleep(g.Linger)
	g.closeListeners()
	slog.Info("shutting down: waiting for connections to end", "connections", g.connections.used())
	drained := func(context.Context) (bool, error) { return g.connections.used() == 0, nil }
	if err := wait.PollUntilContextTimeout(g.lifetime, 100*time.Millisecond, g.DrainTimeout, true, drained); err != nil {
		slog.Warn("shutting down: cutting connections", "connections", g.connections.used())
	}
}

// listed reports whether any EndpointSlice still lists this replica. On an error it assumes so, unless the replica has
// lost its permissions, which means that Dormouse is being uninstalled.
func (g *Gateway) listed(ctx context.Context) bool {
	if g.PodUID == "" {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var slices discoveryv1.EndpointSliceList
	if err := g.api.List(ctx, &slices, client.HasLabels{control.ListedLabel(g.PodUID)}, client.Limit(1)); err != nil {
		return !apierrors.IsForbidden(err) && !apierrors.IsUnauthorized(err)
	}
	return len(slices.Items) > 0
}
