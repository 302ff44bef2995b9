package access

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
)

// Policy is the ingress half of a NetworkPolicy.
type Policy struct {
	selects labels.Selector
	rules   []rule
}

// rule is an ingress or an egress rule. Either list matches everything when it is empty.
type rule struct {
	peers []peer
	ports []networkingv1.NetworkPolicyPort
}

func compileRule(namespace string, peers []networkingv1.NetworkPolicyPeer, ports []networkingv1.NetworkPolicyPort) rule {
	compiled := rule{ports: ports}
	for _, other := range peers {
		if block := other.IPBlock; block != nil {
			compiled.peers = append(compiled.peers, addressPeer(block.CIDR, block.Except...))
		} else {
			compiled.peers = append(compiled.peers, podPeer(namespace, other.NamespaceSelector, other.PodSelector))
		}
	}
	return compiled
}

// matches reports whether the rule covers a connection to a port, whose other end is other.
func (r rule) matches(other Client, to Destination) bool {
	return (len(r.peers) == 0 || anyMatches(r.peers, other)) && (len(r.ports) == 0 || slices.ContainsFunc(r.ports, to.isPort))
}

// Destination is a port of a backend pod.
type Destination struct {
	Labels   labels.Set
	Port     int32
	PortName string
}

// CompilePolicy prepares a user's policy for Admit. For one of Dormouse's own it returns a Policy that selects no pods,
// because the gateway already knows those rules.
func CompilePolicy(from *networkingv1.NetworkPolicy) Policy {
	if !ByUser(from) || !slices.Contains(from.Spec.PolicyTypes, networkingv1.PolicyTypeIngress) {
		return Policy{selects: labels.Nothing()}
	}
	policy := Policy{selects: selector(&from.Spec.PodSelector)}
	for _, ingress := range from.Spec.Ingress {
		policy.rules = append(policy.rules, compileRule(from.Namespace, ingress.From, ingress.Ports))
	}
	return policy
}

// Isolates reports whether the policy limits who may reach a pod with these labels.
func (p Policy) Isolates(pod labels.Set) bool { return p.selects.Matches(pod) }

// Admit reports whether the policies of a namespace would allow a direct connection from client to the destination.
func Admit(policies map[string]Policy, client Client, to Destination) bool {
	isolated := false
	for _, policy := range policies {
		if !policy.Isolates(to.Labels) {
			continue
		}
		isolated = true
		for _, rule := range policy.rules {
			if rule.matches(client, to) {
				return true
			}
		}
	}
	return !isolated
}

func (d Destination) isPort(port networkingv1.NetworkPolicyPort) bool {
	switch {
	case ptr.Deref(port.Protocol, corev1.ProtocolTCP) != corev1.ProtocolTCP:
		return false
	case port.Port == nil:
		return true
	case port.Port.Type == intstr.String:
		return port.Port.StrVal == d.PortName
	}
	return port.Port.IntVal <= d.Port && d.Port <= ptr.Deref(port.EndPort, port.Port.IntVal)
}
