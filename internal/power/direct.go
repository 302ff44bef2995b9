package power

import (
	"context"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/access"
	"dormouse.dev/dormouse/internal/power/control"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// Direct describes pods that clients reach past the gateway. Only the node agents can see their use.
type Direct struct {
	Pods []corev1.Pod
	// Inside are further pods whose traffic to those is not use.
	Inside []corev1.Pod
	// Services names those that lead to the pods, if the subject could sleep without the agents once they were gone.
	Services []string
}

// directUse is what the node agents have seen of a subject's pods.
type directUse struct {
	control.Usage
	// watchedFor is how long all of the pods have been watched.
	watchedFor time.Duration
}

const addressIndex = "address"

// sandboxes are parts of the names of RuntimeClasses whose pods have a kernel of their own, into which the agent cannot look.
var sandboxes = []string{"gvisor", "runsc", "kata"}

// IndexPods adds the index of pods that a Governor needs. Call it once, before the Governor is used.
func IndexPods(ctx context.Context, indexer client.FieldIndexer) error {
	return kube.Index(ctx, indexer, &corev1.Pod{}, addressIndex, func(pod *corev1.Pod) (addresses []string) {
		if pod.Spec.HostNetwork || pods.Finished(pod) {
			return nil
		}
		for _, address := range pod.Status.PodIPs {
			addresses = append(addresses, address.IP)
		}
		return addresses
	})
}

// Unobservable returns why no node agent can watch pods of this spec, or "".
func Unobservable(spec *corev1.PodSpec) string {
	if spec.HostNetwork {
		return "uses its node's network"
	}
	class := ptr.Deref(spec.RuntimeClassName, "")
	if slices.ContainsFunc(sandboxes, func(part string) bool { return strings.Contains(class, part) }) {
		return "runs in the sandbox " + class
	}
	return ""
}

// Watch has the node agents watch those of direct's pods that run, and returns their reports. ports are the route's.
func (g *Governor) Watch(
	ctx context.Context,
	direct *Direct,
	sleep *v1alpha1.SleepSpec,
	ports []v1alpha1.RoutePort,
) (control.Reports, error) {
	gateways, err := g.Replicas.All(ctx)
	if err != nil {
		return nil, err
	}
	// The gateway counts the connections that it carries itself.
	inside := addressesOf(slices.Concat(direct.Pods, direct.Inside, gateways))
	requests := passiveRequestsOf(sleep)

	byNode := map[string]control.Watch{}
	for i := range direct.Pods {
		pod := &direct.Pods[i]
		if pod.Status.PodIP == "" || pod.DeletionTimestamp != nil {
			continue
		}
		if why := Unobservable(&pod.Spec); why != "" {
			return nil, fmt.Errorf("pod %s %s, where its use cannot be seen; exclude its workload, or use sleep.awakeDuring", pod.Name, why)
		}
		byNode[pod.Spec.NodeName] = control.Watch{
			Pods:            append(byNode[pod.Spec.NodeName].Pods, watchedPod(pod, sleep, ports)),
			Inside:          inside,
			PassiveRequests: requests,
		}
	}
	return g.Nodes.Watch(ctx, byNode)
}

// passiveRequestsOf returns the rules for a node agent. The kubelet's probes never reach the gateway, so rules that were
// written for it may leave them out.
func passiveRequestsOf(sleep *v1alpha1.SleepSpec) *v1alpha1.PassiveRequests {
	requests := &v1alpha1.PassiveRequests{}
	if sleep.PassiveRequests != nil {
		requests = sleep.PassiveRequests.DeepCopy()
	}
	requests.UserAgents = append(requests.UserAgents, "kube-probe/")
	return requests
}

func addressesOf(all []corev1.Pod) (addresses []netip.Addr) {
	for i := range all {
		for _, podIP := range all[i].Status.PodIPs {
			if address, err := netip.ParseAddr(podIP.IP); err == nil && !all[i].Spec.HostNetwork {
				addresses = append(addresses, address)
			}
		}
	}
	return addresses
}

func watchedPod(pod *corev1.Pod, sleep *v1alpha1.SleepSpec, ports []v1alpha1.RoutePort) control.WatchedPod {
	watched := control.WatchedPod{UID: pod.UID, ExecProbeTimeout: pods.ExecProbeTimeout(&pod.Spec)}
	for _, port := range pods.HTTPProbePorts(&pod.Spec) {
		watched.HTTPPorts = append(watched.HTTPPorts, uint16(port))
	}
	for _, port := range pods.OpaqueProbePorts(&pod.Spec) {
		watched.ProbePorts = append(watched.ProbePorts, uint16(port))
	}
	// A policy names a Service's port. For a port that no Service of the route has, it is taken to name the pod's own.
	policies := slices.Clone(sleep.Ports)
	for _, port := range ports {
		policies = slices.DeleteFunc(policies, func(policy v1alpha1.PortPolicy) bool { return policy.Port == port.ServicePort() })
		if backend := port.Intercepts; backend == nil || backend.Pods.Workload() == pods.WorkloadKey(pod) {
			watched.Mark(withPolicy(port, sleep).PortPolicy, port.TargetPort)
		}
	}
	for _, policy := range policies {
		watched.Mark(policy, policy.Port)
	}
	return watched
}

// askNodes returns the use of direct's pods that the gateway does not see, except that by the ignored clients. It fails if any
// may go unseen.
func (g *Governor) askNodes(
	ctx context.Context,
	direct *Direct,
	sleep *v1alpha1.SleepSpec,
	route *v1alpha1.WakeRoute,
	ignored []netip.Addr,
) (directUse, error) {
	use := directUse{Usage: control.Usage{IdleFor: math.MaxInt64, SilentFor: math.MaxInt64}, watchedFor: math.MaxInt64}
	reports, err := g.Watch(ctx, direct, sleep, route.Spec.Ports)
	if err != nil {
		return use, err
	}
	rules := access.CompileRules(route.Namespace, route.Spec.AllowFrom)
	for i := range direct.Pods {
		pod := &direct.Pods[i]
		report, watched := reports[pod.UID]
		if !watched {
			continue
		}
		if report.Failure != "" {
			return use, fmt.Errorf("the node agent cannot watch pod %s: %s; exclude its workload, or use sleep.awakeDuring",
				pod.Name, report.Failure)
		}
		use.watchedFor = min(use.watchedFor, report.WatchedFor)
		for _, seen := range report.Uses {
			name, from := g.identify(ctx, seen.PodUser, pod)
			if rules.Grant(from) != access.Passive && !slices.Contains(ignored, seen.Address) {
				use.Usage = use.Merge(usageOf(seen, name))
			}
		}
	}
	return use, nil
}

func usageOf(seen control.Use, source string) control.Usage {
	return control.Usage{Open: seen.Open, IdleFor: seen.IdleFor, SilentFor: seen.IdleFor, Source: source}
}

// identify names a user of pod for status, and describes it for allowFrom.
func (g *Governor) identify(ctx context.Context, user control.PodUser, pod *corev1.Pod) (name string, from access.Client) {
	switch {
	case user.Session != "":
		return user.Session + " to pod " + pod.Name, from
	case !user.Address.IsValid():
		return "many clients", from
	}
	from.Address = user.Address
	// A client that cannot be looked up is known by its address alone.
	var found corev1.PodList
	_ = g.Client.List(ctx, &found, kube.Unsynced, client.UnsafeDisableDeepCopy, client.MatchingFields{addressIndex: user.Address.String()})
	if len(found.Items) == 1 {
		caller := &found.Items[0]
		var namespace corev1.Namespace
		_ = g.Client.Get(ctx, client.ObjectKey{Name: caller.Namespace}, &namespace, client.UnsafeDisableDeepCopy)
		from.Pod = &access.Pod{
			Name:            caller.Namespace + "/" + caller.Name,
			Namespace:       caller.Namespace,
			Labels:          caller.Labels,
			NamespaceLabels: namespace.Labels,
		}
	}
	return from.String(), from
}

// startingPod reports whether one of the subject's pods is new and not ready yet, as during a wake or a deploy.
func (s Subject) startingPod(now time.Time) bool {
	return slices.ContainsFunc(s.Direct.Pods, func(pod corev1.Pod) bool {
		return pod.DeletionTimestamp == nil && !pods.Ready(&pod) && now.Sub(pod.CreationTimestamp.Time) < HoldTimeout(s.target)
	})
}

// keepWatching has the node agents watch the pods of a subject that something else keeps awake. They then know how long it
// has been idle once that ends.
func (g *Governor) keepWatching(ctx context.Context, subject Subject, verdict *Verdict) {
	serves := subject.State == BackendServing && verdict.Depth == DepthRunning
	if subject.Direct == nil || subject.spec.Sleep == nil || !serves || verdict.askedNodes {
		return
	}
	// A failure shows in status as soon as it matters.
	_, _ = g.askNodes(ctx, subject.Direct, subject.spec.Sleep, verdict.Route, nil)
	verdict.requeueAfter(control.WatchLease / 3)
}

// followSchedule asks for a sleep if an awakeDuring window has just closed on a subject whose use cannot be seen. It would
// otherwise never sleep again.
func (g *Governor) followSchedule(ctx context.Context, subject Subject, in *Inputs, route *v1alpha1.WakeRoute) {
	wasInWindow := AwakeReason(subject.target) == v1alpha1.ReasonAwakeWindow
	if subject.Direct == nil || !wasInWindow || in.Status.SleepRequest != nil || !Decide(*in).MaySleep {
		return
	}
	if in.Spec.Sleep.After == v1alpha1.Never {
		return
	}
	if _, err := g.askNodes(ctx, subject.Direct, subject.spec.Sleep, route, nil); err != nil {
		in.Status.SleepRequest = &v1alpha1.SleepRequest{Actor: "the end of its awakeDuring window"}
	}
}
