package power

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dormouse.dev/dormouse/internal/reconcile/children"
)

// ApplyService applies the Service that is a subject's address. If the verdict is routed, it loses its selector.
func ApplyService(ctx context.Context, set *children.Set, service *corev1.Service, verdict Verdict) error {
	// The guard comes first, so that the Service is not open for a moment.
	if err := applyGuard(ctx, set, service, verdict); err != nil {
		set.Keep(service)
		return err
	}
	policy := children.Policy{GiveBack: true}
	if !verdict.Routed {
		return set.Apply(ctx, service, policy)
	}
	service.Spec.Selector = nil
	if err := set.Apply(ctx, service, policy); err != nil {
		return err
	}
	// An apply leaves a selector that another manager owns, as in a Service that was handed over.
	return set.Patch(ctx, service, func() { service.Spec.Selector = nil })
}

// applyGuard keeps a bypassed Service as closed as the gateway kept it. Otherwise it removes what a bypass has left.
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
	// Until the Service has lost its selector, the policy is all that closes it.
	live, err := children.Find[corev1.Service](ctx, set, service.Name)
	if err != nil || live != nil && len(live.Spec.Selector) > 0 && verdict.Route != nil {
		set.Keep(left)
		return err
	}
	return set.Delete(ctx, left, metav1.DeletePropagationBackground)
}

// GuardName names the NetworkPolicy that takes the gateway's place for a Service.
func GuardName(service string) string { return children.Name(service, "allow-from") }
