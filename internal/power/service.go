package power

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"dormouse.dev/dormouse/internal/reconcile/children"
)

// ApplyService applies the Service that clients use to reach an object. If the verdict routes it through the gateway,
// the Service has no selector.
func ApplyService(ctx context.Context, set *children.Set, service *corev1.Service, verdict Verdict) error {
	// Apply the guard first, so that the Service is never open to clients that allowFrom excludes.
	if err := applyGuard(ctx, set, service, verdict); err != nil {
		set.Keep(service)
		return err
	}
	policy := children.Policy{GiveBack: true}
	if !verdict.Routed {
		return set.Apply(ctx, service, policy)
	}
	service.Spec.Selector = nil
	// Local would now mean a node that has a replica of the gateway, and clients on every other node would be dropped.
	if ptr.Deref(service.Spec.InternalTrafficPolicy, "") == corev1.ServiceInternalTrafficPolicyLocal {
		service.Spec.InternalTrafficPolicy = new(corev1.ServiceInternalTrafficPolicyCluster)
	}
	if err := set.Apply(ctx, service, policy); err != nil {
		return err
	}
	// Server-side apply does not remove a selector that another field manager owns, as in a Service that a user handed
	// over.
	return set.Patch(ctx, service, func() { service.Spec.Selector = nil })
}

// applyGuard enforces allowFrom on a Service that bypasses the gateway. After the bypass, it deletes the NetworkPolicy
// that did so.
func applyGuard(ctx context.Context, set *children.Set, service *corev1.Service, verdict Verdict) error {
	if verdict.guard != nil {
		verdict.guard.Narrow(service)
	}
	if verdict.guardPolicy != nil {
		return set.Apply(ctx, verdict.guardPolicy, children.Policy{})
	}
	left, err := children.Find[networkingv1.NetworkPolicy](ctx, set, GuardName(service.Name))
	if left == nil {
		return err
	}
	// While the Service still has a selector, only this policy keeps other clients out.
	live, err := children.Find[corev1.Service](ctx, set, service.Name)
	if err != nil || live != nil && len(live.Spec.Selector) > 0 && verdict.Route != nil {
		set.Keep(left)
		return err
	}
	return set.Delete(ctx, left, metav1.DeletePropagationBackground)
}

// GuardName returns the name of the NetworkPolicy that enforces allowFrom while a Service bypasses the gateway.
func GuardName(service string) string { return children.Name(service, "allow-from") }
