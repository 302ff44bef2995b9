package devenv

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/driver"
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
func (r *Reconciler) SetUp(
	manager ctrl.Manager,
	provider v1alpha1.DevenvProvider,
	watches ...func(*builder.Builder) *builder.Builder,
) error {
	controller := r.Controller(manager, &v1alpha1.Devenv{}).Named("devenv-"+string(provider)).Watches(
		&corev1.Secret{},
		children.EnqueueOwner("Devenv"),
	)
	for _, watch := range watches {
		controller = watch(controller)
	}
	return controller.Complete(driver.New(r.Driver, r.kind(provider)))
}

func (r *Reconciler) kind(provider v1alpha1.DevenvProvider) driver.Kind[*v1alpha1.Devenv] {
	start := func(base *basePass) *Pass { return &Pass{Devenv: base.Object, basePass: base} }
	kind := power.Kind(r.Governor, func(base *basePass) power.Steps { return &steps{reconciler: r, Pass: start(base)} })
	kind.Selects = func(env *v1alpha1.Devenv) bool { return env.Spec.Provider == provider }
	kind.Check = Check
	kind.Finalize = func(ctx context.Context, base *basePass) error { return r.finalize(ctx, start(base)) }
	kind.Failed = func(base *basePass, problem *health.Problem) {
		power.DescribeFailure(base, problem)
		base.RequeueAfter(settledPoll / 4)
	}
	return kind
}

func (r *Reconciler) providerOf(p *Pass) (Provider, error) {
	provider := r.Providers[p.Spec.Provider]
	if provider == nil {
		return nil, health.Stalled(v1alpha1.ReasonProviderUnavailable,
			"the provider %s has not been set up; an administrator can do that with the chart's devenvs.%[1]s", p.Spec.Provider)
	}
	return provider, nil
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

// planPools stores any change at once, so that nothing is made or drained that a crash could then forget.
func (r *Reconciler) planPools(ctx context.Context, p *Pass, seen Observation) error {
	status := &p.Status
	status.CtrlSelector = p.Spec.CtrlSelector
	status.WorkerSelector = seen.Pools[v1alpha1.PoolWorker].Selector
	status.GPUSelector = seen.Pools[v1alpha1.PoolGPU].Selector
	before := status.DeepCopy()
	for _, pool := range Pools {
		shape, chosen := seen.Pools[pool]
		if !chosen {
			continue
		}
		if pool == v1alpha1.PoolControl {
			status.CtrlSelector = shape.Selector
			before.CtrlSelector = shape.Selector
		}
		plan(
			status,
			pool,
			int(PoolOf(p.Spec.DevenvPools, v1alpha1.DevenvPools{}, pool).Replicas),
			shape.Revision,
			metav1.NewTime(p.Now).Rfc3339Copy(),
			func() string {
				return fmt.Sprintf("%s-%s-%08x", p.ClusterName(), pool, rand.Uint32())
			},
		)
	}
	if equality.Semantic.DeepEqual(before, status) {
		return nil
	}
	if err := r.Client.Status().Update(ctx, p.Devenv, children.FieldOwner); err != nil {
		return err
	}
	p.DeepCopyInto(p.Stored)
	return nil
}

// finalize keeps the Devenv until its provider has removed the cluster, unless its children are to be orphaned.
func (r *Reconciler) finalize(ctx context.Context, p *Pass) error {
	if !slices.Contains(p.Finalizers, finalizer) {
		return nil
	}
	if slices.Contains(p.Finalizers, metav1.FinalizerOrphanDependents) {
		return r.Client.SetFinalizer(ctx, finalizer, false, p.Stored, p.Devenv)
	}
	provider, err := r.providerOf(p)
	if err != nil {
		return err
	}
	err = provider.Remove(ctx, p)
	if err == nil {
		// Its operator would otherwise join the tailnet again.
		err = r.removeDevices(ctx, p)
	}
	if err == nil {
		return r.Client.SetFinalizer(ctx, finalizer, false, p.Stored, p.Devenv)
	}
	p.Status.State = v1alpha1.StateStopping
	p.Status.Why = health.Clip(err.Error())
	return err
}
