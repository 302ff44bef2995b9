// Package controller assembles the process that runs every cluster-wide reconciler.
package controller

import (
	"context"
	"fmt"
	"runtime/debug"
	"time"

	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"dormouse.dev/dormouse/internal/controller/route"
	"dormouse.dev/dormouse/internal/power/savings"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// Name names the leader's Lease, and the controller in events.
const Name = "dormouse-controller"

// renewDeadline is controller-runtime's default for leader election.
const renewDeadline = 10 * time.Second

// Options are the controller's flags.
type Options struct {
	route.Settings
	// Each of these fields enables one family of kinds.
	Applications, Android, Machines, Devenvs, Flows, Environments, Previews bool
	// DevenvSettings is the JSON of devenvSettings.
	DevenvSettings string
	// ShareSettings is the JSON of share.Settings.
	ShareSettings string
	// Image is Dormouse's own container image. The pods of devices and virtual machines need it.
	Image string
	// DozeAfter is the default of spec.sleep.dozeAfter. It is zero if dozing is switched off.
	DozeAfter time.Duration
	// Savings and SavingsPeriod say what the record of savings has, and how often it is written.
	Savings       savings.Settings
	SavingsPeriod time.Duration
	// OpenShift says that the cluster is one.
	OpenShift bool
	// Watched lists the namespaces to reconcile besides the controller's own. If it is empty, all namespaces are
	// reconciled.
	Watched []string
	// Workers is how many objects of one kind are reconciled at a time.
	Workers int
	// MetricsAddress and HealthAddress are the addresses to listen on. The value "0" disables that server.
	MetricsAddress, HealthAddress string
	LeaderElection                bool
}

// Run reconciles until ctx ends.
func Run(ctx context.Context, cluster *rest.Config, options Options) error {
	// Turn off client-side rate limiting, and rely on the API server's Priority and Fairness instead.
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
			MaxConcurrentReconciles: options.Workers,
			ReconciliationTimeout:   time.Minute,
			// A standby replica keeps its caches synced, because nothing can wake until a new leader is ready.
			EnableWarmup: new(true),
		},
		HealthProbeBindAddress:              options.HealthAddress,
		LeaderElection:                      options.LeaderElection,
		LeaderElectionID:                    Name,
		LeaderElectionResourceLockInterface: lock,
		LeaderElectionReleaseOnCancel:       true,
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
			// Give back the memory that only start-up needed.
			debug.FreeOSMemory()
		}
	}()
	return manager.Start(ctx)
}
