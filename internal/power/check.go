package power

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// Check returns a mistake in spec that the API server's validation cannot catch, or nil.
func Check(spec *v1alpha1.PowerSpec) *health.Problem {
	if spec.Sleep == nil {
		return nil
	}
	for i, window := range spec.Sleep.AwakeDuring {
		if _, problem := LoadZone(fmt.Sprintf("spec.sleep.awakeDuring[%d].timeZone", i), window.TimeZone); problem != nil {
			return problem
		}
	}
	return CheckSources("spec.sleep.allowFrom", spec.Sleep.AllowFrom)
}

// CheckSources returns a problem that names field if one of sources has a selector that is not valid.
func CheckSources(field string, sources []v1alpha1.Source) *health.Problem {
	for i, source := range sources {
		for _, selector := range []*metav1.LabelSelector{source.NamespaceSelector, source.PodSelector} {
			if _, err := metav1.LabelSelectorAsSelector(selector); err != nil {
				return health.Stalled(v1alpha1.ReasonInvalidSelector, "%s[%d]: %v; it admits nobody until that is corrected", field, i, err)
			}
		}
	}
	return nil
}
