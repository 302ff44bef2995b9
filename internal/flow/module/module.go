// Package module is the process that hosts a module's components for the flows of one namespace.
package module

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"runtime/debug"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/engine"
	"dormouse.dev/dormouse/internal/flow/names"
	"dormouse.dev/dormouse/internal/flow/trace"
	"dormouse.dev/dormouse/internal/power/control"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

const (
	// drainTimeout is how long the runs under way may take when the process is told to stop.
	drainTimeout = 20 * time.Second
	// The API server is asked no more often than this, by the module and again by each node.
	requestsPerSecond = 100
	logLinesPerSecond = 100
)

// Options are a module's flags, and what it is made of.
type Options struct {
	Name, Namespace, Version string
	Components               []component.Definition
	// Host is the address to listen on, and Advertise and StoreAddress replace the addresses of Services.
	Host, Advertise, StoreAddress string
	OTLPEndpoint                  string
}

// AddFlags declares the flags that every module takes, besides its namespace.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.Name, "name", v1alpha1.StandardModule, "the FlowModule that this is a replica of")
	flags.StringVar(&o.Host, "address", "", "listen on this address only")
	flags.StringVar(&o.Advertise, "advertise", "", "where other modules reach this one, as HOST:PORT (default: its Service)")
	flags.StringVar(&o.StoreAddress, "store-address", "", "where the namespace's own store is, as HOST:PORT (default: its Service)")
	flags.StringVar(&o.OTLPEndpoint, "otlp-endpoint", "", "send traces to this OpenTelemetry collector, by OTLP over HTTP")
}

// replica implements engine.Host.
type replica struct {
	Options
	config *rest.Config
	// cached reads the namespace's flow objects, and live anything.
	cached, live client.Client
	identity     *tls.Config
	engine       *engine.Engine
	endpoints    *engine.Endpoints
	recorder     trace.Recorder
	exporter     *trace.Exporter
	logLimit     *rate.Limiter

	peers   peers
	durable durable
	flows   flows
	signals signals
	// metadataLocks has a mutex for each node, so that its updates from this process do not race each other.
	metadataLocks sync.Map
	term          atomic.Pointer[context.Context]
}

// LoadIdentity returns the key that the modules and the store of a namespace share. The first to ask makes it.
func LoadIdentity(ctx context.Context, live client.Client, namespace string) (*tls.Config, error) {
	empty := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: control.IdentitySecret}}
	if err := live.Create(ctx, empty); client.IgnoreAlreadyExists(err) != nil {
		return nil, fmt.Errorf("creating the Secret %s: %w", empty.Name, err)
	}
	return control.LoadIdentity(ctx, live, namespace)
}

// Run hosts the components until ctx ends, and then lets the runs under way end.
func Run(ctx context.Context, config *rest.Config, options Options) error {
	trustPublicRoots()
	config = rest.CopyConfig(config)
	config.QPS = requestsPerSecond
	config.Burst = 2 * requestsPerSecond
	options.Advertise = cmp.Or(options.Advertise, names.Address(names.Module(options.Name), options.Namespace, names.GRPCPort))
	options.StoreAddress = cmp.Or(options.StoreAddress, names.Address(names.Store, options.Namespace, names.StorePort))
	r := &replica{Options: options, config: config, logLimit: rate.NewLimiter(logLinesPerSecond, logLinesPerSecond)}
	manager, err := ctrl.NewManager(config, ctrl.Options{
		Scheme: kube.Scheme(), Metrics: metricsserver.Options{BindAddress: "0"}, HealthProbeBindAddress: r.address(names.HealthPort),
		Cache: cache.Options{
			DefaultNamespaces: map[string]cache.Config{options.Namespace: {}},
			DefaultTransform:  cache.TransformStripManagedFields(),
		},
	})
	if err != nil {
		return fmt.Errorf("reaching the cluster: %w", err)
	}
	r.cached = manager.GetClient()
	r.live, err = client.New(config, client.Options{
		Scheme:     manager.GetScheme(),
		Mapper:     manager.GetRESTMapper(),
		HTTPClient: manager.GetHTTPClient(),
	})
	if err != nil {
		return err
	}
	r.identity, err = LoadIdentity(ctx, r.live, options.Namespace)
	if err != nil {
		return err
	}
	r.engine = &engine.Engine{Catalog: engine.Catalog{Module: options.Name, Components: options.Components}, Host: r, Finished: r.finished}
	r.endpoints = &engine.Endpoints{Engine: r.engine, Host: options.Host}

	// The caches and the steps under way outlast ctx, for as long as the draining takes.
	alive, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer abort()
	r.durable = durable{replica: r, taking: ctx, abort: alive, workers: map[string]*worker{}}
	if options.OTLPEndpoint != "" {
		r.exporter = trace.NewExporter(options.OTLPEndpoint, options.Namespace, options.Name)
		go r.exporter.Run(alive)
	}
	err = errors.Join(r.flows.setUp(r, manager), r.signals.setUp(r, manager), r.peers.setUp(r, manager),
		manager.AddHealthzCheck("alive", healthz.Ping), manager.AddReadyzCheck("flows", r.flows.started))
	if err != nil {
		return err
	}
	return r.serve(ctx, alive, abort, manager)
}

func (r *replica) serve(ctx, alive context.Context, abort func(), manager ctrl.Manager) error {
	forPeers, peersErr := new(net.ListenConfig).Listen(ctx, "tcp", r.address(names.GRPCPort))
	forPeople, peopleErr := new(net.ListenConfig).Listen(ctx, "tcp", r.address(names.RunsPort))
	if err := errors.Join(peersErr, peopleErr); err != nil {
		return err
	}
	grpcServer := r.grpcServer()
	runsServer := r.runsServer()
	defer grpcServer.Stop()
	defer runsServer.Close()
	failed := make(chan error, 4)
	go func() { failed <- manager.Start(alive) }()
	go func() { failed <- grpcServer.Serve(forPeers) }()
	go func() { failed <- runsServer.ServeTLS(forPeople, "", "") }()
	var ending sync.WaitGroup
	ending.Go(func() {
		if manager.GetCache().WaitForCacheSync(ctx) {
			failed <- r.stand(ctx)
		}
	})
	select {
	case err := <-failed:
		if ctx.Err() == nil {
			return err
		}
	case <-ctx.Done():
	}

	defer time.AfterFunc(drainTimeout, abort).Stop()
	context.AfterFunc(alive, grpcServer.Stop)
	ending.Go(r.durable.wait)
	// A request may still come back from another module, so that port closes last.
	r.endpoints.Close(alive)
	grpcServer.GracefulStop()
	_ = r.engine.Drain(alive)
	ending.Wait()
	r.durable.close()
	return nil
}

func (r *replica) address(port int) string { return net.JoinHostPort(r.Host, strconv.Itoa(port)) }

func (r *replica) key(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: r.Namespace, Name: name}
}

func (r *replica) finished(run trace.Run) {
	r.recorder.Add(run)
	if r.exporter != nil {
		r.exporter.Add(run)
	}
	if len(run.Failures) > 0 && r.logLimit.Allow() {
		slog.Warn("a run failed", "flow", run.Flow, "run", run.ID, "error", run.Failures[0].Error())
	}
}

// started is the readiness check.
func (f *flows) started(request *http.Request) error {
	if f.ready.Load() {
		return nil
	}
	var list v1alpha1.FlowList
	if err := f.cached.List(request.Context(), &list, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	for i := range list.Items {
		if _, seen := f.checked.Load(list.Items[i].Name); !seen {
			return errors.New("the flows are still being set up")
		}
	}
	if !f.ready.Swap(true) {
		// Give back the memory that only start-up needed.
		debug.FreeOSMemory()
	}
	return nil
}
