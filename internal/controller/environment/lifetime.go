package environment

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

const (
	// The Expiring condition appears when a quarter of the lifetime is left, but no more than maxNotice before the
	// expiry.
	maxNotice = 24 * time.Hour
	// grace is the least time that an edit which shortens the lifetime leaves before the expiry.
	grace = time.Hour
	// lifetimeActor is the actor of the override that suspends an expired Environment which cannot be deleted.
	lifetimeActor = "dormouse:lifetime"
)

// expiryOf returns when env expires, or the zero time for never. template is nil if it does not exist.
func expiryOf(env *v1alpha1.Environment, template *v1alpha1.EnvironmentTemplate, now time.Time) (end time.Time) {
	published := cmp.Or(env.Status.ExpiresAt, &metav1.Time{}).Time
	var limits v1alpha1.EnvironmentTemplateSpec
	if template != nil {
		limits = template.Spec
	}
	if template == nil && !published.IsZero() {
		end = published
	} else if ttl := cmp.Or(env.Spec.TTL, limits.TTL, limits.MaxTTL); ttl != "" {
		end = env.CreationTimestamp.Add(ttl.Length())
	} else {
		return time.Time{}
	}
	if env.Spec.ExtendedUntil != nil {
		end = later(end, env.Spec.ExtendedUntil.Time)
	}
	if limits.MaxTTL != "" {
		end = earlier(end, env.CreationTimestamp.Add(limits.MaxTTL.Length()))
	}
	if len(env.Status.Members) == 0 {
		return end
	}
	soonest := now.Add(grace).Truncate(time.Second)
	if !published.IsZero() {
		soonest = earlier(soonest, published)
	}
	return later(end, soonest)
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// enforceLifetime deletes an Environment that has expired. If a GitOps tool would recreate it, without its data, the
// Environment is suspended instead.
func (p *pass) enforceLifetime(ctx context.Context, template *v1alpha1.EnvironmentTemplate) (deleted bool, err error) {
	status := &p.env.Status
	gitOpsTool := ""
	end := expiryOf(p.env, template, p.Now)
	if !end.IsZero() && !p.Now.Before(noticeOf(p.env, end)) {
		gitOpsTool, err = kube.KeptBy(ctx, p.Client.Live, p.env)
		if err != nil {
			return false, health.Unobserved("Environment "+p.env.Name, err)
		}
	}
	if !p.recordExpiry(end, gitOpsTool) {
		status.Suspended = power.Release(status.Suspended, lifetimeActor)
		return false, nil
	}
	if gitOpsTool == "" {
		return true, p.expire(ctx)
	}
	override := v1alpha1.Override{Actor: lifetimeActor, Reason: "its lifetime has ended"}
	if !slices.Contains(status.Suspended, override) {
		status.Suspended = power.WithOverride(status.Suspended, override)
	}
	return false, nil
}

// noticeOf returns when the Expiring condition appears for an Environment that expires at end.
func noticeOf(env *v1alpha1.Environment, end time.Time) time.Time {
	return end.Add(-min(end.Sub(env.CreationTimestamp.Time)/4, maxNotice))
}

// recordExpiry writes the expiry to status, and reports whether it has passed. gitOpsTool names the tool that would
// recreate the Environment, if any.
func (p *pass) recordExpiry(end time.Time, gitOpsTool string) (expired bool) {
	env := p.env
	notice := noticeOf(env, end)
	switch {
	case end.IsZero() || p.Now.Before(notice):
		meta.RemoveStatusCondition(&env.Status.Conditions, v1alpha1.ConditionExpiring)
	case gitOpsTool != "":
		p.Conditions().Set(v1alpha1.ConditionExpiring, true, v1alpha1.ReasonKeptInGit,
			fmt.Sprintf(
				"from %s it is stopped, and not deleted, since %s would make it again with no data; "+
					"remove it there, or run: dormouse env extend -n %s %s --by 1d",
				stamp(end), gitOpsTool, env.Namespace, env.Name))
	default:
		p.Conditions().Set(v1alpha1.ConditionExpiring, true, v1alpha1.ReasonExpiresSoon,
			fmt.Sprintf("it will be deleted with its data at %s; to keep it longer, run: dormouse env extend -n %s %s --by 1d",
				stamp(end), env.Namespace, env.Name))
	}
	env.Status.ExpiresAt = nil
	if end.IsZero() {
		return false
	}
	env.Status.ExpiresAt = &metav1.Time{Time: end}
	p.RequeueAfter(notice.Sub(p.Now))
	p.RequeueAfter(end.Sub(p.Now))
	return !p.Now.Before(end)
}

// recordExpiring records a warning Event when the Expiring condition appears, and again whenever its message changes.
func recordExpiring(p *basePass) {
	was := meta.FindStatusCondition(p.Stored.Status.Conditions, v1alpha1.ConditionExpiring)
	is := meta.FindStatusCondition(p.Object.Status.Conditions, v1alpha1.ConditionExpiring)
	if is != nil && (was == nil || was.Message != is.Message) {
		p.Event(corev1.EventTypeWarning, is.Reason, is.Message)
	}
}

// expire deletes the Environment, and leaves its members to the garbage collector. The precondition makes the deletion
// fail if the lifetime was extended in the meantime.
func (p *pass) expire(ctx context.Context) error {
	unchanged := client.Preconditions{UID: &p.env.UID, ResourceVersion: &p.env.ResourceVersion}
	if err := p.Client.Delete(ctx, p.Stored, unchanged, client.PropagationPolicy(metav1.DeletePropagationBackground)); err != nil {
		return client.IgnoreNotFound(err)
	}
	p.Event(corev1.EventTypeNormal, v1alpha1.ReasonExpired, "its lifetime ended at "+stamp(p.env.Status.ExpiresAt.Time))
	return nil
}
