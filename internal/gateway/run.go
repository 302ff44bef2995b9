//go:build linux

package gateway

import (
	"context"
	"crypto/tls"
	"errors"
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

// maxSideConnections bounds each of a replica's HTTP servers, so that they cannot use up its descriptors.
const maxSideConnections = 1024

// Run serves until stop ends, and then for as long as a graceful shutdown takes.
func Run(stop context.Context, cluster *rest.Config, options Options) error {
	alive, end := context.WithCancelCause(context.WithoutCancel(stop))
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
	g, err := newGateway(alive, api, identity, options)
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
	err = errors.Join(
		g.serve(end, control.Port, identity, g.controlHandler()),
		g.serve(end, TunnelPort, anyClient, g.tunnelHandler(informers)),
		g.serve(end, LeasePort, nil, g.leaseHandler()),
	)
	if err != nil {
		return err
	}
	go g.keepSharing()
	synced.Store(true)
	slog.Info(
		"serving",
		"gateway",
		options.Name,
		"ports",
		g.listening.Load(),
		"threads",
		options.Threads,
		"maxConnections",
		g.connectionShare().total,
	)

	select {
	case <-alive.Done():
		return context.Cause(alive)
	case <-stop.Done():
		g.shutDown()
		g.shareHistories(alive)
		return nil
	}
}

// statusHandler never consults the API server, so an outage of that takes no replica out of service.
func (g *Gateway) statusHandler(synced *atomic.Bool) http.Handler {
	var wasReady atomic.Bool
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(g.metrics.registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /readyz", func(response http.ResponseWriter, _ *http.Request) {
		// A port that fails later is that one route's trouble, and must not cost all the others their replica.
		if !wasReady.Load() && (!synced.Load() || !g.allBound()) {
			http.Error(response, "not every port is bound yet", http.StatusServiceUnavailable)
			return
		}
		wasReady.Store(true)
	})
	return mux
}

func (g *Gateway) serve(fail context.CancelCauseFunc, port int, secure *tls.Config, handler http.Handler) error {
	listener, err := new(net.ListenConfig).Listen(g.alive, "tcp", net.JoinHostPort(g.Address, strconv.Itoa(port)))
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
	context.AfterFunc(g.alive, func() { _ = server.Close() })
	go func() { fail(fmt.Errorf("serving port %d: %w", port, server.Serve(listener))) }()
	return nil
}

// shutDown keeps accepting for as long as any node may send clients here, and then lets connections finish.
func (g *Gateway) shutDown() {
	slog.Info("shutting down: waiting to leave every EndpointSlice")
	_ = wait.PollUntilContextCancel(g.alive, time.Second, true, func(ctx context.Context) (bool, error) { return !g.listed(ctx), nil })
	time.Sleep(g.Linger)
	g.closeListeners()
	slog.Info("shutting down: waiting for connections to end", "connections", g.connections.used())
	if wait.PollUntilContextTimeout(g.alive, 100*time.Millisecond, g.DrainTimeout, true, func(context.Context) (bool, error) {
		return g.connections.used() == 0, nil
	}) != nil {
		slog.Warn("shutting down: cutting connections", "connections", g.connections.used())
	}
}

// listed errs towards yes, except when the replica's rights are gone, which means an uninstall.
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
