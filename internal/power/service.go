package power

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"dormouse.dev/dormouse/internal/children"
)

// ApplyService applies the Service that is a subject's address. If the verdict is routed, it loses its selector.
func ApplyService(ctx context.Context, set *children.Set, service *corev1.Service, verdict Verdict) error {
	if !verdict.Routed {
		return set.Apply(ctx, service, children.Policy{})
	}
	service.Spec.Selector = nil
	if err := set.Apply(ctx, service, children.Policy{}); err != nil {
		return err
	}
	// An apply leaves a selector that another manager owns, as in a Service that was handed over.
	return set.Patch(ctx, service, func() { service.Spec.Selector = nil })
}
