package power

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// Unexpired returns the overrides that have not expired at now.
func Unexpired(overrides []v1alpha1.Override, now time.Time) (kept []v1alpha1.Override) {
	for _, override := range overrides {
		if override.Until == nil || override.Until.After(now) {
			kept = append(kept, override)
		}
	}
	return kept
}

// WithOverride returns overrides with entry added. It replaces any earlier entry of the same actor.
func WithOverride(overrides []v1alpha1.Override, entry v1alpha1.Override) []v1alpha1.Override {
	return append(Release(overrides, entry.Actor), entry)
}

// Release returns overrides without actor's entry.
func Release(overrides []v1alpha1.Override, actor string) []v1alpha1.Override {
	return slices.DeleteFunc(slices.Clone(overrides), func(o v1alpha1.Override) bool { return o.Actor == actor })
}

// Until returns the expiry of an override that lasts for length, or nil if length is zero. It rounds up, because the
// API stores whole seconds.
func Until(now time.Time, length time.Duration) *metav1.Time {
	if length == 0 {
		return nil
	}
	return new(metav1.NewTime(now.Add(length + time.Second - 1).Truncate(time.Second)))
}
