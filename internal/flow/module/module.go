// Package module is the process that runs in a FlowModule's pod. It runs the module's components for all the Flows in
// one namespace.
//
// Every replica loads the Flows into its engine and handles messages. The replica that holds the module's Lease also
// runs background work such as cron nodes, fires FlowSignals, and writes the status of the FlowNodes and the
// FlowModule.
package module

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/spf13/pflag"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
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
	"dormouse.dev/dormouse/internal/pki"
	"dormouse.dev/dormouse/internal/power/control"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

const (
	// requestsPerSecond is the client-side rate limit for the API server. The module has one such limit, and so does
	// each node that calls Kubernetes.
	requestsPerSecond = 100
	logLinesPerSecond = 100
)

// Options are a module's flags and its components.
type Options struct {
	Name, Namespace, Version string
	Pod                      string
	Components               []component.Definition
	// Host is the address to listen on. Advertise and StoreAddress, if set, override the addresses of the module's
	// Service and the store's Service.
	Host, Advertise, StoreAddress string
	OTLPEndpoint                  string
}

// AddFlags declares the flags that every module takes. The caller declares the flag for the namespace.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.Name, "name", v1alpha1.StandardModule, "the FlowModule that this is a replica of")
	flags.StringVar(&o.Pod, "pod", "", "the pod that this runs in (default: the host name)")
	flags.StringVar(&o.Host, "address", "", "listen on this address only")
	flags.StringVar(&o.Advertise, "advertise", "", "where other modules reach this one, as HOST:PORT (default: its Service)")
	flags.StringVar(&o.StoreAddress, "store-address", "", "where the namespace's own store is, as HOST:PORT (default: its Service)")
	flags.StringVar(&o.OTLPEndpoint, "otlp-endpoint", "", "send traces to this OpenTelemetry collector, by OTLP over HTTP")
}

// replica is one running process of a module. It implements engine.Host.
type replica struct {
	Options
	config *rest.Config
	// cached reads the namespace's flow objects from the informer cache. uncached goes to the API server.
	cached, uncached client.Client
	identity         *tls.Config
	engine           *engine.Engine
	endpoints        *engine.Endpoints
	recorder         trace.Recorder
	exporter         *trace.Exporter
	logLimit         *rate.Limiter
	// unlogged counts the debug messages that logLimit has kept out of the log since the last one that it let in.
	unlogged atomic.Int64

	peers   peers
	durable durable
	flows   flows
	signals signals
	// metadataLocks has a mutex for each FlowNode, so that this process's updates to one node do not conflict with each
	// other.
	metadataLocks sync.Map
	// term is the context of the latest leadership. Read it through leading.
	term atomic.Pointer[context.Context]
}

// LoadIdentity returns the mutual TLS configuration that the modules and the store in a namespace share. The first
// caller creates the Secret and its key.
func LoadIdentity(ctx context.Context, uncached client.Client, namespace string) (*tls.Config, error) {
	empty := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: control.IdentitySecret}}
	if err := uncached.Create(ctx, empty); client.IgnoreAlreadyExists(err) != nil {
		return nil, fmt.Errorf("creating the Secret %s: %w", empty.Name, err)
	}
	return control.LoadIdentity(ctx, uncached, namespace)
}

// Run runs the module until ctx is cancelled, and then drains the runs in progress.
func Run(ctx context.Context, config *rest.Config, options Options) error {
	pki.TrustPublicRoots()
	config = rest.CopyConfig(config)
	config.QPS = requestsPerSecond
	config.Burst = 2 * requestsPerSecond
	hostname, _ := os.Hostname()
	options.Pod = cmp.Or(options.Pod, hostname)
	options.Advertise = cmp.Or(options.Advertise, names.Address(names.Module(options.Name), options.Namespace, names.GRPCPort))
	options.StoreAddress = cmp.Or(options.StoreAddress, names.Address(names.Store, options.Namespace, names.StorePort))
	r := &replica{Options: options, config: config, logLimit: rate.NewLimiter(logLinesPerSecond, logLinesPerSecond)}
	manager, err := ctrl.NewManager(config, ctrl.Options{
		Scheme:                 kube.Scheme(),
		Metrics:                metricsserver.Options{BindAddress: "0"},
		HealthProbeBindAddress: r.address(names.HealthPort),
		Cache: cache.Options{
			DefaultNamespaces: map[string]cache.Config{options.Namespace: {}},
			DefaultTransform:  cache.TransformStripManagedFields(),
		},
	})
	if err != nil {
		return fmt.Errorf("reaching the cluster: %w", err)
	}
	r.cached = manager.GetClient()
	r.uncached, err = client.New(config, client.Options{
		Scheme:     manager.GetScheme(),
		Mapper:     manager.GetRESTMapper(),
		HTTPClient: manager.GetHTTPClient(),
	})
	if err != nil {
		return err
	}
	r.identity, err = LoadIdentity(ctx, r.uncached, options.Namespace)
	if err != nil {
		return err
	}
	r.engine = &engine.Engine{
		Catalog:  engine.Catalog{Module: options.Name, Components: options.Components, Replicated: r.replicated},
		Host:     r,
		Finished: r.finished,
		Budget:   messageBudget(),
	}
	r.endpoints = &engine.Endpoints{Engine: r.engine, Host: options.Host}

	// The caches and the steps in progress must keep working while the process drains, so they use a context that
	// outlives ctx.
	alive, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer abort()
	r.durable = durable{replica: r, accepting: ctx, abort: alive, workers: map[string]*worker{}}
	if options.OTLPEndpoint != "" {
		r.exporter = trace.NewExporter(options.OTLPEndpoint, os.Getenv(names.OTLPHeadersVariable), options.Namespace, options.Name)
		go r.exporter.Run(alive)
	}
	if err := r.register(manager); err != nil {
		return err
	}
	return r.serve(ctx, alive, abort, manager)
}

// messageBudget returns the engine's budget, or zero for the default if the pod has no memory limit. It is a quarter of
// the limit, because runs in progress may use twice the budget, and the garbage collector lets the heap double.
func messageBudget() int64 {
	limit, _ := strconv.ParseInt(os.Getenv(names.MemoryLimitVariable), 10, 64)
	return limit / 4
}

// register adds the module's controllers and health checks to manager.
func (r *replica) register(manager ctrl.Manager) error {
	if err := r.flows.setUp(r, manager); err != nil {
		return err
	}
	if err := r.signals.setUp(r, manager); err != nil {
		return err
	}
	if err := r.peers.setUp(r, manager); err != nil {
		return err
	}
	if err := manager.AddHealthzCheck("alive", healthz.Ping); err != nil {
		return err
	}
	return manager.AddReadyzCheck("flows", r.flows.started)
}

// serve runs the manager, the servers and leader election until ctx is cancelled, and then drains. alive stays open
// during the drain, until abort cancels it.
func (r *replica) serve(ctx, alive context.Context, abort func(), manager ctrl.Manager) error {
	grpcListener, err := new(net.ListenConfig).Listen(ctx, "tcp", r.address(names.GRPCPort))
	if err != nil {
		return err
	}
	runsListener, err := new(net.ListenConfig).Listen(ctx, "tcp", r.address(names.RunsPort))
	if err != nil {
		_ = grpcListener.Close()
		return err
	}
	grpcServer := r.grpcServer()
	runsServer := r.runsServer()
	defer grpcServer.Stop()
	defer runsServer.Close()
	failed := make(chan error, 4)
	go func() { failed <- manager.Start(alive) }()
	go func() { failed <- grpcServer.Serve(grpcListener) }()
	go func() { failed <- runsServer.ServeTLS(runsListener, "", "") }()
	var ending sync.WaitGroup
	ending.Go(func() {
		if manager.GetCache().WaitForCacheSync(ctx) {
			go r.reportActivity(alive)
			failed <- r.runLeaderElection(ctx)
		}
	})
	select {
	case err := <-failed:
		if ctx.Err() == nil {
			return err
		}
	case <-ctx.Done():
	}

	go func() {
		r.awaitEndOfDrain(alive)
		abort()
	}()
	context.AfterFunc(alive, grpcServer.Stop)
	ending.Go(r.durable.wait)
	// Close the HTTP ports before the gRPC port. The response to an in-flight HTTP request may arrive from another
	// module over gRPC.
	r.endpoints.Close(alive)
	grpcServer.GracefulStop()
	_ = r.engine.Drain(alive)
	ending.Wait()
	r.cancelRuns(context.WithoutCancel(ctx))
	r.handOver(context.WithoutCancel(ctx))
	r.durable.close()
	return nil
}

// replicated reports whether this module's FlowModule asks for several replicas.
func (r *replica) replicated() bool {
	return ptr.Deref(r.module(context.Background(), r.Name).Spec.Replicas, 1) > 1
}

func (r *replica) address(port int) string { return net.JoinHostPort(r.Host, strconv.Itoa(port)) }

func (r *replica) key(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: r.Namespace, Name: name}
}

// finished records and exports the trace of a run, and logs the run if it failed.
func (r *replica) finished(run trace.Run) {
	r.recorder.Add(run)
	if r.exporter != nil {
		r.exporter.Add(run)
	}
	if len(run.Failures) > 0 && r.logLimit.Allow() {
		slog.Warn("a run failed", "flow", run.Flow, "run", run.ID, "error", run.Failures[0].Error())
	}
}
