package access

import (
	"cmp"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// Peers returns the NetworkPolicy peers that match the same clients as CompileRules does.
func Peers(namespace string, allowFrom []v1alpha1.Source) []networkingv1.NetworkPolicyPeer {
	peers := []networkingv1.NetworkPolicyPeer{{NamespaceSelector: NamespaceSelector(namespace)}}
	for _, source := range allowFrom {
		peer := networkingv1.NetworkPolicyPeer{PodSelector: source.PodSelector, NamespaceSelector: source.NamespaceSelector}
		if prefix, err := netip.ParsePrefix(source.CIDR); err == nil {
			peer.IPBlock = &networkingv1.IPBlock{CIDR: prefix.Masked().String()}
		} else if source.NamespaceSelector == nil {
			peer.NamespaceSelector = NamespaceSelector(cmp.Or(source.Namespace, namespace))
		}
		peers = append(peers, peer)
	}
	return peers
}

// NamespaceSelector selects one namespace.
func NamespaceSelector(name string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: name}}
}

// IngressPolicy returns a policy that lets only from reach the selected pods, and only on these TCP ports.
func IngressPolicy(name string, pods map[string]string, from []networkingv1.NetworkPolicyPeer, ports ...int32) *networkingv1.NetworkPolicy {
	rule := networkingv1.NetworkPolicyIngressRule{From: from, Ports: TCPPorts(ports...)}
	return &networkingv1.NetworkPolicy{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: networkingv1.NetworkPolicySpec{
			PodSelector: metav1.LabelSelector{MatchLabels: pods},
			PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress},
			Ingress:     []networkingv1.NetworkPolicyIngressRule{rule},
		},
	}
}

// TCPPorts returns TCP ports as a NetworkPolicy lists them.
func TCPPorts(numbers ...int32) (ports []networkingv1.NetworkPolicyPort) {
	for _, number := range numbers {
		ports = append(ports, networkingv1.NetworkPolicyPort{Protocol: new(corev1.ProtocolTCP), Port: new(intstr.FromInt32(number))})
	}
	return ports
}
