package preview

import (
	"cmp"
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/lifetime"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

const (
	defaultTTL v1alpha1.Lifetime = "3d"
	// shortWait is how soon to look again at something that no watch reports.
	shortWait = 2 * time.Second
	// leaseTrust is how far a Lease's renewal may be from now for it to count as held. It allows for clocks that differ.
	leaseTrust = time.Minute
)

// endIfOver deletes the Preview if it has expired, or if its namespace has gone. namespace is nil if there is none.
func (p *pass) endIfOver(ctx context.Context, namespace *corev1.Namespace) (hasEnded bool, err error) {
	known := p.preview.Status.NamespaceUID
	if known != "" && (namespace == nil || namespace.UID != known || namespace.DeletionTimestamp != nil) {
		p.SkipStatus()
		return true, client.IgnoreNotFound(p.Client.Delete(ctx, p.Stored, client.Preconditions{UID: &p.preview.UID}))
	}

	life := renew(p.preview, p.class, p.Now)
	if !lifetime.Announce(p.basePass, life, "") {
		return false, nil
	}
	isUpdating, err := p.isBeingUpdated(ctx)
	if err != nil || isUpdating {
		p.RequeueAfter(shortWait)
		return false, err
	}
	return true, lifetime.Expire(ctx, p.basePass, life)
}

// renew starts the lifetime again if the revision is new, and returns it. class is nil if it does not exist.
func renew(preview *v1alpha1.Preview, class *v1alpha1.PreviewClass, now time.Time) lifetime.Life {
	status := &preview.Status
	isRenewed := status.RenewedAt == nil || class != nil && status.Revision != preview.Spec.Revision
	if isRenewed {
		// Rounded up, so that no lifetime is shorter than was asked for.
		status.RenewedAt = &metav1.Time{Time: now.Add(time.Second - 1).Truncate(time.Second)}
		status.Revision = preview.Spec.Revision
	}
	var limits v1alpha1.PreviewClassSpec
	if class != nil {
		limits = class.Spec
	}
	start := status.RenewedAt.Time
	terms := lifetime.Terms{
		Due:           lifetime.After(start, cmp.Or(preview.Spec.TTL, limits.TTL, defaultTTL)),
		ExtendedUntil: preview.Spec.ExtendedUntil,
		Latest:        lifetime.After(start, limits.MaxTTL),
		Published:     status.ExpiresAt,
		// Whoever renews it with a short lifetime means that.
		InUse: !isRenewed,
	}
	if class == nil && status.ExpiresAt != nil {
		terms.Due = status.ExpiresAt.Time
		terms.ExtendedUntil = nil
	}
	return lifetime.Life{
		Start:  start,
		End:    terms.End(now),
		Status: &status.LifetimeStatus,
		Remedy: "run: dormouse preview extend -n " + preview.Name + " --by 1d",
	}
}

// isBeingUpdated reports whether dormouse preview up is at work in the namespace. That renews the lifetime when it ends.
func (p *pass) isBeingUpdated(ctx context.Context) (bool, error) {
	if p.preview.Status.NamespaceUID == "" {
		return false, nil
	}
	var lease coordinationv1.Lease
	err := p.Client.Live.Get(ctx, client.ObjectKey{Namespace: p.preview.Name, Name: v1alpha1.PreviewLease}, &lease)
	if err != nil {
		return false, health.Unobserved("Lease "+v1alpha1.PreviewLease, client.IgnoreNotFound(err))
	}
	return lease.Spec.RenewTime != nil && p.Now.Sub(lease.Spec.RenewTime.Time).Abs() < leaseTrust, nil
}
