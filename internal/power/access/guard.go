package access

import (
	"context"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// noAddress is a range that no client has. An empty list of source ranges would admit everyone.
const noAddress = "0.0.0.0/32"

// Guard enforces allowFrom when a Service selects its pods directly although its owner did not ask for that, as after
// an uninstall. It admits the same clients that the gateway did.
type Guard struct {
	Namespace string
	AllowFrom []v1alpha1.Source
	// Pods are the labels of the pods, and Ports their TCP ports that went through the gateway.
	Pods  map[string]string
	Ports []v1alpha1.RoutePort
	// GatewayNamespace is where the gateways run. They must be admitted too, because they keep serving clients until
	// the change to the Service has reached every node.
	GatewayNamespace string
}

// GatewayPeer matches the pods of every gateway.
func GatewayPeer(namespace string) networkingv1.NetworkPolicyPeer {
	isGateway := metav1.LabelSelectorRequirement{Key: v1alpha1.LabelGateway, Operator: metav1.LabelSelectorOpExists}
	return networkingv1.NetworkPolicyPeer{
		NamespaceSelector: NamespaceSelector(namespace),
		PodSelector:       &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{isGateway}},
	}
}

func isExternal(service *corev1.Service) bool {
	return service.Spec.Type == corev1.ServiceTypeNodePort || service.Spec.Type == corev1.ServiceTypeLoadBalancer
}

func (g Guard) ranges() (prefixes []netip.Prefix) {
	for _, source := range g.AllowFrom {
		if prefix, err := netip.ParsePrefix(source.CIDR); err == nil {
			prefixes = append(prefixes, prefix.Masked())
		}
	}
	return prefixes
}

func covers(outer, inner netip.Prefix) bool {
	return outer.Bits() <= inner.Bits() && outer.Contains(inner.Addr())
}

// Narrow limits a LoadBalancer to the addresses that both its own source ranges and allowFrom admit.
func (g Guard) Narrow(service *corev1.Service) {
	if service.Spec.Type != corev1.ServiceTypeLoadBalancer {
		return
	}
	own := service.Spec.LoadBalancerSourceRanges
	var both []string
	for _, allowed := range g.ranges() {
		if len(own) == 0 {
			both = append(both, allowed.String())
		}
		for _, text := range own {
			switch prefix, err := netip.ParsePrefix(text); {
			case err != nil:
			case covers(allowed, prefix):
				both = append(both, prefix.Masked().String())
			case covers(prefix, allowed):
				both = append(both, allowed.String())
			}
		}
	}
	if len(both) == 0 {
		both = []string{noAddress}
	}
	slices.Sort(both)
	service.Spec.LoadBalancerSourceRanges = slices.Compact(both)
}

// Policy returns the NetworkPolicy that guards service, or nil if none is needed. It fails with a Problem if the user's
// own policies would admit more clients than allowFrom does.
func (g Guard) Policy(ctx context.Context, cache client.Reader, name string, service *corev1.Service) (*networkingv1.NetworkPolicy, error) {
	if len(g.Pods) == 0 || len(g.Ports) == 0 || len(g.AllowFrom) == 0 && !isExternal(service) {
		return nil, nil
	}
	theirs, err := isolating(ctx, cache, g.Namespace, g.Pods)
	if err != nil {
		return nil, err
	}
	if len(theirs) == 0 {
		return g.policy(name), nil
	}
	// NetworkPolicies are additive. The user's already isolate the pods, so adding ours could only admit more clients.
	for i := range theirs {
		if isExternal(service) && g.widenedBy(CompilePolicy(&theirs[i])) {
			return nil, health.Stalled(v1alpha1.ReasonBypassRefused,
				"it stays behind the gateway, because NetworkPolicy %s admits outside addresses that allowFrom does not; "+
					"narrow that policy, or remove spec.sleep to open it",
				theirs[i].Name)
		}
	}
	return nil, nil
}

// widenedBy reports whether policy admits an address that allowFrom does not, on a port that the gateway guarded.
func (g Guard) widenedBy(policy Policy) bool {
	allowed := func(prefix netip.Prefix) bool {
		return slices.ContainsFunc(g.ranges(), func(outer netip.Prefix) bool { return covers(outer, prefix) })
	}
	for _, rule := range policy.rules {
		guarded := len(rule.ports) == 0 || slices.ContainsFunc(g.Ports, func(port v1alpha1.RoutePort) bool {
			return slices.ContainsFunc(rule.ports, Destination{Port: port.TargetPort, PortName: port.TargetPortName}.isPort)
		})
		everyone := len(rule.peers) == 0 && !allowed(netip.PrefixFrom(netip.IPv4Unspecified(), 0))
		wider := slices.ContainsFunc(rule.peers, func(p peer) bool { return p.addresses.IsValid() && !allowed(p.addresses) })
		if guarded && (everyone || wider) {
			return true
		}
	}
	return false
}

// policy restricts the ports that went through the gateway. Any NetworkPolicy isolates the pods that it selects, so a
// second rule keeps all their other ports open.
func (g Guard) policy(name string) *networkingv1.NetworkPolicy {
	const lastPort = 65535
	var guarded []int32
	for _, port := range g.Ports {
		guarded = append(guarded, port.TargetPort)
	}
	slices.Sort(guarded)
	guarded = slices.Compact(guarded)

	others := []networkingv1.NetworkPolicyPort{{Protocol: new(corev1.ProtocolUDP)}, {Protocol: new(corev1.ProtocolSCTP)}}
	first := int32(1)
	for _, next := range append(slices.Clone(guarded), lastPort+1) {
		if first < next {
			others = append(others, networkingv1.NetworkPolicyPort{
				Protocol: new(corev1.ProtocolTCP),
				Port:     new(intstr.FromInt32(first)),
				EndPort:  new(next - 1),
			})
		}
		first = next + 1
	}

	from := append(Peers(g.Namespace, g.AllowFrom), GatewayPeer(g.GatewayNamespace))
	policy := IngressPolicy(name, g.Pods, from, guarded...)
	policy.Spec.Ingress = append(policy.Spec.Ingress, networkingv1.NetworkPolicyIngressRule{Ports: others})
	return policy
}
