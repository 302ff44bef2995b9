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
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// The controller may not watch every kind. Members of the others are polled, within these bounds, while their Environment is awake.
const minPoll, maxPoll, settledPoll = time.Second, 30 * time.Second, 5 * time.Minute

// Reconciler reconciles Environments and their templates.
type Reconciler struct {
	*power.Governor
	Sharing Sharing

	manager ctrl.Manager
	// watched has an empty object of each kind of member that the cache holds.
	watched map[schema.GroupVersionKind]client.Object
}

// pass is one reconcile of one Environment. It edits env's status in place.
type pass struct {
	*Reconciler
	env, stored *v1alpha1.Environment
	now         time.Time
	// account and children act as the Environment's service account.
	account  client.Client
	children *children.Set
	members  []*member
	report   health.Report
	recheck  time.Duration
}

// Reconcile plans the members, applies each once its needs are ready, prunes what has left the
// template, and writes status once. It needs no finalizer: all that it makes refers to the Environment.
func (r *Reconciler) Reconcile(ctx context.Context, env *v1alpha1.Environment) (ctrl.Result, error) {
	if env.DeletionTimestamp != nil {
		return ctrl.Result{}, nil
	}
	account, err := actAs(r.manager, env)
	if err != nil {
		return ctrl.Result{}, err
	}
	p := &pass{Reconciler: r, env: env, stored: env.DeepCopy(), now: r.Clock.Now(), account: account}
	p.children = p.childrenAs(account)
	template := &v1alpha1.EnvironmentTemplate{}
	if err := r.Client.Get(ctx, client.ObjectKey{Namespace: env.Namespace, Name: string(env.Spec.Template)}, template); client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	} else if err != nil {
		template = nil
	}
	if deleted, err := p.followLifetime(ctx, template); deleted || err != nil {
		p.report.Add(err)
		return p.report.Result(0)
	}

	status := &env.Status
	status.Woken, status.Suspended = power.Unexpired(status.Woken, p.now), power.Unexpired(status.Suspended, p.now)
	in := power.EnvironmentInputs(env, p.now)
	own := power.Decide(in)
	p.recheckIn(power.UntilChange(in))

	// A Job that was made now would find all that it needs stopped.
	members, err := p.plan(ctx, template, own.Mode == power.Stopped)
	if p.report.Add(err) && own.Mode != power.Stopped {
		p.followMembers(ctx, members)
		p.prune(ctx)
		p.report.Add(p.remember(ctx))
	} else {
		p.followMembers(ctx, nil)
	}
	p.passOnSleep(ctx)
	p.describe(own)
	p.poll()
	if !p.report.Outdated() && p.report.Add(r.Publish(ctx, p.stored, env)) {
		p.announceEnd()
	}
	return p.report.Result(p.recheck)
}

func (p *pass) recheckIn(wait time.Duration) { p.recheck = health.Soonest(p.recheck, wait) }

func (p *pass) plan(ctx context.Context, template *v1alpha1.EnvironmentTemplate, stopped bool) ([]planned, error) {
	if template == nil {
		return nil, health.Stalled(v1alpha1.ReasonTemplateNotFound, "this namespace has no template %s; create it, and until then the members stay as they are", p.env.Spec.Template)
	}
	if problem := power.Check(&p.env.Spec.PowerSpec); problem != nil {
		return nil, problem
	}
	members, problem := plan(template, p.env, p.Sharing)
	if problem != nil {
		return nil, problem
	}
	return members, p.accept(ctx, members, stopped)
}

// poll asks for another turn if a member could change with no event. It slows down as a wait goes on.
func (p *pass) poll() {
	unwatched := where(p.members, func(m *member) bool { return p.watched[kindIn(m.MemberRef)] == nil && m.live != nil })
	if slices.ContainsFunc(unwatched, func(m *member) bool { return !m.Ready }) {
		since := meta.FindStatusCondition(p.env.Status.Conditions, v1alpha1.ConditionReady).LastTransitionTime
		p.recheckIn(min(max(p.now.Sub(since.Time)/10, minPoll), maxPoll))
	} else if len(unwatched) > 0 && meta.IsStatusConditionTrue(p.env.Status.Conditions, v1alpha1.ConditionAwake) {
		p.recheckIn(settledPoll)
	}
}
