package access

import (
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// LabelCompanion marks the NetworkPolicy that Dormouse writes beside a user's egress policy, to let its pods reach the
// gateway.
const LabelCompanion = "dormouse.dev/egress-companion"

// Egress is the egress half of a NetworkPolicy.
type Egress []rule

// LimitsEgress reports whether policy is the user's, and limits what its pods may connect to.
func LimitsEgress(policy *networkingv1.NetworkPolicy) bool {
	return ByUser(policy) && slices.Contains(policy.Spec.PolicyTypes, networkingv1.PolicyTypeEgress)
}

// CompileEgress prepares a policy's egress rules for Allows.
func CompileEgress(policy *networkingv1.NetworkPolicy) (egress Egress) {
	for _, allowed := range policy.Spec.Egress {
		egress = append(egress, compileRule(policy.Namespace, allowed.To, allowed.Ports))
	}
	return egress
}

// Allows reports whether the policy lets its pods connect straight to a port of target's pods.
func (e Egress) Allows(target Client, port v1alpha1.RoutePort) bool {
	to := Destination{Port: port.TargetPort, PortName: port.TargetPortName}
	return slices.ContainsFunc(e, func(allowed rule) bool { return allowed.matches(target, to) })
}

// MayAdmitPodsOf reports whether the rules could admit any pod of a namespace. It takes a cidr to cover pods.
func (r Rules) MayAdmitPodsOf(namespace string, namespaceLabels labels.Set) bool {
	return slices.ContainsFunc(slices.Concat(r.active, r.passive), func(p peer) bool {
		if p.namespaces != nil {
			return p.namespaces.Matches(namespaceLabels)
		}
		return p.addresses.IsValid() || p.namespace == namespace
	})
}
