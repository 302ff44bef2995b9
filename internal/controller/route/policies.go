package route

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/access"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// policySettle is how long a network plugin gets to apply a new NetworkPolicy before live traffic depends on it.
// Kubernetes has no way to ask. A plugin on a busy node takes several seconds, and no client waits for this.
const policySettle = 10 * time.Second

// admitGateway lets the gateway reach pods that the user's NetworkPolicies isolate, and reports whether any do. The
// gateway then checks the real client against those policies itself. Other pods get no policy, because any policy would
// isolate them.
func (r *Reconciler) admitGateway(ctx context.Context, set *children.Set, route *v1alpha1.WakeRoute) (isolated bool, err error) {
	count := 0
	for _, backend := range backendsOf(route) {
		selectors, err := access.IsolatedPods(ctx, r.Client, route.Namespace, backend.labels)
		if err != nil {
			return false, err
		}
		for _, selector := range selectors {
			count++
			name := children.Name(route.Name, "gateway")
			if count > 1 {
				name = children.Name(route.Name, "gateway", strconv.Itoa(count))
			}
			policy := access.IngressPolicy(name, nil, r.gatewayPeer(route.Status.Gateway.Name), backend.ports...)
			policy.Spec.PodSelector = selector
			if route.Spec.Service == "" {
				policy.Labels = map[string]string{labelIntercepts: "true"}
			}
			if err := set.Apply(ctx, policy, children.Policy{}); err != nil {
				return false, err
			}
		}
	}
	return count > 0, nil
}

// dialled is a set of pods, with the ports at which the gateway dials them.
type dialled struct {
	labels map[string]string
	ports  []int32
}

func backendsOf(route *v1alpha1.WakeRoute) (backends []dialled) {
	for _, port := range route.Spec.Ports {
		behind := route.Spec.PodsOf(&port)
		if behind == nil || len(behind.Labels) == 0 {
			continue
		}
		at := slices.IndexFunc(backends, func(backend dialled) bool { return maps.Equal(backend.labels, behind.Labels) })
		if at < 0 {
			at = len(backends)
			backends = append(backends, dialled{labels: behind.Labels})
		}
		ports := slices.Concat(backends[at].ports, behind.ProbePorts, []int32{port.TargetPort})
		slices.Sort(ports)
		backends[at].ports = slices.Compact(ports)
	}
	return backends
}

func (r *Reconciler) gatewayPeer(gateway string) []networkingv1.NetworkPolicyPeer {
	return []networkingv1.NetworkPolicyPeer{{
		NamespaceSelector: access.NamespaceSelector(r.Namespace),
		PodSelector:       &metav1.LabelSelector{MatchLabels: replicasOf(gateway)},
	}}
}

// awaitPolicies returns a problem until every client that can reach the route's target directly can also reach it through
// the gateway. Until then the Service keeps its selector, so nobody is cut off.
func (r *Reconciler) awaitPolicies(ctx context.Context, route *v1alpha1.WakeRoute, service *corev1.Service, isolated bool) error {
	limiting, err := r.policiesThatReach(ctx, route)
	if err != nil {
		return err
	}
	for _, user := range limiting {
		var companion networkingv1.NetworkPolicy
		if err := r.Client.Get(ctx, companionKey(user.policy), &companion); client.IgnoreNotFound(err) != nil {
			return health.Unobserved("NetworkPolicies", err)
		}
		isClosed := func(listener v1alpha1.Listener) bool {
			return !slices.Contains(openPorts(&companion)[route.Status.Gateway.Name], listener.GatewayPort)
		}
		if slices.ContainsFunc(user.listeners, isClosed) {
			return health.Waiting(v1alpha1.ReasonAddressPending,
				"its address is not published yet, because the egress policy %s would cut its clients off; "+
					"Dormouse is writing the NetworkPolicy %s, and its log says why if it cannot",
				client.ObjectKeyFromObject(user.policy), companionKey(user.policy))
		}
	}

	hasClients := service != nil && len(service.Spec.Selector) > 0 || route.Spec.Intercepts()
	if hasClients && (isolated || len(limiting) > 0 || r.MirrorPolicies) {
		written, _ := r.policiesWritten.LoadOrStore(route.UID, r.Clock.Now())
		if r.Clock.Since(written.(time.Time)) < policySettle {
			return health.Waiting(v1alpha1.ReasonAddressPending, "its address is not published yet: its NetworkPolicies are taking effect")
		}
	}
	r.policiesWritten.Delete(route.UID)
	return nil
}

// mirrorPolicy returns a NetworkPolicy that enforces the route's allowFrom on one port of the gateway, in addition to
// the gateway's own check.
func mirrorPolicy(claim *v1alpha1.PortClaim, route *v1alpha1.WakeRoute) *networkingv1.NetworkPolicy {
	// An intercepted port is open to all. Only its own NetworkPolicies limit it, and the gateway checks those.
	var from []networkingv1.NetworkPolicyPeer
	if slices.ContainsFunc(ownPorts(route), func(port v1alpha1.RoutePort) bool { return port.Port == claim.Spec.Port }) {
		from = access.Peers(route.Namespace, route.Spec.AllowFrom)
	}
	return access.IngressPolicy(claim.Name, replicasOf(claim.Spec.Gateway), from, claim.Spec.GatewayPort)
}

func replicasOf(gateway string) map[string]string {
	return map[string]string{v1alpha1.LabelGateway: gateway}
}
