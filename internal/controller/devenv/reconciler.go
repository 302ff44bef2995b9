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
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/power/lifetime"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/driver"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

const (
	finalizer = "dormouse.dev/cluster"
	// Nothing inside a cluster is watched, so one that is awake is polled: slowly when it is settled, and quickly while it changes.
	settledPoll  = 20 * time.Second
	changingPoll = time.Second
)

// Reconciler reconciles Devenvs.
type Reconciler struct {
	*power.Governor
	// Providers contains the providers that the administrator has configured.
	Providers map[v1alpha1.DevenvProvider]Provider
	// TailscaleAPI is the base URL of Tailscale's API.
	TailscaleAPI string
	// Direct is an uncached client, for the Secrets that are kept in Home, which is Dormouse's namespace.
	Direct client.Client
	Home   string
}

// SetUp adds a controller for one provider's Devenvs to manager. Each provider has its own controller and workers, so
// that a slow provider does not delay the waking of another's clusters.
func (r *Reconciler) SetUp(
	manager ctrl.Manager,
	provider v1alpha1.DevenvProvider,
	watches ...func(*builder.Builder) *builder.Builder,
) error {
	controller := r.Controller(manager, &v1alpha1.Devenv{}).
		Named("devenv-"+string(provider)).
		Watches(&corev1.Secret{}, children.EnqueueOwner("Devenv"))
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
	return lifetime.Limit(kind)
}

func (r *Reconciler) providerOf(p *Pass) (Provider, error) {
	provider := r.Providers[p.Spec.Provider]
	if provider == nil {
		return nil, health.Stalled(v1alpha1.ReasonProviderUnavailable,
			"the provider %s has not been set up; an administrator can do that with the chart's devenvs.%[1]s", p.Spec.Provider)
	}
	return provider, nil
}

// Check returns the problems of env that the CRD's schema cannot express and that can be found without a cluster.
func Check(env *v1alpha1.Devenv) []*health.Problem {
	problems := health.Found(power.Check(&env.Spec.PowerSpec), power.CheckSources("spec.allowFrom", env.Spec.AllowFrom))
	for i, entry := range env.Spec.Bootstrap {
		if _, problem := parse(fmt.Sprintf("spec.bootstrap[%d]", i), []byte(entry.Manifest), false); problem != nil {
			problems = append(problems, problem)
		}
	}
	return problems
}

// planPools plans the nodes of each pool, and writes any change to status at once. Otherwise a crash could lose track
// of a node that had already been created or drained.
func (r *Reconciler) planPools(ctx context.Context, p *Pass, observed Observation) error {
	status := &p.Status
	status.CtrlSelector = p.Spec.CtrlSelector
	status.WorkerSelector = observed.Pools[v1alpha1.PoolWorker].Selector
	status.GPUSelector = observed.Pools[v1alpha1.PoolGPU].Selector
	before := status.DeepCopy()
	for _, pool := range Pools {
		template, planned := observed.Pools[pool]
		if !planned {
			continue
		}
		if pool == v1alpha1.PoolControl {
			status.CtrlSelector = template.Selector
			before.CtrlSelector = template.Selector
		}
		replicas := PoolOf(p.Spec.DevenvPools, v1alpha1.DevenvPools{}, pool).Replicas
		newName := func() string { return fmt.Sprintf("%s-%s-%08x", p.ClusterName(), pool, rand.Uint32()) }
		plan(status, pool, int(replicas), template.Revision, metav1.NewTime(p.Now).Rfc3339Copy(), newName)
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
		return r.letGo(ctx, p)
	}
	provider, err := r.providerOf(p)
	if err != nil {
		return err
	}
	err = provider.Remove(ctx, p)
	if err == nil {
		// Remove the devices only after the cluster is gone, or its Tailscale operator would join the tailnet again.
		err = r.removeDevices(ctx, p)
	}
	if err == nil {
		return r.letGo(ctx, p)
	}
	p.Status.State = v1alpha1.StateStopping
	p.Status.Why = health.Clip(err.Error())
	return err
}

// letGo deletes what the garbage collector would not, and removes the finalizer.
func (r *Reconciler) letGo(ctx context.Context, p *Pass) error {
	if err := r.dropSpareLogin(ctx, p); err != nil {
		return err
	}
	return r.Client.SetFinalizer(ctx, finalizer, false, p.Stored, p.Devenv)
}
