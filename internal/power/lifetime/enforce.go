package lifetime

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/driver"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

const (
	// The Expiring condition appears when a quarter of the lifetime is left, but no more than maxNotice before the expiry.
	maxNotice = 24 * time.Hour
	// actor is the actor of the override that suspends an expired object which cannot be deleted.
	actor = "dormouse:lifetime"
)

// Life is the lifetime of one object.
type Life struct {
	// End is zero if it never expires.
	Start, End time.Time
	// Status is where End is published.
	Status *v1alpha1.LifetimeStatus
	// Remedy says how to make it last longer, as in "run: dormouse env extend friday".
	Remedy string
}

func (l Life) notice() time.Time { return l.End.Add(-min(l.End.Sub(l.Start)/4, maxNotice)) }

func (l Life) endsSoon(now time.Time) bool { return !l.End.IsZero() && !now.Before(l.notice()) }

// Announce writes the expiry to status, and reports whether it has passed. keeper names the tool that would create the object
// again, if there is one.
func Announce[T v1alpha1.Object](p *driver.Pass[T], life Life, keeper string) (expired bool) {
	switch {
	case !life.endsSoon(p.Now):
		meta.RemoveStatusCondition(&p.Object.GetCommonStatus().Conditions, v1alpha1.ConditionExpiring)
	case keeper != "":
		p.Conditions().Set(v1alpha1.ConditionExpiring, true, v1alpha1.ReasonKeptInGit,
			fmt.Sprintf("from %s it is stopped, and not deleted, since %s would make it again with no data; remove it there, or %s",
				Stamp(life.End), keeper, life.Remedy))
	default:
		p.Conditions().Set(v1alpha1.ConditionExpiring, true, v1alpha1.ReasonExpiresSoon,
			fmt.Sprintf("it will be deleted with its data at %s; to keep it longer, %s", Stamp(life.End), life.Remedy))
	}
	life.Status.ExpiresAt = nil
	if life.End.IsZero() {
		return false
	}
	life.Status.ExpiresAt = &metav1.Time{Time: life.End}
	p.RequeueAfter(life.notice().Sub(p.Now))
	p.RequeueAfter(life.End.Sub(p.Now))
	return !p.Now.Before(life.End)
}

// RecordWarning records an event when the Expiring condition appears, and again whenever its message changes. Call it once the
// status has been stored.
func RecordWarning[T v1alpha1.Object](p *driver.Pass[T]) {
	was := meta.FindStatusCondition(p.Stored.GetCommonStatus().Conditions, v1alpha1.ConditionExpiring)
	is := meta.FindStatusCondition(p.Object.GetCommonStatus().Conditions, v1alpha1.ConditionExpiring)
	if is != nil && (was == nil || was.Message != is.Message) {
		p.Event(corev1.EventTypeWarning, is.Reason, is.Message)
	}
}

// Expire deletes the object. The precondition makes that fail if the lifetime has been extended in the meantime.
func Expire[T v1alpha1.Object](ctx context.Context, p *driver.Pass[T], life Life) error {
	p.SkipStatus()
	unchanged := client.Preconditions{UID: new(p.Object.GetUID()), ResourceVersion: new(p.Object.GetResourceVersion())}
	if err := p.Client.Delete(ctx, p.Stored, unchanged, client.PropagationPolicy(metav1.DeletePropagationBackground)); err != nil {
		return client.IgnoreNotFound(err)
	}
	p.Event(corev1.EventTypeNormal, v1alpha1.ReasonExpired, "its lifetime ended at "+Stamp(life.End))
	return nil
}

// Enforce deletes an object that has expired. If a GitOps tool would create it again, without its data, the object is
// suspended instead.
func Enforce[T v1alpha1.Sleepable](ctx context.Context, p *driver.Pass[T], life Life) (deleted bool, err error) {
	keeper := ""
	if life.endsSoon(p.Now) {
		keeper, err = kube.KeptBy(ctx, p.Client.Live, p.Object)
		if err != nil {
			return false, health.Unobserved(children.KindOf(p.Object)+" "+p.Object.GetName(), err)
		}
	}
	status := p.Object.GetPowerStatus()
	if !Announce(p, life, keeper) {
		status.Suspended = power.Release(status.Suspended, actor)
		return false, nil
	}
	if keeper == "" {
		return true, Expire(ctx, p, life)
	}
	override := v1alpha1.Override{Actor: actor, Reason: "its lifetime has ended"}
	if !slices.Contains(status.Suspended, override) {
		status.Suspended = power.WithOverride(status.Suspended, override)
	}
	return false, nil
}

// Limit returns kind, with each object's spec.ttl enforced before anything else is done.
func Limit[T v1alpha1.Expirable](kind driver.Kind[T]) driver.Kind[T] {
	limited := kind
	limited.Reconcile = func(ctx context.Context, p *driver.Pass[T]) error {
		if deleted, err := Enforce(ctx, p, lifeOf(p.Object, p.Now)); deleted || err != nil {
			return err
		}
		return kind.Reconcile(ctx, p)
	}
	limited.StatusChanged = func(p *driver.Pass[T]) {
		kind.StatusChanged(p)
		RecordWarning(p)
	}
	return limited
}

func lifeOf(object v1alpha1.Expirable, now time.Time) Life {
	ttl, status := object.GetLifetime()
	if ttl == "" {
		return Life{Status: status}
	}
	created := object.GetCreationTimestamp().Time
	terms := Terms{Due: After(created, ttl), Published: status.ExpiresAt, InUse: object.GetPowerStatus().State != ""}
	remedy := fmt.Sprintf("raise its spec.ttl with: kubectl edit -n %s %s %s",
		object.GetNamespace(), strings.ToLower(children.KindOf(object)), object.GetName())
	return Life{Start: created, End: terms.End(now), Status: status, Remedy: remedy}
}
