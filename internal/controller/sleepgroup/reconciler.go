// Package sleepgroup reconciles SleepGroups, which put workloads that somebody else installed to sleep.
//
// A pass reads the namespace, and makes a Plan: the members, their order, and the ports of their Services. The Governor then
// decides whether the group runs, and the pass scales the members in that order. Everything needed to undo a sleep is on
// the workloads themselves, so they are started again even if the group is lost.
package sleepgroup

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/driver"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/pods"
	"dormouse.dev/dormouse/internal/reconcile/workloads"
)

const (
	// scaleDownTimeout is how long a wake waits for a scale to zero to reach every pod.
	scaleDownTimeout = 10 * time.Second
	// addressRest is how long the address of a Job's pod is still taken to be its own after it has ended.
	addressRest = time.Minute
)

// Reconciler reconciles SleepGroups.
type Reconciler struct {
	*power.Governor
	// Watched lists the namespaces in which LabelSleepAfter has an effect. With none, it has in all.
	Watched []string
}

type basePass = driver.Pass[*v1alpha1.SleepGroup]

// pass is one reconcile of one SleepGroup. It implements power.Steps.
type pass struct {
	*basePass
	governor *power.Governor
	group    *v1alpha1.SleepGroup
	// leaving is true once Dormouse is to let go of the members, and leave them running.
	leaving bool

	contents *Contents
	plan     *Plan
	// earlierPorts are those that the route has had so far.
	earlierPorts []v1alpha1.RoutePort
	// members are those of the plan, with what this pass has observed of each.
	members []*member
}

func (r *Reconciler) newPass(base *basePass) *pass {
	return &pass{basePass: base, governor: r.Governor, group: base.Object}
}

func (r *Reconciler) kind() driver.Kind[*v1alpha1.SleepGroup] {
	kind := power.Kind(r.Governor, func(base *basePass) power.Steps { return r.newPass(base) })
	kind.Check = Check
	// A group that is being deleted is reconciled like any other, so that it wakes in order and holds its clients meanwhile.
	kind.Finalize = func(ctx context.Context, base *basePass) error {
		isTerminating, err := kube.NamespaceIsTerminating(ctx, r.Client, base.Object.Namespace)
		if err != nil {
			return err
		}
		if isTerminating {
			base.SkipStatus()
			return r.newPass(base).setFinalizer(ctx, false)
		}
		return kind.Reconcile(ctx, base)
	}
	return kind
}

// Observe reads the namespace, and describes the group to the Governor.
func (p *pass) Observe(ctx context.Context) (power.Subject, error) {
	status := &p.group.Status
	p.leaving = p.group.DeletionTimestamp != nil || p.governor.Bypass.On(ctx)
	if status.ObservedGeneration != p.group.Generation || status.SleepRequest != nil {
		p.forgetResets()
	}
	if err := p.observeMembers(ctx); err != nil {
		return power.Subject{}, err
	}
	runs := runsOf(p.group, p.plan, p.contents, p.Now)
	p.RequeueAfter(runs.recheck)

	subject := power.Subject{
		Observed:   power.Observed{State: p.backendState(), Stop: p.stopProgress()},
		NeededBy:   runs.neededBy,
		Leaving:    p.leaving,
		StaysAwake: p.plan.WhyStayAwake(p.group),
		Pods:       p.memberPods(),
		OnlyDoze:   p.plan.OnlyDoze,
		Ports:      p.routePorts(),
		Direct:     &power.Direct{Pods: p.memberPods(), Inside: p.jobPods(runs.inside)},
		Group:      &v1alpha1.RouteGroup{Name: p.group.Name, Inside: runs.inside, WakeSeconds: status.WakeSeconds},
	}
	if p.scaleConflict() {
		subject.NeededBy = "something that keeps resetting its scale"
		subject.NeedAllowsDoze = runs.neededBy == ""
	}
	for _, m := range p.members {
		if m.Kind != v1alpha1.WorkloadCronJob {
			subject.Group.Parts = append(subject.Group.Parts, p.partOf(m))
			subject.Group.Inside = append(subject.Group.Inside, m.Key())
		}
	}
	for _, pod := range subject.Direct.Pods {
		if pod.DeletionTimestamp != nil {
			subject.Terminating = append(subject.Terminating, pod.UID)
		}
	}
	return subject, nil
}

func (p *pass) memberPods() (all []corev1.Pod) {
	for _, m := range p.members {
		all = append(all, m.Pods...)
	}
	return all
}

// jobPods includes those that have just ended, since a short Job may be over before its address is known.
func (p *pass) jobPods(inside []string) []corev1.Pod {
	return slices.DeleteFunc(slices.Clone(p.contents.Pods), func(pod corev1.Pod) bool {
		return !pods.BelongsTo(pods.WorkloadKey(&pod), inside) || pods.Finished(&pod) && p.Now.Sub(pods.ReadySince(&pod)) > addressRest
	})
}

func (p *pass) any(matches func(*member) bool) bool { return slices.ContainsFunc(p.members, matches) }

// backendState says how much of the group exists.
func (p *pass) backendState() power.BackendState {
	switch {
	case len(p.members) == 0 && power.IsResting(p.Stored.Status.State):
		return power.BackendGone
	case !p.any(func(m *member) bool { return !m.isUp && !p.hasGivenUpOn(m) || m.Replicas == 0 }):
		return power.BackendServing
	case p.any(func(m *member) bool { return m.Replicas > 0 || m.hasLivePod() }):
		return power.BackendStarted
	case len(p.memberPods()) > 0:
		return power.BackendTerminating
	}
	return power.BackendGone
}

// stopProgress says whether a wake must wait for the stop, or has been caused by something that undid it.
func (p *pass) stopProgress() power.StopProgress {
	status := &p.Stored.Status
	isRunning := func(work *workloads.Workload) bool { return work.AwakeReplicas() > 0 }
	if slices.ContainsFunc(p.plan.strays, isRunning) || p.any(p.wasDeployed) {
		return power.StopUndone
	}
	// Members that the stop has not reached yet simply go on.
	overdue := status.Since != nil && p.Now.Sub(status.Since.Time) > scaleDownTimeout
	if overdue || !p.any(func(m *member) bool { return m.Replicas == 0 && m.hasLivePod() }) {
		return power.StopNotAwaited
	}
	p.RequeueAfter(time.Second)
	return power.StopProceeds
}

// wasDeployed reports whether something has scaled, changed or created a member since the group began to sleep.
func (p *pass) wasDeployed(m *member) bool {
	if record := m.Record(); record != nil {
		return m.Replicas > 0 || record.Template != m.TemplateDigest()
	}
	status := &p.Stored.Status
	isNew := m.before.Workload == "" || m.before.State == v1alpha1.StateAsleep
	return m.Kind != v1alpha1.WorkloadCronJob && isNew && power.IsResting(status.State)
}

// Apply scales the members whose turn it is.
func (p *pass) Apply(ctx context.Context, verdict power.Verdict) error {
	p.countResets(verdict)
	for _, stray := range p.plan.strays {
		p.Report.Add(p.wakeStray(ctx, stray))
	}
	switch {
	case verdict.Depth == power.DepthRunning:
		p.start(ctx, power.LastWake(p.Stored.GetPowerStatus(), verdict, p.Now))
	case verdict.Mode != power.Awake && !p.scaleConflict():
		if err := p.stop(ctx); err != nil {
			return err
		}
	}
	released := p.release(ctx)

	// The finalizer makes a deletion wait until all runs again, and no client is held any more.
	isHolding := verdict.Route != nil && verdict.Route.DeletionTimestamp == nil && (p.leaving || p.isWaking())
	switch {
	case p.any(func(m *member) bool { return m.Record() != nil }):
		if p.group.DeletionTimestamp == nil {
			p.Report.Add(p.setFinalizer(ctx, true))
		}
	// A write that has failed may still have scaled a member down.
	case released && !isHolding && p.Report.Failure() == nil:
		p.Report.Add(p.setFinalizer(ctx, false))
	}
	p.report(verdict)
	return nil
}

func (p *pass) setFinalizer(ctx context.Context, wanted bool) error {
	return p.Client.SetFinalizer(ctx, workloads.ScaleFinalizer, wanted, p.Stored, p.group)
}
