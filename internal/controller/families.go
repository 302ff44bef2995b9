package controller

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/controller/android"
	"dormouse.dev/dormouse/internal/controller/application"
	"dormouse.dev/dormouse/internal/controller/devenv"
	"dormouse.dev/dormouse/internal/controller/devenv/hosted"
	"dormouse.dev/dormouse/internal/controller/devenv/omni"
	"dormouse.dev/dormouse/internal/controller/environment"
	"dormouse.dev/dormouse/internal/controller/flow"
	"dormouse.dev/dormouse/internal/controller/machine"
	"dormouse.dev/dormouse/internal/controller/preview"
	"dormouse.dev/dormouse/internal/controller/recorder"
	"dormouse.dev/dormouse/internal/controller/route"
	"dormouse.dev/dormouse/internal/controller/sleepgroup"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/power/access"
	"dormouse.dev/dormouse/internal/power/control"
	"dormouse.dev/dormouse/internal/power/doze"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/driver"
	"dormouse.dev/dormouse/internal/reconcile/kinds"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/pods"
	"dormouse.dev/dormouse/internal/reconcile/share"
)

// wiring has the options and the shared clients that the families are set up from.
type wiring struct {
	Options
	manager ctrl.Manager
	// direct is a client that does not use the cache.
	direct   client.Client
	identity *tls.Config
	governor *power.Governor
	sharing  share.Settings
}

// family says whether one family of kinds is enabled, and how to set up its controllers.
type family struct {
	name  kinds.Family
	on    bool
	setUp func(context.Context) error
}

func (w *wiring) families() []family {
	return []family{
		{kinds.Core, true, w.setUpCore},
		{kinds.Flows, w.Flows, w.setUpFlows},
		{kinds.Machines, w.Machines, w.setUpMachines},
		{kinds.Devenvs, w.Devenvs, w.setUpDevenvs},
		{kinds.Android, w.Android, w.setUpAndroid},
		{kinds.Applications, w.Applications, w.setUpApplications},
		{kinds.Environments, w.Environments, w.setUpEnvironments},
		{kinds.Previews, w.Previews, w.setUpPreviews},
	}
}

// enabled returns the kinds that match, and whose family is on.
func (w *wiring) enabled(matches func(kinds.Kind) bool) []kinds.Kind {
	on := map[kinds.Family]bool{}
	for _, family := range w.families() {
		on[family.name] = family.on
	}
	return kinds.Where(func(kind kinds.Kind) bool { return on[kind.Family] && matches(kind) })
}

func setUp(ctx context.Context, manager ctrl.Manager, options Options) error {
	direct, err := client.New(manager.GetConfig(), client.Options{
		Scheme:     manager.GetScheme(),
		Mapper:     manager.GetRESTMapper(),
		HTTPClient: manager.GetHTTPClient(),
	})
	if err != nil {
		return err
	}
	identity, err := control.LoadIdentity(ctx, direct, options.Namespace)
	if err != nil {
		return err
	}
	if err := control.PublishCertificate(ctx, direct, options.Namespace, identity); err != nil {
		return err
	}
	governor := &power.Governor{
		Driver: &driver.Driver{
			Client: children.Client{Client: manager.GetClient(), Live: direct},
			Events: manager.GetEventRecorder(Name),
			Clock:  clock.RealClock{},
		},
		Replicas: control.NewReplicas(manager.GetCache(), options.Namespace, identity, clock.RealClock{}),
		Nodes:    control.NewNodes(manager.GetCache(), options.Namespace, identity, clock.RealClock{}),
		Bypass:   &power.Bypass{Cache: manager.GetCache(), Namespace: options.Namespace},
	}
	governor.Dozer = &doze.Dozer{
		Client:  governor.Client,
		Agents:  governor.Nodes,
		Clock:   governor.Clock,
		After:   options.DozeAfter,
		Leaving: governor.Bypass.On,
	}
	if options.Environments {
		governor.Groups = environment.Membership{Cache: governor.Client}
	}

	w := &wiring{Options: options, manager: manager, direct: direct, identity: identity, governor: governor}
	if err := json.Unmarshal([]byte(options.ShareSettings), &w.sharing); err != nil {
		return fmt.Errorf("--share-settings: %w", err)
	}
	w.sharing.OpenShift = options.OpenShift
	for _, family := range w.families() {
		if !family.on {
			continue
		}
		if err := family.setUp(ctx); err != nil {
			return err
		}
	}
	return nil
}

// setUpCore sets up what every installation needs: the shared indexes, the route controllers, metrics and probes.
func (w *wiring) setUpCore(ctx context.Context) error {
	if err := w.index(ctx); err != nil {
		return err
	}
	routes := &route.Reconciler{Settings: w.Settings, Client: w.governor.Client, Replicas: w.governor.Replicas, Clock: w.governor.Clock}
	if err := routes.SetUp(ctx, w.manager, w.direct); err != nil {
		return err
	}

	if err := w.governor.Dozer.SetUp(w.manager); err != nil {
		return err
	}

	collector := &power.Collector{Cache: w.manager.GetCache(), Leading: w.manager.Elected()}
	// Every kind with a backend has a Service, which a user may have handed over.
	var withBackends []client.Object
	for _, kind := range w.enabled(func(kind kinds.Kind) bool { return kind.Backend != nil }) {
		collector.Lists = append(collector.Lists, kind.List)
		withBackends = append(withBackends, kind.Object)
	}
	borrowed := []client.ObjectList{&corev1.ServiceList{}}
	if w.Applications {
		borrowed = append(borrowed, &appsv1.DeploymentList{}, &batchv1.CronJobList{})
	}
	if err := children.SetUpGivingBack(w.manager, w.governor.Client, withBackends, borrowed); err != nil {
		return err
	}
	err := w.manager.Add(recorder.New(recorder.Options{
		Settings:  w.Savings,
		Period:    w.SavingsPeriod,
		Kinds:     withBackends,
		Informers: w.manager.GetCache(),
		Cache:     w.manager.GetCache(),
		API:       w.direct,
		Clock:     clock.RealClock{},
	}))
	if err != nil {
		return err
	}
	if err := metrics.Registry.Register(collector); err != nil {
		return err
	}
	if err := metrics.Registry.Register(route.PortsExhausted); err != nil {
		return err
	}
	if err := w.manager.AddHealthzCheck("alive", healthz.Ping); err != nil {
		return err
	}
	return w.manager.AddReadyzCheck("caches", kube.Synced(w.manager.GetCache()))
}

// index adds the cache indexes that several families use. They are independent, so all errors are reported together.
func (w *wiring) index(ctx context.Context) error {
	indexer := w.manager.GetFieldIndexer()
	owned := []client.Object{&corev1.Service{}}
	if w.Applications || w.Android {
		owned = append(owned, &batchv1.CronJob{}, &batchv1.Job{})
	}
	return errors.Join(
		pods.Index(ctx, indexer),
		control.IndexReplicas(ctx, indexer),
		control.IndexNodes(ctx, indexer),
		power.IndexPods(ctx, indexer),
		access.Index(ctx, indexer),
		children.Index(ctx, indexer, owned...),
		power.IndexServices(ctx, indexer),
	)
}

func (w *wiring) setUpApplications(ctx context.Context) error {
	applications := &application.Reconciler{Governor: w.governor}
	if err := applications.SetUp(ctx, w.manager); err != nil {
		return err
	}
	groups := &sleepgroup.Reconciler{Governor: w.governor, Watched: w.Watched}
	return groups.SetUp(w.manager)
}

func (w *wiring) setUpAndroid(ctx context.Context) error {
	devices := &android.DeviceReconciler{Governor: w.governor, Image: w.Image, Namespace: w.Namespace}
	if err := devices.SetUp(ctx, w.manager); err != nil {
		return err
	}
	tasks := &android.TaskReconciler{Driver: w.governor.Driver, Image: w.Image}
	return tasks.SetUp(ctx, w.manager)
}

func (w *wiring) setUpMachines(ctx context.Context) error {
	machines := &machine.Family{
		Governor: w.governor,
		Identity: w.identity,
		Image:    w.Image,
		Gateway:  v1alpha1.ChildRef{Namespace: w.Namespace, Name: w.Gateways[0]},
	}
	return machines.SetUp(ctx, w.manager)
}

func (w *wiring) setUpFlows(ctx context.Context) error {
	flows := &flow.Family{Governor: w.governor, Image: w.Image, OpenShift: w.OpenShift}
	return flows.SetUp(ctx, w.manager)
}

func (w *wiring) setUpEnvironments(ctx context.Context) error {
	environments := &environment.Reconciler{Governor: w.governor, Sharing: w.sharing}
	watched := w.enabled(func(kind kinds.Kind) bool { return kind.WatchedAsMember })
	return environments.SetUp(ctx, w.manager, watched)
}

func (w *wiring) setUpPreviews(ctx context.Context) error {
	previews := &preview.Family{Driver: w.governor.Driver, Direct: w.direct, Sharing: w.sharing}
	return previews.SetUp(ctx, w.manager)
}

// devenvSettings are the chart's values under devenvs.
type devenvSettings struct {
	Hosted       hosted.Settings `json:"hosted"`
	Omni         omni.Settings   `json:"omni"`
	TailscaleAPI string          `json:"tailscaleAPI"`
}

func (w *wiring) setUpDevenvs(context.Context) error {
	var settings devenvSettings
	if err := json.Unmarshal([]byte(w.DevenvSettings), &settings); err != nil {
		return fmt.Errorf("--devenv-settings: %w", err)
	}
	if err := settings.Hosted.Check(); err != nil {
		return fmt.Errorf("--devenv-settings: hosted: %w", err)
	}
	inCluster := &hosted.Provider{
		Settings:  settings.Hosted,
		Client:    w.governor.Client,
		Image:     w.Image,
		Machines:  w.Machines,
		OpenShift: w.OpenShift,
	}
	providers := map[v1alpha1.DevenvProvider]devenv.Provider{v1alpha1.ProviderHosted: inCluster}
	if settings.Omni.Enabled {
		providers[v1alpha1.ProviderOmni] = &omni.Provider{Settings: settings.Omni, Client: w.direct, Home: w.Namespace}
	}
	devenvs := &devenv.Reconciler{
		Governor:     w.governor,
		Providers:    providers,
		TailscaleAPI: settings.TailscaleAPI,
		Direct:       w.direct,
		Home:         w.Namespace,
	}
	if err := devenvs.SetUp(w.manager, v1alpha1.ProviderHosted, inCluster.Watch); err != nil {
		return err
	}
	// This controller runs even if the Omni provider is disabled, so that it can report that in the status of its
	// Devenvs.
	return devenvs.SetUp(w.manager, v1alpha1.ProviderOmni)
}
