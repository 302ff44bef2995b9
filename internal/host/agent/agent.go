// Package agent runs on each host of virtual machines, much like a kubelet. It reconciles the Instances, Disks and Snapshots that
// the controller has assigned to the host, by calling a runtime over gRPC.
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
	"sigs.k8s.io/controller-runtime/pkg/manager"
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
	// Fleet is the name of this host's Fleet. ProviderID and Labels are set on that Fleet.
	Fleet, ProviderID string
	Labels            map[string]string
	// OnNode says that the host is the cluster's node of the same name.
	OnNode bool
	// Address is where the cluster and the other hosts reach this host, and Port is the port of the agent's server.
	Address string
	Port    int
	Socket  string
	// WatchFilter, when set, limits the agent to the Instances whose LabelWatchFilter label has this value.
	WatchFilter string
	// DownwardLabels and DownwardAnnotations map a name to the path of an Instance's field, whose value is passed to
	// the runtime under that name.
	DownwardLabels, DownwardAnnotations map[string]string
	// KeepOrphans is how long to keep a virtual machine whose Instance has disappeared, in case that is restored.
	KeepOrphans time.Duration
	// OnRegistered and OnFailed are called once, when the Fleet has been created or could not be. Either may be nil.
	OnRegistered func(context.Context) error
	OnFailed     func(context.Context, error)
}

// Agent is the agent of one host.
type Agent struct {
	Options
	client.Client
	apiReader client.Reader
	runtime   runtimev1.RuntimeClient
	// certificate is generated at each start, and published in the Fleet's status.
	certificate pki.Pair

	// instanceEvents triggers the reconcile of an Instance, and fleetEvents an update of the Fleet's status.
	instanceEvents chan event.TypedGenericEvent[client.ObjectKey]
	fleetEvents    chan struct{}
	// secrets maps an instance's id to its InstanceSecrets, from when the controller sends them until the runtime has
	// them.
	secrets sync.Map
	// orphans maps the id of a virtual machine without an Instance to the time when that was first noticed.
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
	mgr, err := ctrl.NewManager(cluster, ctrl.Options{
		Scheme:     kube.Scheme(),
		Metrics:    metricsserver.Options{BindAddress: "0"},
		Controller: config.Controller{MaxConcurrentReconciles: 8, ReconciliationTimeout: time.Minute},
		Cache: cache.Options{
			DefaultTransform: cache.TransformStripManagedFields(),
			ByObject:         map[client.Object]cache.ByObject{&v1alpha1.Instance{}: here, &v1alpha1.Disk{}: here, &v1alpha1.Snapshot{}: here},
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
		Options:        options,
		Client:         mgr.GetClient(),
		apiReader:      mgr.GetAPIReader(),
		runtime:        runtimev1.NewRuntimeClient(conn),
		instanceEvents: make(chan event.TypedGenericEvent[client.ObjectKey]),
		fleetEvents:    make(chan struct{}, 1),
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
	if err := a.setUp(ctx, mgr); err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func (o Options) failed(ctx context.Context, err error) error {
	if o.OnFailed != nil {
		o.OnFailed(ctx, err)
	}
	return err
}

func (a *Agent) setUp(ctx context.Context, mgr ctrl.Manager) error {
	pair, err := a.certificate.TLS()
	if err != nil {
		return err
	}
	byKey := handler.TypedEnqueueRequestsFromMapFunc(func(_ context.Context, key client.ObjectKey) []ctrl.Request {
		return []ctrl.Request{{NamespacedName: key}}
	})
	err = kube.Index(ctx, mgr.GetFieldIndexer(), &v1alpha1.Instance{}, idIndex, func(instance *v1alpha1.Instance) []string {
		return []string{string(instance.Status.ID)}
	})
	if err != nil {
		return err
	}
	err = ctrl.NewControllerManagedBy(mgr).
		For(&v1alpha1.Instance{}).
		WatchesRawSource(source.TypedChannel(a.instanceEvents, byKey)).
		Complete(reconcile.Func(a.reconcileInstance))
	if err != nil {
		return err
	}
	err = ctrl.NewControllerManagedBy(mgr).For(&v1alpha1.Disk{}).Complete(health.RetryConflicts(a.Client, diskReconciler{a}))
	if err != nil {
		return err
	}
	err = ctrl.NewControllerManagedBy(mgr).For(&v1alpha1.Snapshot{}).Complete(health.RetryConflicts(a.Client, snapshotReconciler{a}))
	if err != nil {
		return err
	}
	err = ctrl.NewControllerManagedBy(mgr).For(&v1alpha1.Fleet{}).Complete(reconcile.Func(a.reconcilePeers))
	if err != nil {
		return err
	}
	watch := func(ctx context.Context) error {
		wait.UntilWithContext(ctx, a.watchRuntime, time.Second/4)
		return nil
	}
	serve := func(ctx context.Context) error {
		return a.serve(ctx, &tls.Config{
			MinVersion:   tls.VersionTLS13,
			Certificates: []tls.Certificate{pair},
			ClientAuth:   tls.RequestClientCert,
		})
	}
	for _, task := range []manager.RunnableFunc{a.reportFleet, watch, serve} {
		if err := mgr.Add(task); err != nil {
			return err
		}
	}
	return nil
}

// enqueue triggers a reconcile of each Instance.
func (a *Agent) enqueue(ctx context.Context, keys ...ctrl.Request) {
	for _, key := range keys {
		select {
		case a.instanceEvents <- event.TypedGenericEvent[client.ObjectKey]{Object: key.NamespacedName}:
		case <-ctx.Done():
		}
	}
}

// watchRuntime turns the runtime's events into reconciles, until the watch fails. The first event has no id, and
// triggers a reconcile of everything, which covers the events that were missed.
func (a *Agent) watchRuntime(ctx context.Context) {
	events, err := a.runtime.Watch(ctx, &runtimev1.WatchRequest{}, grpc.WaitForReady(true))
	defer a.enqueueFleet()
	for err == nil {
		var next *runtimev1.WatchResponse
		next, err = events.Recv()
		if err != nil {
			break
		}
		a.enqueueFleet()
		if id := next.GetInstanceId(); id != "" {
			a.enqueue(ctx, kube.Requests(ctx, a, &v1alpha1.InstanceList{}, client.MatchingFields{idIndex: id})...)
		} else {
			err = a.enqueueAll(ctx)
		}
	}
	if ctx.Err() == nil {
		slog.Warn("lost the runtime", "error", err)
	}
}

// enqueueAll triggers a reconcile of every Instance. It includes those that only the runtime knows, which is how
// orphans are found.
func (a *Agent) enqueueAll(ctx context.Context) error {
	if _, err := a.reconcilePeers(ctx, ctrl.Request{}); err != nil {
		slog.Warn("naming the other hosts failed", "error", err)
	}
	list, err := a.runtime.ListInstances(ctx, &runtimev1.ListInstancesRequest{})
	for _, instance := range list.GetInstances() {
		if key, ours := a.keyOf(instance); ours {
			a.enqueue(ctx, ctrl.Request{NamespacedName: key})
		}
	}
	a.enqueue(ctx, kube.Requests(ctx, a, &v1alpha1.InstanceList{})...)
	return err
}

// patchHostStatus replaces status.host and nothing else. The patch tests the UID, so that it cannot apply to a newer
// object of the same name.
func patchHostStatus[Host v1alpha1.HostStatus | v1alpha1.DiskHostStatus | v1alpha1.SnapshotHostStatus](
	ctx context.Context,
	a *Agent,
	object client.Object,
	host *Host,
) error {
	value, err := json.Marshal(host)
	if err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `[{"op":"test","path":"/metadata/uid","value":%q},{"op":"add","path":"/status/host","value":%s}]`,
		object.GetUID(), value)
	return client.IgnoreNotFound(a.Status().Patch(ctx, object, client.RawPatch(types.JSONPatchType, patch)))
}
