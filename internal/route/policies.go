package route

import (
	"cmp"
	"context"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/access"
	"dormouse.dev/dormouse/internal/children"
	"dormouse.dev/dormouse/internal/health"
	"dormouse.dev/dormouse/internal/kube"
)

// admitGateway lets the gateway reach pods that the user's policies isolate; it then applies those
// policies to the real client itself. Other pods get no policy, as any policy would isolate them.
func (r *Reconciler) admitGateway(ctx context.Context, set *children.Set, route *v1alpha1.WakeRoute) error {
	backend := route.Spec.Backend.Pods
	if backend == nil || len(backend.Labels) == 0 || len(route.Spec.Ports) == 0 {
		return nil
	}
	var policies networkingv1.NetworkPolicyList
	if err := r.Client.List(ctx, &policies, kube.Unsynced, client.UnsafeDisableDeepCopy, client.InNamespace(route.Namespace)); err != nil {
		return health.Unobserved("NetworkPolicies", err)
	}
	if !slices.ContainsFunc(policies.Items, func(p networkingv1.NetworkPolicy) bool {
		return access.CompilePolicy(&p).Isolates(labels.Set(backend.Labels))
	}) {
		return nil
	}
	rule := networkingv1.NetworkPolicyIngressRule{From: []networkingv1.NetworkPolicyPeer{{
		NamespaceSelector: namespaceSelector(r.Namespace), PodSelector: gatewaySelector(route.Status.Gateway.Name),
	}}}
	for _, port := range route.Spec.Ports {
		rule.Ports = append(rule.Ports, tcpPort(port.TargetPort))
	}
	return set.Apply(ctx, ingressPolicy(children.Name(route.Name, "gateway"), metav1.LabelSelector{MatchLabels: backend.Labels}, rule), children.Policy{})
}

// mirrorPolicy has the network enforce, on one port of the gateway, what the gateway enforces itself.
func mirrorPolicy(claim *v1alpha1.PortClaim, route *v1alpha1.WakeRoute) *networkingv1.NetworkPolicy {
	rule := networkingv1.NetworkPolicyIngressRule{
		Ports: []networkingv1.NetworkPolicyPort{tcpPort(claim.Spec.GatewayPort)},
		From:  []networkingv1.NetworkPolicyPeer{{NamespaceSelector: namespaceSelector(route.Namespace)}},
	}
	for _, source := range route.Spec.AllowFrom {
		peer := networkingv1.NetworkPolicyPeer{PodSelector: source.PodSelector, NamespaceSelector: source.NamespaceSelector}
		if prefix, err := netip.ParsePrefix(source.CIDR); err == nil {
			peer.IPBlock = &networkingv1.IPBlock{CIDR: prefix.Masked().String()}
		} else if source.NamespaceSelector == nil {
			peer.NamespaceSelector = namespaceSelector(cmp.Or(source.Namespace, route.Namespace))
		}
		rule.From = append(rule.From, peer)
	}
	return ingressPolicy(claim.Name, *gatewaySelector(claim.Spec.Gateway), rule)
}

func ingressPolicy(name string, selector metav1.LabelSelector, rule networkingv1.NetworkPolicyIngressRule) *networkingv1.NetworkPolicy {
	return &networkingv1.NetworkPolicy{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: networkingv1.NetworkPolicySpec{
			PodSelector: selector,
			PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress},
			Ingress:     []networkingv1.NetworkPolicyIngressRule{rule},
		},
	}
}

func tcpPort(port int32) networkingv1.NetworkPolicyPort {
	return networkingv1.NetworkPolicyPort{Protocol: new(corev1.ProtocolTCP), Port: new(intstr.FromInt32(port))}
}

func namespaceSelector(name string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: name}}
}

func gatewaySelector(gateway string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{v1alpha1.LabelGateway: gateway}}
}
