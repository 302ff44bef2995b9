package flow

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/names"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/power/intercept"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/pods"
	"dormouse.dev/dormouse/internal/reconcile/workloads"
)

// A namespace's flows sleep as a SleepGroup does. While they are awake, their Services lead straight to the modules, which
// report their own use in status.activity. While they sleep, those Services are intercepted by the gateway.

// tickLead is how long before a cron tick the flows are woken, besides twice the time that their last wake took.
const tickLead = 30 * time.Second

// Observe describes all the modules of the namespace to the Governor.
func (p *modulePass) Observe(ctx context.Context) (power.Subject, error) {
	if err := p.readNamespace(ctx); err != nil {
		return power.Subject{}, err
	}
	// A module that is told to stop goes on serving for a while, so a wake need not wait for the stop.
	subject := power.Subject{Observed: power.Observed{Stop: power.StopNotAwaited}, ReportedIdle: new(time.Duration(math.MaxInt64))}
	if p.isUnused(p.module) || slices.ContainsFunc(p.podsOf(ctx, names.Module(p.module.Name)), isReady) {
		subject.State = power.BackendServing
	}
	var backends []intercept.Backend
	for i := range p.modules {
		module := &p.modules[i]
		if p.isUnused(module) || ptr.Deref(module.Spec.Replicas, 1) == 0 {
			continue
		}
		replicas := p.podsOf(ctx, names.Module(module.Name))
		backends = append(backends, intercept.Backend{Workload: workloads.OfDeployment(buildModule(module, "")), Pods: replicas})
		p.addActivity(&subject, module, replicas)
	}
	signal, err := p.unfinishedSignal(ctx)
	if err != nil {
		return subject, err
	}
	subject.NeededBy = cmp.Or(signal, p.flowThatIsNotRunning(), subject.NeededBy)
	if at := slices.IndexFunc(p.flows, runsEarlierGeneration); at >= 0 && len(p.flows[at].Status.Problems) > 0 {
		subject.LossOnStop = fmt.Sprintf("the flow %s has a mistake, and a stop would end its generation %d",
			p.flows[at].Name, p.flows[at].Status.RunningGeneration)
	}
	return subject, p.addPorts(ctx, &subject, backends)
}

func isReady(pod corev1.Pod) bool { return pods.Ready(&pod) }

// addActivity adds what one module reports to subject.
func (p *modulePass) addActivity(subject *power.Subject, module *v1alpha1.FlowModule, replicas []corev1.Pod) {
	status := &module.Status
	activity := cmp.Or(status.Activity, &v1alpha1.FlowActivity{})
	for _, pod := range replicas {
		// A pod that is ending may have accepted a run just as the flows fell asleep. That may need the store or another module.
		if flow := activity.LongRuns[pod.Name]; flow != "" {
			subject.NeededBy = cmp.Or(subject.NeededBy, "a run of flow/"+flow)
		}
		since, isIdle := activity.IdleSince[pod.Name]
		switch {
		case pod.DeletionTimestamp != nil:
			subject.Terminating = append(subject.Terminating, pod.UID)
		case isIdle:
			*subject.ReportedIdle = min(*subject.ReportedIdle, p.Now.Sub(since.Time))
		default:
			*subject.ReportedIdle = 0
		}
	}
	isWoken := module.Name != p.module.Name && len(power.Unexpired(status.Woken, p.Now)) > 0
	if status.Address == "" || isWoken {
		subject.NeededBy = cmp.Or(subject.NeededBy, power.NameOf(module))
	}
	if status.Address != "" && status.Activity == nil {
		// It may have a cron node or a watch that nothing here knows of, so it must not even sleep on request.
		subject.NeededBy = cmp.Or(subject.NeededBy, power.NameOf(module)+", which does not report its use; build it with a newer SDK")
	}
	subject.NeededBy = cmp.Or(subject.NeededBy, activity.NeededBy)
	if activity.NextTick == nil {
		return
	}
	lead := tickLead + 2*time.Duration(p.module.Status.WakeSeconds)*time.Second
	if wait := activity.NextTick.Sub(p.Now) - lead; wait > 0 {
		p.RequeueAfter(wait)
	} else {
		subject.NeededBy = cmp.Or(subject.NeededBy, "the next tick of "+activity.NextTickOf)
	}
}

// unfinishedSignal names a FlowSignal that has yet to fire or to end, or returns "".
func (p *modulePass) unfinishedSignal(ctx context.Context) (name string, _ error) {
	var signals v1alpha1.FlowSignalList
	if err := p.Client.List(ctx, &signals, kube.Unsynced, client.UnsafeDisableDeepCopy, client.InNamespace(p.module.Namespace)); err != nil {
		return "", health.Unobserved("FlowSignals", err)
	}
	for i := range signals.Items {
		signal := &signals.Items[i]
		isTarget := func(flow v1alpha1.Flow) bool {
			return flow.Name == signal.Spec.Flow && hasNode(&flow, signal.Spec.Node)
		}
		if !signal.Finished() && slices.ContainsFunc(p.flows, isTarget) {
			name = max(name, "flowsignal/"+signal.Name)
		}
	}
	return name, nil
}

// flowThatIsNotRunning names a flow whose latest generation no module has taken up, or returns "". Only its modules can
// check it, give it ports, and notice that a missing Secret has been created.
func (p *modulePass) flowThatIsNotRunning() string {
	for i := range p.flows {
		if flow := &p.flows[i]; flow.Status.RunningGeneration != flow.Generation {
			return "flow/" + flow.Name + ", which does not run yet"
		}
	}
	return ""
}

// addPorts adds the ports of every Service that leads to a module, except those by which modules reach each other.
func (p *modulePass) addPorts(ctx context.Context, subject *power.Subject, backends []intercept.Backend) error {
	var list corev1.ServiceList
	if err := p.Client.List(ctx, &list, kube.Unsynced, client.UnsafeDisableDeepCopy, client.InNamespace(p.module.Namespace)); err != nil {
		return health.Unobserved("Services", err)
	}
	services := slices.DeleteFunc(list.Items, func(service corev1.Service) bool {
		return !selectsModulePods(&service) || service.Name == names.Module(service.Spec.Selector[v1alpha1.LabelFlowModule])
	})
	slices.SortFunc(services, func(a, b corev1.Service) int { return cmp.Compare(a.Name, b.Name) })
	earlier, err := power.PortsSoFar(ctx, p.Client, p.module)
	subject.Ports = intercept.Ports(services, backends, nil, earlier)
	if len(subject.Ports) > v1alpha1.MaxRoutePorts {
		subject.Ports = nil
		subject.NeededBy = fmt.Sprintf("its HTTP servers, since at most %d can be woken", v1alpha1.MaxRoutePorts)
	}
	return err
}

// follow reconciles a module other than the standard one.
func (p *modulePass) follow(ctx context.Context) error {
	if err := p.readNamespace(ctx); err != nil {
		return err
	}
	status := &p.module.Status.PowerStatus
	status.Woken = power.Unexpired(status.Woken, p.Now)
	status.Suspended = power.Unexpired(status.Suspended, p.Now)
	status.SleepRequest = nil
	in := power.Inputs{Now: p.Now, Status: *status}
	p.RequeueAfter(power.UntilChange(in))
	decision := power.Decide(in)

	at := slices.IndexFunc(p.modules, func(module v1alpha1.FlowModule) bool { return module.Name == v1alpha1.StandardModule })
	if at >= 0 && decision.Reason == v1alpha1.ReasonAlwaysOn {
		decision = sameAs(&p.modules[at])
	}
	verdict := power.Verdict{Decision: decision, Depth: decision.Mode.Depth()}
	if err := p.Apply(ctx, verdict); err != nil {
		return err
	}
	problem := p.Report.Worst()
	power.Describe(p.module, verdict, p.Describe(verdict, problem), problem, p.Now)
	return nil
}

// sameAs returns the decision of a module that follows standard.
func sameAs(standard *v1alpha1.FlowModule) power.Decision {
	decision := power.Decision{
		Reason:  v1alpha1.ReasonNeeded,
		Message: "sleeps and wakes with " + power.NameOf(standard),
		Wake:    v1alpha1.Wake{Cause: v1alpha1.WakeByNeed, By: power.NameOf(standard)},
	}
	if awake := meta.FindStatusCondition(standard.Status.Conditions, v1alpha1.ConditionAwake); awake != nil && awake.Status == metav1.ConditionFalse {
		decision.Reason = awake.Reason
		decision.Mode = power.Asleep
		if awake.Reason == v1alpha1.ReasonSuspended {
			decision.Mode = power.Stopped
		}
	}
	return decision
}

// forgetEndedReplicas drops the reports of pods that no longer exist.
func (p *modulePass) forgetEndedReplicas(replicas []corev1.Pod) {
	hasEnded := func(name string) bool {
		return !slices.ContainsFunc(replicas, func(pod corev1.Pod) bool { return pod.Name == name })
	}
	if activity := p.module.Status.Activity; activity != nil {
		maps.DeleteFunc(activity.IdleSince, func(name string, _ metav1.Time) bool { return hasEnded(name) })
		maps.DeleteFunc(activity.LongRuns, func(name, _ string) bool { return hasEnded(name) })
	}
}
