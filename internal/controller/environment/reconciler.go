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
	"dormouse.dev/dormouse/internal/reconcile/driver"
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

// kind does not use power.Kind, because an Environment has no backend of its own. Its state is the sum of its members'.
// It needs no finalizer, because all that it creates has an owner reference to it.
func (r *Reconciler) kind() driver.Kind[*v1alpha1.Environment] {
	return driver.Kind[*v1alpha1.Environment]{
		Reconcile: r.reconcile,
		StatusChanged: func(base *basePass) {
			power.RecordEvents(base)
			recordExpiring(base)
		},
	}
}

// reconcile plans the members, applies each once its needs are ready, and prunes what has left the template.
func (r *Reconciler) reconcile(ctx context.Context, base *basePass) error {
	env := base.Object
	account, err := actAs(r.manager, env)
	if err != nil {
		return err
	}
	p := &pass{Reconciler: r, basePass: base, env: env, account: account}
	p.Children = p.childrenAs(account)
	template, err := p.findTemplate(ctx)
	if err != nil {
		return err
	}
	deleted, err := p.followLifetime(ctx, template)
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
	// Nothing is created while it is stopped, because a Job would find all that it needs stopped too.
	if err == nil && !stopped {
		p.followMembers(ctx, members)
		p.prune(ctx)
		p.Report.Add(p.remember(ctx))
	} else {
		p.followMembers(ctx, nil)
	}
	p.passOnSleep(ctx)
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
	return members, p.accept(ctx, members, stopped)
}

// poll asks for another turn if a member could change with no event. It slows down as a wait goes on.
func (p *pass) poll() {
	unwatched := where(p.members, func(m *member) bool { return p.watched[kindIn(m.MemberRef)] == nil && m.live != nil })
	if slices.ContainsFunc(unwatched, func(m *member) bool { return !m.Ready }) {
		since := meta.FindStatusCondition(p.env.Status.Conditions, v1alpha1.ConditionReady).LastTransitionTime
		p.RequeueAfter(min(max(p.Now.Sub(since.Time)/10, minPoll), maxPoll))
	} else if len(unwatched) > 0 && meta.IsStatusConditionTrue(p.env.Status.Conditions, v1alpha1.ConditionAwake) {
		p.RequeueAfter(settledPoll)
	}
}
