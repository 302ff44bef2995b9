package power

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/driver"
)

// RecordEvents records what a pass has changed in the power fields of status, and counts a wake.
func RecordEvents[T v1alpha1.Sleepable](pass *driver.Pass[T]) {
	was := pass.Stored.GetPowerStatus()
	is := pass.Object.GetPowerStatus()

	// The gateway has limited the rate of these.
	for _, refusal := range is.Refusals {
		same := func(old v1alpha1.Refusal) bool { return old.Client == refusal.Client && old.Time.Equal(&refusal.Time) }
		if !slices.ContainsFunc(was.Refusals, same) {
			pass.Event(corev1.EventTypeWarning, "ClientRefused", refusal.Client+" was refused: "+refusal.Remedy)
		}
	}

	// The driver records a failure, from the Ready condition.
	if was.State != "" && was.State != is.State && is.State != v1alpha1.StateFailed {
		pass.Event(corev1.EventTypeNormal, string(is.State), is.Why)
	}
	if is.LastWake != nil && !equality.Semantic.DeepEqual(was.LastWake, is.LastWake) {
		wakes.WithLabelValues(children.KindOf(pass.Object), string(is.LastWake.Cause)).Inc()
	}

	// For these two reasons it stays awake until its owner acts.
	awake := driver.NewReason(pass.Stored, pass.Object, v1alpha1.ConditionAwake)
	if awake != nil && (awake.Reason == v1alpha1.ReasonSleepUnsafe || awake.Reason == v1alpha1.ReasonOtherService) {
		pass.Event(corev1.EventTypeWarning, awake.Reason, awake.Message)
	}
}
