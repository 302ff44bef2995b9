package devenv

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

const (
	finalizer = "dormouse.dev/cluster"
	// A cluster that is awake is looked into this often, since nothing in it is watched.
	settledPoll, changingPoll = 20 * time.Second, time.Second
)

// Reconciler reconciles Devenvs.
type Reconciler struct {
	*power.Governor
	// Providers has those that the administrator has set up.
	Providers map[v1alpha1.DevenvProvider]Provider
	// TailscaleAPI is the URL of Tailscale's.
	TailscaleAPI string
}

// SetUp starts the controller of one provider's Devenvs. Each has its own workers, so that a slow provider delays no other's wakes.
func (r *Reconciler) SetUp(manager ctrl.Manager, provider v1alpha1.DevenvProvider, watches ...func(*builder.Builder) *builder.Builder) error {
	controller := r.Controller(manager, &v1alpha1.Devenv{}, &v1alpha1.DevenvList{}).Named("devenv-"+string(provider)).Watches(&corev1.Secret{}, children.EnqueueOwner("Devenv"))
	for _, watch := range watches {
		controller = watch(controller)
	}
	return controller.Complete(health.Reconciler(r.Client, share{r, provider}))
}

// share reconciles the Devenvs of one provider.
type share struct {
	all      *Reconciler
	provider v1alpha1.DevenvProvider
}

func (s share) Reconcile(ctx context.Context, env *v1alpha1.Devenv) (ctrl.Result, error) {
	if env.Spec.Provider != s.provider {
		return ctrl.Result{}, nil
	}
	return s.all.Reconcile(ctx, env)
}

// Check returns what is wrong with env that its schema cannot say, and that needs no cluster to see.
func Check(env *v1alpha1.Devenv) []*health.Problem {
	problems := health.Found(power.Check(&env.Spec.PowerSpec), power.CheckSources("spec.allowFrom", env.Spec.AllowFrom))
	for i, entry := range env.Spec.Bootstrap {
		if _, problem := parse(fmt.Sprintf("spec.bootstrap[%d]", i), []byte(entry.Manifest), false); problem != nil {
			problems = append(problems, problem)
		}
	}
	return problems
}

// Reconcile chooses a cluster's nodes, has its provider make them, and then looks after what is inside.
func (r *Reconciler) Reconcile(ctx context.Context, env *v1alpha1.Devenv) (ctrl.Result, error) {
	stored, p := env.DeepCopy(), &Pass{Devenv: env, Now: r.Clock.Now(), Children: r.Client.Of(env)}
	if !p.Report.Add(r.reconcile(ctx, p, stored)) && p.Report.Worst() != nil {
		power.DescribeUnknown(env, p.Report.Worst())
		p.RecheckIn(settledPoll / 4)
	}
	if !p.Report.Outdated() {
		p.Report.Add(r.Publish(ctx, stored, env))
	}
	return p.Report.Result(p.recheck)
}

func (r *Reconciler) reconcile(ctx context.Context, p *Pass, stored *v1alpha1.Devenv) error {
	provider := r.Providers[p.Spec.Provider]
	switch {
	case p.DeletionTimestamp != nil && !slices.Contains(p.Finalizers, finalizer):
		return nil
	case p.DeletionTimestamp != nil && slices.Contains(p.Finalizers, metav1.FinalizerOrphanDependents):
		return r.Client.SetFinalizer(ctx, finalizer, false, stored, p.Devenv)
	case provider == nil:
		return health.Stalled(v1alpha1.ReasonProviderUnavailable, "the provider %s has not been set up; an administrator can do that with the chart's devenvs.%[1]s", p.Spec.Provider)
	case p.DeletionTimestamp != nil:
		return r.finalize(ctx, p, provider, stored)
	}
	if err := r.Client.SetFinalizer(ctx, finalizer, true, stored, p.Devenv); err != nil {
		return err
	}
	p.Status.Provider, p.Status.CloudProvider = p.Spec.Provider, p.Spec.CloudProvider
	for _, problem := range Check(p.Devenv) {
		p.Report.Add(problem)
	}
	r.readCredentials(ctx, p)
	p.Report.Add(r.checkTailnetName(ctx, p))
	seen, err := provider.Observe(ctx, p)
	if err != nil {
		return err
	}
	if err := seen.Memento.Keep(ctx, r.Client, stored, p.Devenv); err != nil {
		return err
	}
	if err := r.planPools(ctx, p, seen, stored); err != nil {
		return err
	}
	verdict := power.Verdict{Decision: power.Decide(power.Inputs{Now: p.Now}), Run: true}
	if seen.Subject != nil {
		seen.Subject.NeededBy = p.busyWith()
		if verdict, err = r.Govern(ctx, *seen.Subject); err != nil {
			return err
		}
		p.RecheckIn(verdict.Recheck)
	} else if p.Status.SleepRequest = nil; len(power.Unexpired(p.Status.Suspended, p.Now)) > 0 {
		p.Report.Add(health.Stalled(v1alpha1.ReasonProviderUnavailable, "the provider %s cannot stop a cluster; run: dormouse resume --all -n %s devenv/%s", p.Spec.Provider, p.Namespace, p.Name))
	}
	standing := provider.Ensure(ctx, p, verdict)
	p.Report.Add(applyKubeconfig(ctx, p, standing.Kubeconfig))
	if verdict.Run && standing.Access != nil {
		r.tend(ctx, p, provider, standing.Access, seen)
	}
	p.describe(verdict, standing, seen.Subject == nil || seen.Subject.Failure != "")
	return nil
}

// planPools stores any change at once, so that nothing is made or drained that a crash could then forget.
func (r *Reconciler) planPools(ctx context.Context, p *Pass, seen Observation, stored *v1alpha1.Devenv) error {
	status := &p.Status
	status.CtrlSelector, status.WorkerSelector, status.GPUSelector = p.Spec.CtrlSelector, seen.Pools[v1alpha1.PoolWorker].Selector, seen.Pools[v1alpha1.PoolGPU].Selector
	before := status.DeepCopy()
	for _, pool := range Pools {
		shape, chosen := seen.Pools[pool]
		if !chosen {
			continue
		}
		if pool == v1alpha1.PoolControl {
			status.CtrlSelector, before.CtrlSelector = shape.Selector, shape.Selector
		}
		plan(status, pool, int(PoolOf(p.Spec.DevenvPools, v1alpha1.DevenvPools{}, pool).Replicas), shape.Revision, metav1.NewTime(p.Now).Rfc3339Copy(), func() string {
			return fmt.Sprintf("%s-%s-%08x", p.ClusterName(), pool, rand.Uint32())
		})
	}
	if equality.Semantic.DeepEqual(before, status) {
		return nil
	}
	if err := r.Client.Status().Update(ctx, p.Devenv, children.FieldOwner); err != nil {
		return err
	}
	p.DeepCopyInto(stored)
	return nil
}

func (r *Reconciler) finalize(ctx context.Context, p *Pass, provider Provider, stored *v1alpha1.Devenv) error {
	err := provider.Remove(ctx, p)
	if err == nil {
		// Its operator would otherwise join the tailnet again.
		err = r.removeDevices(ctx, p)
	}
	if err == nil {
		return r.Client.SetFinalizer(ctx, finalizer, false, stored, p.Devenv)
	}
	p.Status.State, p.Status.Why = v1alpha1.StateStopping, health.Clip(err.Error())
	return err
}

// describe calls a start failed only if it mayFail, since most faults leave the API server to come up.
func (p *Pass) describe(verdict power.Verdict, standing Standing, mayFail bool) {
	status, outcome := &p.Status, standing.Outcome
	count := func(nodes []v1alpha1.DevenvNode) int32 {
		return int32(len(slices.DeleteFunc(slices.Clone(nodes), func(node v1alpha1.DevenvNode) bool { return !node.Ready })))
	}
	status.CtrlReplicas, status.WorkerReplicas, status.GPUReplicas = count(status.ControlPlane), count(status.Workers), count(status.GPUs)
	reason, message := verdict.Reason, verdict.Message
	if outcome.State = v1alpha1.StateStarting; verdict.Mode == power.Awake && standing.Access == nil {
		p.Report.Add(health.Waiting(v1alpha1.ReasonBooting, "its control plane is starting"))
	} else if verdict.Mode == power.Awake {
		outcome.State, reason, message = v1alpha1.StateRunning, v1alpha1.ReasonAvailable, fmt.Sprintf("Kubernetes %s, with %s", status.K8sVersion, health.Count(status.WorkerReplicas+status.GPUReplicas, "worker"))
	}
	p.Report.Add(verdict.Problem)
	problem := p.Report.Worst()
	if outcome = outcome.Beset(problem); outcome.State == v1alpha1.StateFailed && !mayFail {
		outcome.State = v1alpha1.StateStarting
		p.RecheckIn(settledPoll / 4)
	}
	power.Describe(p.Devenv, verdict, outcome, p.Now)
	power.Conditions(p.Devenv).SetReady(problem, reason, message)
	if verdict.Run {
		// The longer that it has been waiting, the less often it looks.
		if p.RecheckIn(settledPoll); problem != nil && !problem.Stalled && standing.Access != nil {
			p.RecheckIn(max(changingPoll, p.Now.Sub(meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady).LastTransitionTime.Time)/50))
		}
	}
}
