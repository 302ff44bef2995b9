package power

import (
	"context"
	"math"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/control"
	"dormouse.dev/dormouse/internal/power/doze"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// An object dozes when it has not been used for spec.sleep.dozeAfter. Use is what it is for a sleep, with two differences,
// both because a doze cuts nobody off: a connection that is open but silent is no use, and neither is traffic from the pods
// that only doze.

// evictionActor asks for the sleep of an object whose dozing pod is being evicted.
const evictionActor = "the eviction of a dozing pod"

// dozeAfter returns how long the subject may go unused before it dozes, or zero if it does not.
func (g *Governor) dozeAfter(subject Subject) time.Duration {
	sleep := subject.spec.Sleep
	if g.Dozer.After == 0 || sleep == nil || sleep.DozeAfter == v1alpha1.Never {
		return 0
	}
	return sleep.DozeAfter.Or(g.Dozer.After)
}

func (s Subject) allPods() []corev1.Pod { return slices.Concat(s.Pods, s.OnlyDoze) }

// followDoze decides which of the subject's pods doze, and notes in verdict how far they have got.
func (g *Governor) followDoze(ctx context.Context, subject Subject, in Inputs, verdict *Verdict) {
	wishes := doze.Wishes{Pods: subject.Pods, OnlyDoze: subject.OnlyDoze}
	var candidates []corev1.Pod
	if sleep := subject.spec.Sleep; subject.dozeAfter > 0 || sleep != nil && sleep.DozeAfter.Or(0) > 0 {
		candidates = dozeCandidates(subject, verdict)
	}
	var obstacle error
	if subject.dozeAfter > 0 && len(candidates) > 0 {
		wishes.Order, obstacle = g.orderIfIdle(ctx, subject, in, verdict, candidates)
	}
	if wishes.Order == nil && slices.ContainsFunc(subject.Pods, doze.WaitsForRoom) {
		wishes.Replaceable = g.replaceable(ctx, subject, in, verdict)
	}
	verdict.Doze = g.Dozer.Want(subject.target, wishes)

	switch {
	case verdict.Doze.Unknown && in.Status.Doze != nil:
		// This controller has just taken over. The status stands until the agents have answered.
		verdict.Doze.Dozing = in.Status.State == v1alpha1.StateDozing
		verdict.Doze.Status = in.Status.Doze
	case obstacle != nil:
		verdict.Doze.Status = noteOnly("it does not doze, because " + obstacle.Error())
	case g.Dozer.After == 0 && len(candidates) > 0:
		verdict.Doze.Status = noteOnly("it does not doze, because dozing is switched off; an administrator can switch it on with: " +
			"dormouse install --set doze.enabled=true")
	}
}

func noteOnly(note string) *v1alpha1.DozeStatus {
	return &v1alpha1.DozeStatus{Notes: []string{health.Clip(note)}}
}

// dozeCandidates returns the pods that doze if the subject is idle. A pod that is not ready may be starting, or failing a probe.
func dozeCandidates(subject Subject, verdict *Verdict) []corev1.Pod {
	var candidates []corev1.Pod
	switch {
	case verdict.Route == nil:
	case verdict.Mode != Awake:
		candidates = slices.Clone(subject.OnlyDoze)
	case verdict.MayDoze && verdict.Depth == DepthRunning && subject.State == BackendServing:
		candidates = subject.allPods()
	}
	return slices.DeleteFunc(candidates, func(pod corev1.Pod) bool { return !pods.Ready(&pod) || Unobservable(&pod.Spec) != "" })
}

// orderIfIdle returns the orders for candidates if the subject has been idle for long enough, and otherwise nil. It fails if
// some use may go unseen.
func (g *Governor) orderIfIdle(
	ctx context.Context,
	subject Subject,
	in Inputs,
	verdict *Verdict,
	candidates []corev1.Pod,
) (func(*corev1.Pod) *control.Doze, error) {
	route := verdict.Route
	verdict.requeueAfter(usageRefresh)
	if verdict.Mode == Awake && (routeProblem(route) != nil || !g.leadsToGateway(ctx, subject)) {
		return nil, nil
	}
	usage, err := g.usageForDoze(ctx, &subject, verdict, candidates)
	if err != nil {
		verdict.requeueAfter(unobservedRetry)
		return nil, err
	}
	for i := range candidates {
		usage.IdleFor = min(usage.IdleFor, in.Now.Sub(pods.ReadySince(&candidates[i])))
	}
	if wait := usage.UntilIdle(control.Limits{After: subject.dozeAfter, SilenceLimit: subject.dozeAfter}); wait > 0 {
		verdict.requeueAfter(wait)
		return nil, nil
	}

	gateways, err := g.Replicas.All(ctx)
	if err != nil {
		return nil, err
	}
	shared := control.Doze{Owner: subject.target.GetUID(), PassiveRequests: passiveRequestsOf(subject.spec.Sleep)}
	if subject.Direct == nil {
		shared.Clients = sorted(addressesOf(gateways))
	} else {
		shared.Inside = sorted(addressesOf(slices.Concat(subject.allPods(), subject.Direct.Inside)))
	}
	return func(pod *corev1.Pod) *control.Doze {
		if !slices.ContainsFunc(candidates, func(candidate corev1.Pod) bool { return candidate.UID == pod.UID }) {
			return nil
		}
		order := shared
		order.Pod = watchedPod(pod, subject.spec.Sleep, route.Spec.Ports)
		return &order
	}, nil
}

func sorted(addresses []netip.Addr) []netip.Addr {
	return slices.SortedFunc(slices.Values(addresses), netip.Addr.Compare)
}

// usageForDoze asks the gateway and the node agents. If other Services lead past the gateway, it gives subject a Direct.
func (g *Governor) usageForDoze(ctx context.Context, subject *Subject, verdict *Verdict, running []corev1.Pod) (control.Usage, error) {
	usage := control.Usage{IdleFor: math.MaxInt64, SilentFor: math.MaxInt64}
	var err error
	if verdict.Mode == Awake {
		usage, err = g.gatewayUsage(ctx, verdict)
		if err != nil {
			return usage, err
		}
	}
	if subject.Direct == nil {
		others, err := g.unobservedServices(ctx, *subject)
		if err != nil || len(others) == 0 {
			return usage, err
		}
		subject.Direct = &Direct{Pods: running}
	}

	// The agent has one set of rules for a pod, so the subject's own pods are watched as they are for a sleep.
	isOwn := func(pod corev1.Pod) bool {
		return slices.ContainsFunc(subject.Pods, func(own corev1.Pod) bool { return own.UID == pod.UID })
	}
	own := &Direct{Inside: slices.Concat(subject.Direct.Pods, subject.Direct.Inside)}
	others := &Direct{Inside: slices.Concat(own.Inside, subject.OnlyDoze)}
	for _, pod := range running {
		if isOwn(pod) {
			own.Pods = append(own.Pods, pod)
		} else {
			others.Pods = append(others.Pods, pod)
		}
	}
	for _, direct := range []*Direct{own, others} {
		seen, err := g.askNodes(ctx, direct, subject.spec.Sleep, verdict.Route, addressesOf(subject.OnlyDoze))
		if err != nil {
			return usage, err
		}
		usage = usage.Merge(seen.Usage)
		usage.IdleFor = min(usage.IdleFor, seen.watchedFor)
	}
	return usage, nil
}

// isDisposable reports whether the subject's pods may go, with their memory, and have no connection that would be cut.
func (g *Governor) isDisposable(ctx context.Context, subject Subject, in Inputs, route *v1alpha1.WakeRoute) bool {
	if route == nil || subject.StaysAwake != nil || !Decide(in).MaySleep || in.Spec.Sleep.After == v1alpha1.Never {
		return false
	}
	usage, err := g.Replicas.Usage(ctx, route)
	if err != nil || usage.Open+usage.Held > 0 {
		return false
	}
	if subject.Direct == nil {
		others, err := g.unobservedServices(ctx, subject)
		return err == nil && len(others) == 0
	}
	direct, err := g.askNodes(ctx, subject.Direct, subject.spec.Sleep, route, nil)
	return err == nil && direct.Open == 0
}

// replaceable returns which pods that cannot grow back may be evicted, or nil if none may. Until the new pod serves, clients
// must be held by the gateway, or be served by another replica.
func (g *Governor) replaceable(ctx context.Context, subject Subject, in Inputs, verdict *Verdict) func(*corev1.Pod) bool {
	verdict.requeueAfter(unobservedRetry)
	if !g.isDisposable(ctx, subject, in, verdict.Route) {
		return nil
	}
	return func(pod *corev1.Pod) bool {
		isStandIn := func(other corev1.Pod) bool {
			return pods.WorkloadKey(&other) == pods.WorkloadKey(pod) && pods.Ready(&other) && !doze.IsShrunk(&other)
		}
		return subject.Direct == nil || slices.ContainsFunc(subject.Pods, isStandIn)
	}
}

// followEviction asks for a sleep if a pod of a dozing subject is being evicted, as by a drain. Kubernetes would otherwise start
// a cold copy of something that nobody uses.
func (g *Governor) followEviction(ctx context.Context, subject Subject, in *Inputs, route *v1alpha1.WakeRoute) {
	// The Dozer has not seen an eviction that began before this controller took over.
	isUnderWay := in.Status.State == v1alpha1.StateDozing && slices.ContainsFunc(subject.Pods, doze.IsEvicted)
	if !isUnderWay && !g.Dozer.SawEviction(subject.target) {
		return
	}
	if route == nil || route.Spec.Phase == v1alpha1.PhaseAsleep || !g.isDisposable(ctx, subject, *in, route) {
		g.Dozer.ForgetEviction(subject.target)
		return
	}
	if in.Status.SleepRequest == nil {
		in.Status.SleepRequest = &v1alpha1.SleepRequest{Actor: evictionActor}
	}
}
