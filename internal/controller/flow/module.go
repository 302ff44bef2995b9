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
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/driver"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/pods"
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

// modulePass is one reconcile of one FlowModule. It implements power.Steps.
type modulePass struct {
	*driver.Pass[*v1alpha1.FlowModule]
	family *Family
	module *v1alpha1.FlowModule
	// flows and modules are all those of the namespace. They belong to the cache, and must not be changed.
	flows   []v1alpha1.Flow
	modules []v1alpha1.FlowModule
	// deployments are the module's own and then, if it runs one, the store's.
	deployments []*appsv1.Deployment
	// requests are what those take while they run.
	requests corev1.ResourceList
	backend  power.BackendState
}

// moduleKind lets the power model decide for the standard module, which stands for all the flows of its namespace.
// Modules call each other and share a store, so the others sleep and wake with it.
func (f *Family) moduleKind() driver.Kind[*v1alpha1.FlowModule] {
	start := func(base *driver.Pass[*v1alpha1.FlowModule]) *modulePass {
		return &modulePass{Pass: base, family: f, module: base.Object, requests: corev1.ResourceList{}}
	}
	kind := power.Kind(f.Governor, func(base *driver.Pass[*v1alpha1.FlowModule]) power.Steps { return start(base) })
	govern := kind.Reconcile
	kind.Reconcile = func(ctx context.Context, base *driver.Pass[*v1alpha1.FlowModule]) error {
		base.Report.Add(start(base).endReplicasWithNamespace(ctx))
		if base.Object.Name == v1alpha1.StandardModule {
			return govern(ctx, base)
		}
		return start(base).follow(ctx)
	}
	kind.Check = func(module *v1alpha1.FlowModule) []*health.Problem {
		return []*health.Problem{power.Check(new(module.GetPowerSpec()))}
	}
	return kind
}

// readNamespace lists the flows and the modules.
func (p *modulePass) readNamespace(ctx context.Context) (err error) {
	p.flows, err = p.family.flowsInNamespaceOf(ctx, p.module)
	if err != nil {
		return err
	}
	var list v1alpha1.FlowModuleList
	err = p.Client.List(ctx, &list, kube.Unsynced, client.UnsafeDisableDeepCopy, client.InNamespace(p.module.Namespace))
	p.modules = list.Items
	slices.SortFunc(p.modules, func(a, b v1alpha1.FlowModule) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(p.flows, func(a, b v1alpha1.Flow) int { return cmp.Compare(a.Name, b.Name) })
	return health.Unobserved("FlowModules", err)
}

// editPending reports whether an earlier generation of a flow still runs. That may use a module or the store which the
// edit has dropped.
func (p *modulePass) editPending() bool { return slices.ContainsFunc(p.flows, runsEarlierGeneration) }

func runsEarlierGeneration(flow v1alpha1.Flow) bool {
	return flow.Status.RunningGeneration > 0 && flow.Status.RunningGeneration != flow.Generation
}

// isUnused reports whether module has no pods even while it is awake. Only the standard module can be unused: the others
// run so that the editor can offer their components.
func (p *modulePass) isUnused(module *v1alpha1.FlowModule) bool {
	usesIt := func(flow v1alpha1.Flow) bool { return slices.Contains(modulesOf(&flow), module.Name) }
	return module.Name == v1alpha1.StandardModule && !slices.ContainsFunc(p.flows, usesIt) && !p.editPending()
}

// Apply applies the module's ServiceAccount, Deployment and Service. For the standard module it also applies the store,
// if a durable flow needs one.
func (p *modulePass) Apply(ctx context.Context, verdict power.Verdict) error {
	module := p.module
	running := verdict.Depth == power.DepthRunning
	deployment := buildModule(module, cmp.Or(module.Spec.Image, p.family.Image))
	if err := p.fitToCluster(ctx, &deployment.Spec.Template.Spec); err != nil {
		return err
	}
	if p.isUnused(module) {
		*deployment.Spec.Replicas = 0
	}
	p.scale(deployment, running)
	p.Report.Add(applyModule(ctx, p.Children, module, deployment))
	service := buildService(names.Module(module.Name), replicaLabels(module.Name), "grpc", names.GRPCPort)
	p.Report.Add(p.Children.Apply(ctx, service, children.Policy{}))
	if module.Name == v1alpha1.StandardModule {
		p.Report.Add(p.reconcileStore(ctx, running))
	}

	if problem := p.Report.Worst(); problem != nil && problem.Reason == v1alpha1.ReasonOldPodsEnding {
		p.RequeueAfter(time.Second)
	} else if problem == nil && running && !p.isUnused(module) {
		p.Report.Add(p.diagnose(ctx, deployment))
	}
	p.backend = power.BackendGone
	for _, own := range p.deployments {
		if *own.Spec.Replicas > 0 || len(p.podsOf(ctx, own.Name)) > 0 {
			p.backend = power.BackendStarted
		}
	}
	p.forgetEndedReplicas(p.podsOf(ctx, deployment.Name))
	return nil
}

// scale notes what a Deployment takes while it runs, and gives it no replicas unless it is to run.
func (p *modulePass) scale(deployment *appsv1.Deployment, running bool) {
	p.deployments = append(p.deployments, deployment)
	pods.AddRequests(p.requests, pods.Requests(&deployment.Spec.Template.Spec, *deployment.Spec.Replicas))
	if !running {
		*deployment.Spec.Replicas = 0
	}
}

func (p *modulePass) podsOf(ctx context.Context, deployment string) []corev1.Pod {
	found, err := pods.Of(ctx, p.Client, p.module.Namespace, kube.Key("Deployment", deployment))
	p.Report.Add(err)
	return slices.DeleteFunc(found, func(pod corev1.Pod) bool { return pods.Finished(&pod) })
}

// Describe implements power.Steps.
func (p *modulePass) Describe(verdict power.Verdict, _ *health.Problem) power.Outcome {
	outcome := power.Outcome{Backend: p.backend, Requests: p.requests, State: v1alpha1.StateStarting, TimesWakes: true}
	switch ready := p.deployments[0].Status.ReadyReplicas; {
	case p.isUnused(p.module):
		outcome.State = v1alpha1.StateRunning
		outcome.Why = "no flow uses it, so it has no pods"
		outcome.ReadyReason = v1alpha1.ReasonUnused
		outcome.ReadyMessage = outcome.Why
	case verdict.Depth == power.DepthRunning && ready > 0:
		outcome.State = v1alpha1.StateRunning
		outcome.ReadyReason = v1alpha1.ReasonAvailable
		outcome.ReadyMessage = health.Count(ready, "replica") + " ready"
	}
	return outcome
}

// fitToCluster adds to a pod what the cluster and the namespace call for. The pod has an account of its own, so
// it would miss the pull secrets of the default account, which is where a namespace usually keeps them.
func (p *modulePass) fitToCluster(ctx context.Context, pod *corev1.PodSpec) error {
	pods.MatchArchitecture(pod, pod.Containers[0].Image)
	if p.family.OpenShift {
		pods.LeaveUserToOpenShift(pod)
	}
	if len(pod.ImagePullSecrets) > 0 {
		return nil
	}
	var account corev1.ServiceAccount
	err := p.Client.Live.Get(ctx, client.ObjectKey{Namespace: p.module.Namespace, Name: "default"}, &account)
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

// diagnose returns a problem unless the module has a replica that takes messages.
func (p *modulePass) diagnose(ctx context.Context, deployment *appsv1.Deployment) error {
	if *deployment.Spec.Replicas == 0 {
		return health.Stalled(v1alpha1.ReasonScaledToZero, "spec.replicas is 0; raise it")
	}
	if deployment.Status.ReadyReplicas > 0 && p.module.Status.Address != "" {
		return nil
	}
	if refusal := rollout.Of(deployment).Refusal; refusal != "" {
		return health.Stalled(v1alpha1.ReasonPodsRefused,
			"%s; change spec.resources, or ask an administrator about that quota or policy",
			refusal)
	}
	replicas, err := pods.Of(ctx, p.Client, p.module.Namespace, kube.Key("Deployment", deployment.Name))
	if err != nil {
		return err
	}
	diagnosis := pods.Diagnose(replicas, p.Now, startTimeout)
	p.RequeueAfter(health.Soonest(diagnosis.Recheck, pullSecretRecheck))
	return cmp.Or(diagnosis.Problem, health.Waiting(v1alpha1.ReasonRollingOut, "its first replica is starting"))
}
