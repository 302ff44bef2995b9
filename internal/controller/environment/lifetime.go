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
	// An end is announced a quarter of the lifetime ahead, and at most this.
	maxNotice = 24 * time.Hour
	// grace is the least that an edit leaves an Environment that had longer.
	grace = time.Hour
	// lifetimeActor holds an Environment stopped that has expired and cannot be deleted.
	lifetimeActor = "dormouse:lifetime"
)

// endOf returns when env is deleted, or the zero time for never. template is nil if it is gone.
func endOf(env *v1alpha1.Environment, template *v1alpha1.EnvironmentTemplate, now time.Time) (end time.Time) {
	promised := cmp.Or(env.Status.ExpiresAt, &metav1.Time{}).Time
	var limits v1alpha1.EnvironmentTemplateSpec
	if template != nil {
		limits = template.Spec
	}
	if template == nil && !promised.IsZero() {
		end = promised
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
	if !promised.IsZero() {
		soonest = earlier(soonest, promised)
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

// followLifetime ends an Environment whose time has come. One that a tool would make again, empty,
// is stopped and keeps its data. Any other is deleted.
func (p *pass) followLifetime(ctx context.Context, template *v1alpha1.EnvironmentTemplate) (deleted bool, err error) {
	status := &p.env.Status
	keeper := ""
	end := endOf(p.env, template, p.Now)
	if !end.IsZero() && !p.Now.Before(noticeOf(p.env, end)) {
		keeper, err = kube.KeptBy(ctx, p.Client.Live, p.env)
		if err != nil {
			return false, health.Unobserved("Environment "+p.env.Name, err)
		}
	}
	if !p.recordEnd(end, keeper) {
		status.Suspended = power.Release(status.Suspended, lifetimeActor)
		return false, nil
	}
	if keeper == "" {
		return true, p.expire(ctx)
	}
	if hold := (v1alpha1.Override{Actor: lifetimeActor, Reason: "its lifetime has ended"}); !slices.Contains(status.Suspended, hold) {
		status.Suspended = power.WithOverride(status.Suspended, hold)
	}
	return false, nil
}

// noticeOf returns when an end is announced.
func noticeOf(env *v1alpha1.Environment, end time.Time) time.Time {
	return end.Add(-min(end.Sub(env.CreationTimestamp.Time)/4, maxNotice))
}

// recordEnd puts the end into status, and reports whether that time has come. keeper names what would make it again.
func (p *pass) recordEnd(end time.Time, keeper string) (expired bool) {
	env := p.env
	notice := noticeOf(env, end)
	switch {
	case end.IsZero() || p.Now.Before(notice):
		meta.RemoveStatusCondition(&env.Status.Conditions, v1alpha1.ConditionExpiring)
	case keeper != "":
		p.Conditions().Set(v1alpha1.ConditionExpiring, true, v1alpha1.ReasonKeptInGit,
			fmt.Sprintf(
				"from %s it is stopped, and not deleted, since %s would make it again with no data; "+
					"remove it there, or run: dormouse env extend -n %s %s --by 1d",
				stamp(end), keeper, env.Namespace, env.Name))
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

// recordExpiring records one event for each time of expiry that the Environment gets.
func recordExpiring(p *basePass) {
	was := meta.FindStatusCondition(p.Stored.Status.Conditions, v1alpha1.ConditionExpiring)
	is := meta.FindStatusCondition(p.Object.Status.Conditions, v1alpha1.ConditionExpiring)
	if is != nil && (was == nil || was.Message != is.Message) {
		p.Event(corev1.EventTypeWarning, is.Reason, is.Message)
	}
}

// expire leaves the members to the garbage collector. An extension that arrives meanwhile wins.
func (p *pass) expire(ctx context.Context) error {
	unchanged := client.Preconditions{UID: &p.env.UID, ResourceVersion: &p.env.ResourceVersion}
	if err := p.Client.Delete(ctx, p.Stored, unchanged, client.PropagationPolicy(metav1.DeletePropagationBackground)); err != nil {
		return client.IgnoreNotFound(err)
	}
	p.Event(corev1.EventTypeNormal, v1alpha1.ReasonExpired, "its lifetime ended at "+stamp(p.env.Status.ExpiresAt.Time))
	return nil
}
