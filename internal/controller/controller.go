// Package controller assembles the process that runs every cluster-wide reconciler.
package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/controller/android"
	"dormouse.dev/dormouse/internal/controller/application"
	"dormouse.dev/dormouse/internal/controller/flow"
	"dormouse.dev/dormouse/internal/controller/machine"
	"dormouse.dev/dormouse/internal/controller/route"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/power/access"
	"dormouse.dev/dormouse/internal/power/control"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/footprint"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// Name names the leader's Lease, and the controller in events.
const Name = "dormouse-controller"

// renewDeadline is controller-runtime's own.
const renewDeadline = 10 * time.Second

// Options are the controller's flags.
type Options struct {
	route.Settings
	// These switch the families on.
	Applications, Android, Machines, Devenvs, Flows, Environments bool
	// DevenvSettings is the JSON of devenvSettings.
	DevenvSettings string
	// ShareSettings is the JSON of environment.Sharing.
	ShareSettings string
	// Image is Dormouse's own. The pods of devices and machines need it.
	Image string
	// Watched lists the namespaces to reconcile besides its own. When it is empty, all are.
	Watched []string
	// Workers is how many objects of one kind are reconciled at a time.
	Workers int
	// MetricsAddress and HealthAddress are "0" to serve neither.
	MetricsAddress, HealthAddress string
	LeaderElection                bool
}

// Run reconciles until ctx ends.
func Run(ctx context.Context, cluster *rest.Config, options Options) error {
	// The API server's own fairness does this better than a limit here.
	cluster = rest.CopyConfig(cluster)
	cluster.QPS = -1
	if err := kube.AwaitKinds(ctx, cluster); err != nil {
		return fmt.Errorf("reaching the cluster: %w", err)
	}
	lock, err := kube.LeaderLock(cluster, options.Namespace, Name, renewDeadline)
	if err != nil {
		return err
	}
	namespaces, err := watchedNamespaces(ctx, cluster, options)
	if err != nil {
		return fmt.Errorf("reaching the cluster: %w", err)
	}
	manager, err := ctrl.NewManager(cluster, ctrl.Options{
		Scheme:  kube.Scheme(),
		Cache:   cacheOptions(options, namespaces),
		Client:  client.Options{Cache: &client.CacheOptions{EnableReadYourWritesConsistency: new(true)}},
		Metrics: metricsserver.Options{BindAddress: options.MetricsAddress},
		Controller: config.Controller{
			MaxConcurrentReconciles: options.Workers, ReconciliationTimeout: time.Minute,
			// A standby keeps its caches warm, since wakes wait while nobody leads.
			EnableWarmup: new(true),
		},
		HealthProbeBindAddress: options.HealthAddress,
		LeaderElection:         options.LeaderElection, LeaderElectionID: Name, LeaderElectionResourceLockInterface: lock,
		LeaderElectionReleaseOnCancel: true,
	})
	if err != nil {
		return fmt.Errorf("reaching the cluster: %w", err)
	}
	if err := setUp(ctx, manager, options); err != nil {
		return err
	}
	go func() {
		select {
		case <-ctx.Done():
		case <-manager.Elected():
			footprint.Settle()
		}
	}()
	return manager.Start(ctx)
}

func setUp(ctx context.Context, manager ctrl.Manager, options Options) error {
	direct, err := client.New(manager.GetConfig(), client.Options{Scheme: manager.GetScheme(), Mapper: manager.GetRESTMapper(), HTTPClient: manager.GetHTTPClient()})
	if err != nil {
		return err
	}
	identity, err := control.LoadIdentity(ctx, direct, options.Namespace)
	if err != nil {
		return err
	}
	governor := &power.Governor{
		Client:   children.Client{Client: manager.GetClient(), Live: direct},
		Replicas: control.NewReplicas(manager.GetCache(), options.Namespace, identity, clock.RealClock{}),
		Events:   manager.GetEventRecorder(Name),
		Clock:    clock.RealClock{},
		Bypass:   &power.Bypass{Cache: manager.GetCache(), Namespace: options.Namespace},

		Environments: options.Environments,
	}
	collector := &power.Collector{Cache: manager.GetCache(), Leading: manager.Elected()}
	routes := &route.Reconciler{Settings: options.Settings, Client: governor.Client, Replicas: governor.Replicas, Clock: governor.Clock}
	indexer := manager.GetFieldIndexer()
	failures := []error{
		pods.Index(ctx, indexer), control.IndexReplicas(ctx, indexer), access.Index(ctx, indexer), children.Index(ctx, indexer, &corev1.Service{}),
		power.IndexServices(ctx, indexer),
		routes.SetUp(ctx, manager, direct),
	}
	if options.Applications || options.Android {
		failures = append(failures, children.Index(ctx, indexer, &batchv1.CronJob{}, &batchv1.Job{}))
	}
	if options.Flows {
		failures = append(failures, (&flow.Family{Governor: governor, Image: options.Image}).SetUp(ctx, manager))
	}
	if options.Machines {
		collector.Lists = append(collector.Lists, &v1alpha1.InstanceList{})
		machines := &machine.Family{Governor: governor, Identity: identity, Image: options.Image, Gateway: v1alpha1.ChildRef{Namespace: options.Namespace, Name: options.Gateways[0]}}
		failures = append(failures, machines.SetUp(ctx, manager))
	}
	if options.Devenvs {
		collector.Lists = append(collector.Lists, &v1alpha1.DevenvList{})
		failures = append(failures, setUpDevenvs(manager, direct, governor, options))
	}
	if options.Android {
		collector.Lists = append(collector.Lists, &v1alpha1.RedroidInstanceList{})
		devices := &android.DeviceReconciler{Governor: governor, Image: options.Image, Namespace: options.Namespace}
		failures = append(failures, devices.SetUp(ctx, manager), (&android.TaskReconciler{Governor: governor, Image: options.Image}).SetUp(ctx, manager))
	}
	if options.Applications {
		collector.Lists = append(collector.Lists, &v1alpha1.ApplicationList{})
		failures = append(failures, (&application.Reconciler{Governor: governor}).SetUp(ctx, manager))
	}
	if options.Environments {
		failures = append(failures, setUpEnvironments(ctx, manager, governor, options))
	}
	return errors.Join(append(failures,
		setUpGivingBack(manager, governor.Client, options),
		metrics.Registry.Register(collector), metrics.Registry.Register(route.PortsExhausted),
		manager.AddHealthzCheck("alive", healthz.Ping), manager.AddReadyzCheck("caches", kube.Synced(manager.GetCache())),
	)...)
}

// setUpGivingBack returns what users handed over to the families that take it.
func setUpGivingBack(manager ctrl.Manager, api children.Client, options Options) error {
	var owners []client.Object
	kinds := []client.ObjectList{&corev1.ServiceList{}}
	if options.Applications {
		owners = append(owners, &v1alpha1.Application{})
		kinds = append(kinds, &appsv1.DeploymentList{}, &batchv1.CronJobList{})
	}
	if options.Android {
		owners = append(owners, &v1alpha1.RedroidInstance{})
	}
	if options.Machines {
		owners = append(owners, &v1alpha1.Instance{})
	}
	if options.Devenvs {
		owners = append(owners, &v1alpha1.Devenv{})
	}
	return children.SetUpGivingBack(manager, api, owners, kinds)
}
