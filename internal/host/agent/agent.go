// Package agent keeps one host's Instances and Disks as the controller has assigned them, through a runtime.
package agent

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/pki"
	"dormouse.dev/dormouse/internal/power/control"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

const idIndex = "id"

// Options are the agent's flags.
type Options struct {
	// Fleet names this host. ProviderID and Labels are given to its Fleet.
	Fleet, ProviderID string
	Labels            map[string]string
	// OnNode says that the host is the cluster's node of the same name.
	OnNode bool
	// Address is where the cluster and the other hosts reach this one, and Port is the server's.
	Address string
	Port    int
	Socket  string
	// WatchFilter, when set, leaves out the Instances that do not have it as their LabelWatchFilter.
	WatchFilter string
	// DownwardLabels and DownwardAnnotations give, by name, the field of an Instance to pass to the runtime.
	DownwardLabels, DownwardAnnotations map[string]string
	// KeepOrphans is how long an instance whose object has vanished waits for that to be restored.
	KeepOrphans time.Duration
	// OnRegistered and OnFailed are called once, when the Fleet has been created or could not be. Either may be nil.
	OnRegistered func(context.Context) error
	OnFailed     func(context.Context, error)
}

// Agent is one host's.
type Agent struct {
	Options
	client.Client
	live    client.Reader
	runtime runtimev1.RuntimeClient
	// certificate is made anew at each start, and published in the Fleet.
	certificate pki.Pair

	// instanceEvents and fleetEvents bring on a reconcile.
	instanceEvents chan event.TypedGenericEvent[client.ObjectKey]
	fleetEvents    chan struct{}
	// secrets holds InstanceSecrets by id, from when the controller brings them until the runtime has them.
	secrets sync.Map
	// orphans holds, by id, since when an instance has had no object.
	orphans sync.Map
}

// Run serves until ctx ends.
func Run(ctx context.Context, cluster *rest.Config, options Options) error {
	if err := errors.Join(checkFieldPaths(options.DownwardLabels), checkFieldPaths(options.DownwardAnnotations)); err != nil {
		return err
	}
	cluster = rest.CopyConfig(cluster)
	cluster.QPS = -1
	here := cache.ByObject{Field: fields.OneTermEqualSelector("status.fleet", options.Fleet)}
	manager, err := ctrl.NewManager(cluster, ctrl.Options{
		Scheme:     kube.Scheme(),
		Metrics:    metricsserver.Options{BindAddress: "0"},
		Controller: config.Controller{MaxConcurrentReconciles: 8, ReconciliationTimeout: time.Minute},
		Cache: cache.Options{
			DefaultTransform: cache.TransformStripManagedFields(),
			ByObject:         map[client.Object]cache.ByObject{&v1alpha1.Instance{}: here, &v1alpha1.Disk{}: here},
		},
	})
	if err != nil {
		return options.failed(ctx, fmt.Errorf("reaching the cluster: %w", err))
	}
	conn, err := grpc.NewClient("unix://"+options.Socket, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.5, MaxDelay: time.Second},
			MinConnectTimeout: 5 * time.Second,
		}))
	if err != nil {
		return err
	}
	defer conn.Close()
	a := &Agent{
		Options: options, Client: manager.GetClient(), live: manager.GetAPIReader(), runtime: runtimev1.NewRuntimeClient(conn),
		instanceEvents: make(chan event.TypedGenericEvent[client.ObjectKey]), fleetEvents: make(chan struct{}, 1),
	}
	a.certificate, err = pki.NewAuthority(pki.Subject{Name: options.Fleet, Hosts: []string{control.AgentName}})
	if err != nil {
		return err
	}
	if err := a.register(ctx); err != nil {
		return options.failed(ctx, fmt.Errorf("creating the Fleet %s: %w", options.Fleet, err))
	}
	if options.OnRegistered != nil {
		if err := options.OnRegistered(ctx); err != nil {
			return err
		}
	}
	if err := a.setUp(ctx, manager); err != nil {
		return err
	}
	return manager.Start(ctx)
}

func (o Options) failed(ctx context.Context, err error) error {
	if o.OnFailed != nil {
		o.OnFailed(ctx, err)
	}
	return err
}

type runnable func(context.Context) error

func (r runnable) Start(ctx context.Context) error { return r(ctx) }

func (a *Agent) setUp(ctx context.Context, manager ctrl.Manager) error {
	pair, err := a.certificate.TLS()
	if err != nil {
		return err
	}
	byKey := handler.TypedEnqueueRequestsFromMapFunc(func(_ context.Context, key client.ObjectKey) []ctrl.Request {
		return []ctrl.Request{{NamespacedName: key}}
	})
	return errors.Join(
		kube.Index(ctx, manager.GetFieldIndexer(), &v1alpha1.Instance{}, idIndex, func(instance *v1alpha1.Instance) []string {
			return []string{string(instance.Status.ID)}
		}),
		ctrl.NewControllerManagedBy(manager).For(&v1alpha1.Instance{}).WatchesRawSource(source.TypedChannel(
			a.instanceEvents,
			byKey,
		)).Complete(reconcile.Func(a.reconcileInstance)),
		ctrl.NewControllerManagedBy(manager).For(&v1alpha1.Disk{}).Complete(health.RetryConflicts(a.Client, diskReconciler{a})),
		ctrl.NewControllerManagedBy(manager).For(&v1alpha1.Fleet{}).Complete(reconcile.Func(a.reconcilePeers)),
		manager.Add(runnable(a.reportFleet)),
		manager.Add(runnable(func(ctx context.Context) error {
			wait.UntilWithContext(ctx, a.followRuntime, time.Second/4)
			return nil
		})),
		manager.Add(runnable(func(ctx context.Context) error {
			return a.serve(ctx, &tls.Config{
				MinVersion:   tls.VersionTLS13,
				Certificates: []tls.Certificate{pair},
				ClientAuth:   tls.RequestClientCert,
			})
		})),
	)
}

func (a *Agent) visit(ctx context.Context, keys ...ctrl.Request) {
	for _, key := range keys {
		select {
		case a.instanceEvents <- event.TypedGenericEvent[client.ObjectKey]{Object: key.NamespacedName}:
		case <-ctx.Done():
		}
	}
}

// followRuntime turns the runtime's events into reconciles, until it goes away. Its first event stands for all that was missed.
func (a *Agent) followRuntime(ctx context.Context) {
	events, err := a.runtime.Watch(ctx, &runtimev1.WatchRequest{}, grpc.WaitForReady(true))
	defer a.pokeFleet()
	for err == nil {
		var next *runtimev1.WatchResponse
		next, err = events.Recv()
		if err != nil {
			break
		}
		a.pokeFleet()
		if id := next.GetInstanceId(); id != "" {
			a.visit(ctx, kube.Requests(ctx, a, &v1alpha1.InstanceList{}, client.MatchingFields{idIndex: id})...)
		} else {
			err = a.visitAll(ctx)
		}
	}
	if ctx.Err() == nil {
		slog.Warn("lost the runtime", "error", err)
	}
}

// visitAll includes what only the runtime knows of, which is how an instance with no object is found.
func (a *Agent) visitAll(ctx context.Context) error {
	if _, err := a.reconcilePeers(ctx, ctrl.Request{}); err != nil {
		slog.Warn("naming the other hosts failed", "error", err)
	}
	list, err := a.runtime.ListInstances(ctx, &runtimev1.ListInstancesRequest{})
	for _, instance := range list.GetInstances() {
		if key, ours := a.keyOf(instance); ours {
			a.visit(ctx, ctrl.Request{NamespacedName: key})
		}
	}
	a.visit(ctx, kube.Requests(ctx, a, &v1alpha1.InstanceList{})...)
	return err
}

// report replaces status.host, and nothing else, of the very object that was read.
func report[Host v1alpha1.HostStatus | v1alpha1.DiskHostStatus](ctx context.Context, a *Agent, object client.Object, host *Host) error {
	value, err := json.Marshal(host)
	if err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `[{"op":"test","path":"/metadata/uid","value":%q},{"op":"add","path":"/status/host","value":%s}]`,
		object.GetUID(), value)
	return client.IgnoreNotFound(a.Status().Patch(ctx, object, client.RawPatch(types.JSONPatchType, patch)))
}
