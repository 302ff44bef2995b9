package environment

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/power/lifetime"
	"dormouse.dev/dormouse/internal/reconcile/driver"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/share"
)

// The controller is not allowed to watch every kind, so it polls members of the other kinds: at an interval between
// minPoll and maxPoll while one is not ready, and at settledPoll while their Environment is awake.
const (
	minPoll     = time.Second
	maxPoll     = 30 * time.Second
	settledPoll = 5 * time.Minute
)

// Reconciler reconciles Environments and their templates.
type Reconciler struct {
	*power.Governor
	Sharing share.Settings

	manager ctrl.Manager
	// watched has an empty object of each member kind that is in the cache.
	watched map[schema.GroupVersionKind]client.Object
}

type basePass = driver.Pass[*v1alpha1.Environment]

// pass is one reconcile of one Environment. Its Children act as the Environment's service account.
type pass struct {
	*Reconciler
	*basePass
	env *v1alpha1.Environment
	// account is a client that acts as that service account too.
	account client.Client
	members []*member
}

// kind does not use power.Kind, because an Environment has no backend of its own: its state is derived from its
// members'. It needs no finalizer, because everything that it creates has an owner reference to it.
func (r *Reconciler) kind() driver.Kind[*v1alpha1.Environment] {
	return driver.Kind[*v1alpha1.Environment]{
		Reconcile: r.reconcile,
		StatusChanged: func(base *basePass) {
			power.RecordEvents(base)
			lifetime.RecordWarning(base)
		},
	}
}

// reconcile plans the members, applies each once its needs are ready, and prunes what has left the template.
func (r *Reconciler) reconcile(ctx context.Context, base *basePass) error {
	env := base.Object
	account, err := impersonate(r.manager, env)
	if err != nil {
		return err
	}
	p := &pass{Reconciler: r, basePass: base, env: env, account: account}
	p.Children = p.childrenAs(account)
	template, err := p.findTemplate(ctx)
	if err != nil {
		return err
	}
	deleted, err := lifetime.Enforce(ctx, base, lifeOf(env, template, p.Now))
	if deleted || err != nil {
		p.SkipStatus()
		return err
	}

	status := &env.Status
	status.Woken = power.Unexpired(status.Woken, p.Now)
	status.Suspended = power.Unexpired(status.Suspended, p.Now)
	in := inputsOf(env, p.Now)
	own := power.Decide(in)
	p.RequeueAfter(power.UntilChange(in))

	stopped := own.Mode == power.Stopped
	members, err := p.plan(ctx, template, stopped)
	p.Report.Add(err)
	// Create nothing while the Environment is stopped, because a Job would run while the members that it needs are
	// stopped.
	if err == nil && !stopped {
		p.reconcileMembers(ctx, members)
		p.prune(ctx)
		p.Report.Add(p.saveRestoreState(ctx))
	} else {
		p.reconcileMembers(ctx, nil)
	}
	p.forwardSleepRequest(ctx)
	p.describe(own)
	p.poll()
	return nil
}

// findTemplate returns nil if the template does not exist.
func (p *pass) findTemplate(ctx context.Context) (*v1alpha1.EnvironmentTemplate, error) {
	key := client.ObjectKey{Namespace: p.env.Namespace, Name: string(p.env.Spec.Template)}
	template := &v1alpha1.EnvironmentTemplate{}
	if err := p.Client.Get(ctx, key, template); err != nil {
		return nil, health.Unobserved("EnvironmentTemplate "+key.Name, client.IgnoreNotFound(err))
	}
	return template, nil
}

func (p *pass) plan(ctx context.Context, template *v1alpha1.EnvironmentTemplate, stopped bool) ([]planned, error) {
	if template == nil {
		return nil, health.Stalled(v1alpha1.ReasonTemplateNotFound,
			"this namespace has no template %s; create it, and until then the members stay as they are",
			p.env.Spec.Template)
	}
	if problem := power.Check(&p.env.Spec.PowerSpec); problem != nil {
		return nil, problem
	}
	members, problem := plan(template, p.env, p.Sharing)
	if problem != nil {
		return nil, problem
	}
	return members, p.acceptPlan(ctx, members, stopped)
}

// poll requeues the Environment if a member of an unwatched kind could change. The interval grows with the time spent
// waiting.
func (p *pass) poll() {
	unwatched := where(p.members, func(m *member) bool { return p.watched[kindIn(m.MemberRef)] == nil && m.live != nil })
	if slices.ContainsFunc(unwatched, func(m *member) bool { return !m.Ready }) {
		since := meta.FindStatusCondition(p.env.Status.Conditions, v1alpha1.ConditionReady).LastTransitionTime
		p.RequeueAfter(min(max(p.Now.Sub(since.Time)/10, minPoll), maxPoll))
	} else if len(unwatched) > 0 && meta.IsStatusConditionTrue(p.env.Status.Conditions, v1alpha1.ConditionAwake) {
		p.RequeueAfter(settledPoll)
	}
}
