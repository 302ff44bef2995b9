package route

import (
	"context"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/access"
	"dormouse.dev/dormouse/internal/reconcile/children"
)

// admitGateway lets the gateway reach pods that the user's NetworkPolicies isolate. The gateway then checks the real
// client against those policies itself. Other pods get no policy, because any policy would isolate them.
func (r *Reconciler) admitGateway(ctx context.Context, set *children.Set, route *v1alpha1.WakeRoute) error {
	backend := route.Spec.Backend.Pods
	if backend == nil || len(backend.Labels) == 0 || len(route.Spec.Ports) == 0 {
		return nil
	}
	if isolated, err := access.Isolated(ctx, r.Client, route.Namespace, backend.Labels); !isolated {
		return err
	}
	var ports []int32
	for _, port := range route.Spec.Ports {
		ports = append(ports, port.TargetPort)
	}
	gateway := []networkingv1.NetworkPolicyPeer{{
		NamespaceSelector: access.NamespaceSelector(r.Namespace),
		PodSelector:       &metav1.LabelSelector{MatchLabels: replicasOf(route.Status.Gateway.Name)},
	}}
	policy := access.IngressPolicy(children.Name(route.Name, "gateway"), backend.Labels, gateway, ports...)
	return set.Apply(ctx, policy, children.Policy{})
}

// mirrorPolicy returns a NetworkPolicy that enforces the route's allowFrom on one port of the gateway, in addition to
// the gateway's own check.
func mirrorPolicy(claim *v1alpha1.PortClaim, route *v1alpha1.WakeRoute) *networkingv1.NetworkPolicy {
	return access.IngressPolicy(
		claim.Name,
		replicasOf(claim.Spec.Gateway),
		access.Peers(route.Namespace, route.Spec.AllowFrom),
		claim.Spec.GatewayPort,
	)
}

func replicasOf(gateway string) map[string]string {
	return map[string]string{v1alpha1.LabelGateway: gateway}
}
