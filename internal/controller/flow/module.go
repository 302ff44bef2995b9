package flow

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/names"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/pods"
	"dormouse.dev/dormouse/internal/reconcile/restore"
)

const (
	// startPatience is how long a replica may run before it is ready.
	startPatience     = 2 * time.Minute
	accountAnnotation = "dormouse.dev/account-uid"
)

type moduleReconciler struct{ *Family }

// Reconcile gives a module its account, Deployment and Service, and the standard one the store if a flow needs it.
// The standard module has no pods while no flow uses it. The store's claim is never deleted.
func (r moduleReconciler) Reconcile(ctx context.Context, module *v1alpha1.FlowModule) (ctrl.Result, error) {
	if module.DeletionTimestamp != nil {
		return ctrl.Result{}, nil
	}
	flows, err := r.flowsNear(ctx, module)
	if err != nil {
		return ctrl.Result{}, err
	}
	before, owned, standard := module.DeepCopy(), r.Client.Of(module), module.Name == v1alpha1.StandardModule
	// A flow whose latest edit does not run may still be using what that edit has dropped.
	needed := func(needs func(*v1alpha1.Flow) bool) (now, perhaps bool) {
		for i := range flows {
			now, perhaps = now || needs(&flows[i]), perhaps || flows[i].Status.RunningGeneration > 0 && flows[i].Status.RunningGeneration != flows[i].Generation
		}
		return now, perhaps
	}
	used, perhapsUsed := needed(func(flow *v1alpha1.Flow) bool { return slices.Contains(modulesOf(flow), module.Name) })
	idle := standard && !used && !perhapsUsed

	var report health.Report
	deployment := buildModule(module, cmp.Or(module.Spec.Image, r.Image), idle)
	account, binding := buildAccount(module)
	if report.Add(owned.Apply(ctx, account, children.Policy{})) && report.Add(owned.Apply(ctx, binding, children.Policy{})) {
		// A pod's token dies with its account, so a new account needs new pods.
		metav1.SetMetaDataAnnotation(&deployment.Spec.Template.ObjectMeta, accountAnnotation, string(account.UID))
		report.Add(owned.Apply(ctx, deployment, children.Policy{}))
	}
	report.Add(owned.Apply(ctx, buildService(names.Module(module.Name), replicaLabels(module.Name), "grpc", names.GRPCPort), children.Policy{}))
	if durable, perhaps := needed(func(flow *v1alpha1.Flow) bool { return flow.Spec.Durable }); standard && (durable || !perhaps) {
		report.Add(r.followStore(ctx, owned, module, flows, durable))
	}

	reason, message := v1alpha1.ReasonAvailable, health.Count(deployment.Status.ReadyReplicas, "replica")+" ready"
	var recheck time.Duration
	switch {
	case idle:
		reason, message = v1alpha1.ReasonUnused, "no flow uses it, so it has no pods"
	case report.Worst() == nil:
		recheck, err = r.diagnose(ctx, module, deployment)
		report.Add(err)
	case report.Worst().Reason == v1alpha1.ReasonOldPodsEnding:
		recheck = time.Second
	}
	power.Conditions(module).SetReady(report.Worst(), reason, message)
	return r.finish(ctx, &report, before, module, recheck)
}

func (r moduleReconciler) followStore(ctx context.Context, owned *children.Set, module *v1alpha1.FlowModule, flows []v1alpha1.Flow, durable bool) error {
	spec := cmp.Or(module.Spec.Store, &v1alpha1.FlowStore{})
	if durable && spec.URL == "" {
		if err := r.beforeStore(ctx, owned, module.Namespace, flows); err != nil {
			return err
		}
		return errors.Join(
			owned.Apply(ctx, buildStoreClaim(spec), children.Policy{WriteOnce: true, Outlive: true}),
			owned.Apply(ctx, buildStore(module, r.Image), children.Policy{}),
			owned.Apply(ctx, buildService(names.Store, storeLabels(), "nats", names.StorePort), children.Policy{}),
		)
	}
	deployment, err := children.Find[appsv1.Deployment](ctx, owned, names.Store)
	if deployment != nil {
		err = owned.Delete(ctx, deployment, metav1.DeletePropagationBackground)
	}
	return errors.Join(err, owned.Prune(ctx, &corev1.ServiceList{}))
}

// beforeStore returns a problem while the store must not be made: its claim is still to come from a backup,
// or the pod of an earlier store has yet to leave that claim.
func (r moduleReconciler) beforeStore(ctx context.Context, owned *children.Set, namespace string, flows []v1alpha1.Flow) error {
	claim, err := children.Find[corev1.PersistentVolumeClaim](ctx, owned, names.Store)
	if err != nil {
		return err
	}
	for i := range flows {
		if awaited := restore.Awaited(&flows[i], "PersistentVolumeClaim", names.Store); awaited != nil && claim == nil && flows[i].Spec.Durable {
			return health.Stalled(awaited.Reason, "the Flow %s waits: %s", flows[i].Name, awaited.Message)
		}
	}
	if deployment, err := children.Find[appsv1.Deployment](ctx, owned, names.Store); deployment != nil || err != nil {
		return err
	}
	old, err := pods.Of(ctx, r.Client, namespace, kube.Key("Deployment", names.Store))
	if len(old) > 0 {
		return health.Waiting(v1alpha1.ReasonOldPodsEnding, "waiting for the store's old pod %s to end", old[0].Name)
	}
	return err
}

func (r moduleReconciler) diagnose(ctx context.Context, module *v1alpha1.FlowModule, deployment *appsv1.Deployment) (time.Duration, error) {
	if *deployment.Spec.Replicas == 0 {
		return 0, health.Stalled(v1alpha1.ReasonScaledToZero, "spec.replicas is 0; raise it")
	}
	if deployment.Status.ReadyReplicas > 0 && module.Status.Address != "" {
		return 0, nil
	}
	for _, condition := range deployment.Status.Conditions {
		if condition.Type == appsv1.DeploymentReplicaFailure {
			return 0, health.Stalled(v1alpha1.ReasonPodsRefused, "%s; change spec.resources, or ask an administrator about that quota or policy", condition.Message)
		}
	}
	replicas, err := pods.Of(ctx, r.Client, module.Namespace, kube.Key("Deployment", deployment.Name))
	if err != nil {
		return 0, err
	}
	diagnosis := pods.Diagnose(replicas, r.Clock.Now(), startPatience)
	return diagnosis.Recheck, cmp.Or(diagnosis.Problem, health.Waiting(v1alpha1.ReasonRollingOut, "its first replica is starting"))
}
