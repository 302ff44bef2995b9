package route

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/access"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// An egress policy that lets its pods reach a target no longer does so once the target's Service leads to the gateway.
// So each of the user's egress policies gets a companion. That selects the same pods, and allows them exactly those
// ports of the gateway that lead to what the user's policy allows.

const (
	egressIndex, limitsEgress = "egress", "limited"
	// restRecheck is how often a companion is checked while it keeps a released port open.
	restRecheck = time.Minute
)

func companionKey(policy *networkingv1.NetworkPolicy) client.ObjectKey {
	return client.ObjectKey{Namespace: policy.Namespace, Name: children.Name(policy.Name, "dormouse-egress")}
}

// reach is the listeners of one route that one of the user's egress policies lets its pods use.
type reach struct {
	policy    *networkingv1.NetworkPolicy
	listeners []v1alpha1.Listener
}

// policiesThatReach returns the user's egress policies, in all namespaces, that allow some port of route's target.
func (r *Reconciler) policiesThatReach(ctx context.Context, route *v1alpha1.WakeRoute) (found []reach, err error) {
	var policies networkingv1.NetworkPolicyList
	err = r.Client.List(ctx, &policies, kube.Unsynced, client.UnsafeDisableDeepCopy, client.MatchingFields{egressIndex: limitsEgress})
	if err != nil {
		return nil, health.Unobserved("NetworkPolicies", err)
	}
	for i := range policies.Items {
		policy := &policies.Items[i]
		listeners, err := r.allowedListeners(ctx, policy.Namespace, access.CompileEgress(policy), route)
		if err != nil {
			return nil, err
		}
		if len(listeners) > 0 {
			found = append(found, reach{policy, listeners})
		}
	}
	return found, nil
}

// allowedListeners returns the listeners of route whose target ports an egress policy in namespace allows.
func (r *Reconciler) allowedListeners(
	ctx context.Context,
	namespace string,
	egress access.Egress,
	route *v1alpha1.WakeRoute,
) (allowed []v1alpha1.Listener, err error) {
	if route.Status.Gateway == nil {
		return nil, nil
	}
	var from, to corev1.Namespace
	if err := r.Client.Get(ctx, client.ObjectKey{Name: namespace}, &from, client.UnsafeDisableDeepCopy); err != nil {
		return nil, health.Unobserved("Namespace "+namespace, client.IgnoreNotFound(err))
	}
	admitted := access.CompileRules(route.Namespace, route.Spec.AllowFrom).MayAdmitPodsOf(namespace, from.Labels)
	if !admitted && !route.Spec.Intercepts() {
		return nil, nil
	}
	if err := r.Client.Get(ctx, client.ObjectKey{Name: route.Namespace}, &to, client.UnsafeDisableDeepCopy); err != nil {
		return nil, health.Unobserved("Namespace "+route.Namespace, client.IgnoreNotFound(err))
	}
	target := access.Client{Pod: &access.Pod{Namespace: route.Namespace, NamespaceLabels: to.Labels}}
	// A target that sleeps has no address. An ipBlock is taken to cover it if it covers the gateway's pods.
	if replicas, _ := r.Replicas.List(ctx, route.Status.Gateway.Name); len(replicas) > 0 {
		target.Address, _ = netip.ParseAddr(replicas[0].Status.PodIP)
	}
	for _, listener := range route.Status.Listeners {
		at := slices.IndexFunc(route.Spec.Ports, func(port v1alpha1.RoutePort) bool { return port.Port == listener.Port })
		if at < 0 || !admitted && route.Spec.Ports[at].Intercepts == nil {
			continue
		}
		// A machine has no pod, and counts as one without labels.
		target.Pod.Labels = nil
		if backend := route.Spec.PodsOf(&route.Spec.Ports[at]); backend != nil {
			target.Pod.Labels = backend.Labels
		}
		if egress.Allows(target, route.Spec.Ports[at]) {
			allowed = append(allowed, listener)
		}
	}
	return allowed, nil
}

// companionReconciler keeps the companion of each of the user's egress policies. The user's policy owns it, so the
// garbage collector removes both together, even while Dormouse is down.
type companionReconciler struct{ *Reconciler }

// Reconcile implements reconcile.ObjectReconciler.
func (r companionReconciler) Reconcile(ctx context.Context, policy *networkingv1.NetworkPolicy) (ctrl.Result, error) {
	if !access.ByUser(policy) || policy.DeletionTimestamp != nil {
		return ctrl.Result{}, nil
	}
	key := companionKey(policy)
	live := &networkingv1.NetworkPolicy{}
	err := r.Client.Get(ctx, key, live)
	exists := !apierrors.IsNotFound(err)
	if err != nil && exists {
		return ctrl.Result{}, err
	}
	if exists && live.Labels[access.LabelCompanion] == "" {
		return ctrl.Result{}, fmt.Errorf("the name of the NetworkPolicy %s is needed for the gateway; rename that policy", key)
	}

	var rules []networkingv1.NetworkPolicyEgressRule
	var result ctrl.Result
	if access.LimitsEgress(policy) {
		rules, result.RequeueAfter, err = r.companionRules(ctx, policy, openPorts(live))
		if err != nil {
			return ctrl.Result{}, err
		}
	}
	wanted := buildCompanion(policy, rules)
	switch {
	case len(rules) == 0 && exists:
		return result, client.IgnoreNotFound(r.Client.Delete(ctx, live))
	case len(rules) == 0:
		return result, nil
	case !exists:
		return result, r.Client.Create(ctx, wanted, children.FieldOwner)
	case equality.Semantic.DeepEqual(live.Spec, wanted.Spec) && metav1.IsControlledBy(live, policy):
		return result, nil
	}
	patch := client.MergeFrom(live.DeepCopy())
	live.Spec = wanted.Spec
	live.OwnerReferences = wanted.OwnerReferences
	return result, r.Client.Patch(ctx, live, patch, children.FieldOwner)
}

func buildCompanion(policy *networkingv1.NetworkPolicy, rules []networkingv1.NetworkPolicyEgressRule) *networkingv1.NetworkPolicy {
	key := companionKey(policy)
	return &networkingv1.NetworkPolicy{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:   key.Namespace,
			Name:        key.Name,
			Labels:      map[string]string{v1alpha1.LabelManagedBy: v1alpha1.ManagedBy, access.LabelCompanion: "true"},
			Annotations: map[string]string{v1alpha1.AnnotationOwner: kube.Key("NetworkPolicy", policy.Name)},
			OwnerReferences: []metav1.OwnerReference{{
				APIVersion: networkingv1.SchemeGroupVersion.String(),
				Kind:       "NetworkPolicy",
				Name:       policy.Name,
				UID:        policy.UID,
				Controller: new(true),
			}},
		},
		Spec: networkingv1.NetworkPolicySpec{
			PodSelector: policy.Spec.PodSelector,
			PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeEgress},
			Egress:      rules,
		},
	}
}

// companionRules returns the rules of policy's companion, and when to compute them again even if nothing changes.
func (r companionReconciler) companionRules(
	ctx context.Context,
	policy *networkingv1.NetworkPolicy,
	wasOpen map[string][]int32,
) (rules []networkingv1.NetworkPolicyEgressRule, recheck time.Duration, err error) {
	var routes v1alpha1.WakeRouteList
	if err := r.Client.List(ctx, &routes, kube.Unsynced, client.UnsafeDisableDeepCopy); err != nil {
		return nil, 0, err
	}
	egress := access.CompileEgress(policy)
	open := map[string][]int32{}
	serviceRules := map[string]networkingv1.NetworkPolicyEgressRule{}
	for i := range routes.Items {
		route := &routes.Items[i]
		listeners, err := r.allowedListeners(ctx, policy.Namespace, egress, route)
		if err != nil {
			return nil, 0, err
		}
		for _, listener := range listeners {
			open[route.Status.Gateway.Name] = append(open[route.Status.Gateway.Name], listener.GatewayPort)
		}
		if rule := r.serviceRule(ctx, route, listeners); len(rule.To) > 0 {
			serviceRules[rule.To[0].IPBlock.CIDR] = rule
		}
	}
	// Nodes learn only gradually that sleep has been turned off, so a port stays open for as long as it rests.
	for gateway, ports := range wasOpen {
		for _, port := range ports {
			if !slices.Contains(open[gateway], port) && r.isResting(ctx, gateway, port) {
				open[gateway] = append(open[gateway], port)
				recheck = restRecheck
			}
		}
	}

	for _, gateway := range slices.Sorted(maps.Keys(open)) {
		slices.Sort(open[gateway])
		rules = append(rules, networkingv1.NetworkPolicyEgressRule{To: r.gatewayPeer(gateway), Ports: access.TCPPorts(open[gateway]...)})
	}
	for _, address := range slices.Sorted(maps.Keys(serviceRules)) {
		rules = append(rules, serviceRules[address])
	}
	return rules, recheck, nil
}

// serviceRule allows the cluster IPs of the route's Service, or has no peers if there is nothing to allow. EKS's own network
// plugin filters before it translates that address, and works it out itself only for a Service with a selector. Other
// plugins never see a cluster IP, so for them the rule allows nothing.
func (r *Reconciler) serviceRule(
	ctx context.Context,
	route *v1alpha1.WakeRoute,
	listeners []v1alpha1.Listener,
) (rule networkingv1.NetworkPolicyEgressRule) {
	if len(listeners) == 0 {
		return rule
	}
	service, _ := r.ownService(ctx, route)
	if service == nil {
		return rule
	}
	for _, clusterIP := range service.Spec.ClusterIPs {
		if address, err := netip.ParseAddr(clusterIP); err == nil {
			block := &networkingv1.IPBlock{CIDR: netip.PrefixFrom(address, address.BitLen()).String()}
			rule.To = append(rule.To, networkingv1.NetworkPolicyPeer{IPBlock: block})
		}
	}
	for _, port := range ownPorts(route) {
		if slices.ContainsFunc(listeners, func(listener v1alpha1.Listener) bool { return listener.Port == port.Port }) {
			rule.Ports = append(rule.Ports, access.TCPPorts(port.Port)...)
		}
	}
	if len(rule.Ports) == 0 {
		return networkingv1.NetworkPolicyEgressRule{}
	}
	return rule
}

// isResting reports whether a port of a gateway is still claimed, though its route has let go of it.
func (r *Reconciler) isResting(ctx context.Context, gateway string, port int32) bool {
	var claim v1alpha1.PortClaim
	if err := r.Client.Get(ctx, client.ObjectKey{Namespace: r.Namespace, Name: claimName(gateway, port)}, &claim); err != nil {
		return false
	}
	var route v1alpha1.WakeRoute
	err := r.Client.Get(ctx, routeOf(&claim), &route)
	return apierrors.IsNotFound(err) || err == nil && !r.wants(&route, &claim)
}

// openPorts returns the ports of each gateway that a companion allows.
func openPorts(companion *networkingv1.NetworkPolicy) map[string][]int32 {
	open := map[string][]int32{}
	for _, rule := range companion.Spec.Egress {
		if len(rule.To) == 0 || rule.To[0].PodSelector == nil {
			continue
		}
		gateway := rule.To[0].PodSelector.MatchLabels[v1alpha1.LabelGateway]
		for _, port := range rule.Ports {
			if port.Port != nil {
				open[gateway] = append(open[gateway], port.Port.IntVal)
			}
		}
	}
	return open
}
