package flow

import (
	"cmp"
	"context"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/names"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/driver"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/pods"
	"dormouse.dev/dormouse/internal/reconcile/restore"
	"dormouse.dev/dormouse/internal/reconcile/rollout"
)

const (
	// startTimeout is how long a replica may run without becoming ready before that is reported as a problem.
	startTimeout = 2 * time.Minute
	// pullSecretRecheck is how often a module that has no ready replica looks for a new pull secret on the default
	// ServiceAccount, which is not watched.
	pullSecretRecheck = 30 * time.Second
	accountAnnotation = "dormouse.dev/account-uid"
)

type moduleReconciler struct{ *Family }

// reconcile applies a module's ServiceAccount, Deployment and Service. For the standard module it also applies the
// store, if a durable flow needs one, and scales to zero while no flow uses the module. The store's PVC is never
// deleted.
func (r moduleReconciler) reconcile(ctx context.Context, p *driver.Pass[*v1alpha1.FlowModule]) error {
	module := p.Object
	flows, err := r.flowsInNamespaceOf(ctx, module)
	if err != nil {
		return err
	}
	standard := module.Name == v1alpha1.StandardModule
	var used, durable, editPending bool
	for i := range flows {
		flow := &flows[i]
		used = used || slices.Contains(modulesOf(flow), module.Name)
		durable = durable || flow.Spec.Durable
		// Until a flow's latest generation runs, the previous one may still use a module or the store that the edit
		// dropped.
		editPending = editPending || flow.Status.RunningGeneration > 0 && flow.Status.RunningGeneration != flow.Generation
	}
	idle := standard && !used && !editPending

	deployment := buildModule(module, cmp.Or(module.Spec.Image, r.Image), idle)
	if err := r.fitToCluster(ctx, module, &deployment.Spec.Template.Spec); err != nil {
		return err
	}
	p.Report.Add(applyModule(ctx, p.Children, module, deployment))
	service := buildService(names.Module(module.Name), replicaLabels(module.Name), "grpc", names.GRPCPort)
	p.Report.Add(p.Children.Apply(ctx, service, children.Policy{}))
	if standard && (durable || !editPending) {
		p.Report.Add(r.reconcileStore(ctx, p.Children, module, flows, durable))
	}

	if idle {
		p.SetReady(v1alpha1.ReasonUnused, "no flow uses it, so it has no pods")
		return nil
	}
	if problem := p.Report.Worst(); problem == nil {
		wait, err := r.diagnose(ctx, module, deployment)
		p.RequeueAfter(wait)
		p.Report.Add(err)
	} else if problem.Reason == v1alpha1.ReasonOldPodsEnding {
		p.RequeueAfter(time.Second)
	}
	p.SetReady(v1alpha1.ReasonAvailable, health.Count(deployment.Status.ReadyReplicas, "replica")+" ready")
	return nil
}

// fitToCluster adds to a pod of module's what the cluster and the namespace call for. The pod has an account of its own, so
// it would miss the pull secrets of the default account, which is where a namespace usually keeps them.
func (r moduleReconciler) fitToCluster(ctx context.Context, module *v1alpha1.FlowModule, pod *corev1.PodSpec) error {
	pods.MatchArchitecture(pod, pod.Containers[0].Image)
	if r.OpenShift {
		pods.LeaveUserToOpenShift(pod)
	}
	if len(pod.ImagePullSecrets) > 0 {
		return nil
	}
	var account corev1.ServiceAccount
	err := r.Client.Live.Get(ctx, client.ObjectKey{Namespace: module.Namespace, Name: "default"}, &account)
	pod.ImagePullSecrets = account.ImagePullSecrets
	return health.Unobserved("the ServiceAccount default", client.IgnoreNotFound(err))
}

// applyModule applies a module's Deployment, after the service account that its pods use.
func applyModule(ctx context.Context, owned *children.Set, module *v1alpha1.FlowModule, deployment *appsv1.Deployment) error {
	account, binding := buildAccount(module)
	if err := owned.Apply(ctx, account, children.Policy{}); err != nil {
		return err
	}
	if err := owned.Apply(ctx, binding, children.Policy{}); err != nil {
		return err
	}
	// A pod's token becomes invalid when its ServiceAccount is deleted, so roll the pods when the account is recreated.
	metav1.SetMetaDataAnnotation(&deployment.Spec.Template.ObjectMeta, accountAnnotation, string(account.UID))
	return owned.Apply(ctx, deployment, children.Policy{})
}

// reconcileStore applies the built-in store if a durable flow needs it, and otherwise deletes its Deployment and
// Service.
func (r moduleReconciler) reconcileStore(
	ctx context.Context,
	owned *children.Set,
	module *v1alpha1.FlowModule,
	flows []v1alpha1.Flow,
	durable bool,
) error {
	spec := cmp.Or(module.Spec.Store, &v1alpha1.FlowStore{})
	if durable && spec.URL == "" {
		if err := r.checkStoreCanStart(ctx, owned, module.Namespace, flows); err != nil {
			return err
		}
		if err := owned.Apply(ctx, buildStorePVC(spec), children.Policy{WriteOnce: true, Outlive: true}); err != nil {
			return err
		}
		store := buildStore(module, r.Image)
		if err := r.fitToCluster(ctx, module, &store.Spec.Template.Spec); err != nil {
			return err
		}
		if err := owned.Apply(ctx, store, children.Policy{}); err != nil {
			return err
		}
		return owned.Apply(ctx, buildService(names.Store, storeLabels(), "nats", names.StorePort), children.Policy{})
	}
	deployment, err := children.Find[appsv1.Deployment](ctx, owned, names.Store)
	if err != nil {
		return err
	}
	if deployment != nil {
		if err := owned.Delete(ctx, deployment, metav1.DeletePropagationBackground); err != nil {
			return err
		}
	}
	return owned.Prune(ctx, &corev1.ServiceList{})
}

// checkStoreCanStart returns a problem while the store must not be created: either its PVC has yet to be restored from
// a backup, or the pod of an earlier store is still using that PVC.
func (r moduleReconciler) checkStoreCanStart(ctx context.Context, owned *children.Set, namespace string, flows []v1alpha1.Flow) error {
	pvc, err := children.Find[corev1.PersistentVolumeClaim](ctx, owned, names.Store)
	if err != nil {
		return err
	}
	for i := range flows {
		awaited := restore.Awaited(&flows[i], "PersistentVolumeClaim", names.Store)
		if awaited != nil && pvc == nil && flows[i].Spec.Durable {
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
	if refusal := rollout.Of(deployment).Refusal; refusal != "" {
		return 0, health.Stalled(v1alpha1.ReasonPodsRefused,
			"%s; change spec.resources, or ask an administrator about that quota or policy",
			refusal)
	}
	replicas, err := pods.Of(ctx, r.Client, module.Namespace, kube.Key("Deployment", deployment.Name))
	if err != nil {
		return 0, err
	}
	diagnosis := pods.Diagnose(replicas, r.Clock.Now(), startTimeout)
	wait := health.Soonest(diagnosis.Recheck, pullSecretRecheck)
	return wait, cmp.Or(diagnosis.Problem, health.Waiting(v1alpha1.ReasonRollingOut, "its first replica is starting"))
}
