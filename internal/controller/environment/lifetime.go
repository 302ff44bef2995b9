package environment

import (
	"cmp"
	"fmt"
	"time"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/lifetime"
)

// expiryOf returns when env expires, or the zero time for never. template is nil if it does not exist.
func expiryOf(env *v1alpha1.Environment, template *v1alpha1.EnvironmentTemplate, now time.Time) time.Time {
	var limits v1alpha1.EnvironmentTemplateSpec
	if template != nil {
		limits = template.Spec
	}
	created := env.CreationTimestamp.Time
	terms := lifetime.Terms{
		Due:           lifetime.After(created, cmp.Or(env.Spec.TTL, limits.TTL, limits.MaxTTL)),
		ExtendedUntil: env.Spec.ExtendedUntil,
		Latest:        lifetime.After(created, limits.MaxTTL),
		Published:     env.Status.ExpiresAt,
		InUse:         len(env.Status.Members) > 0,
	}
	if template == nil && terms.Published != nil {
		terms.Due = terms.Published.Time
	}
	return terms.End(now)
}

func lifeOf(env *v1alpha1.Environment, template *v1alpha1.EnvironmentTemplate, now time.Time) lifetime.Life {
	return lifetime.Life{
		Start:  env.CreationTimestamp.Time,
		End:    expiryOf(env, template, now),
		Status: &env.Status.LifetimeStatus,
		Remedy: fmt.Sprintf("run: dormouse env extend -n %s %s --by 1d", env.Namespace, env.Name),
	}
}
