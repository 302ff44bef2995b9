package preview

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/lifetime"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// CheckLength fails if a preview's class does not let it last for length after a renewal.
func CheckLength(ctx context.Context, api client.Reader, preview *v1alpha1.Preview, length time.Duration) error {
	if preview.Spec.ClassName == "" {
		return nil
	}
	var class v1alpha1.PreviewClass
	if err := api.Get(ctx, client.ObjectKey{Name: string(preview.Spec.ClassName)}, &class); err != nil {
		return fmt.Errorf("reading its class, without which a preview is neither renewed nor extended: %w", err)
	}
	if limit := class.Spec.MaxTTL; limit != "" && length > limit.Length() {
		return health.Stalled(lifetime.ReasonInvalid,
			"the class %s lets a preview last for at most %s after its latest update; ask for less", class.Name, limit)
	}
	return nil
}

// Extend postpones a preview's expiry by the given time, and returns the new expiry. If its class does not allow that much, it
// fails instead of granting less.
func Extend(ctx context.Context, api client.Client, preview *v1alpha1.Preview, by time.Duration) (time.Time, error) {
	end := preview.Status.ExpiresAt
	if end == nil || preview.DeletionTimestamp != nil {
		return time.Time{}, health.Stalled(lifetime.ReasonInvalid, "preview %s has not begun, or is being deleted", NameOf(preview))
	}
	// Status may not yet reflect an extension that was made a moment ago.
	if preview.Status.ObservedGeneration != preview.Generation && end.Before(preview.Spec.ExtendedUntil) {
		end = preview.Spec.ExtendedUntil
	}
	until := end.Add(by)
	if err := CheckLength(ctx, api, preview, until.Sub(preview.Status.RenewedAt.Time)); err != nil {
		return time.Time{}, err
	}
	patch := client.MergeFrom(preview.DeepCopy())
	preview.Spec.ExtendedUntil = &metav1.Time{Time: until}
	if err := api.Patch(ctx, preview, patch); err != nil {
		return time.Time{}, fmt.Errorf("extending preview %s: %w", NameOf(preview), err)
	}
	return until, nil
}
