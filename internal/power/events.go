package power

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/driver"
)

// Obstacles are the reasons of the Awake condition that keep an object awake until a user does something about them.
var Obstacles = []string{v1alpha1.ReasonSleepUnsafe, v1alpha1.ReasonOtherService, v1alpha1.ReasonUnobserved, v1alpha1.ReasonNothingWakesIt}

// RecordEvents records an event for each change that a pass has made to the power fields of status. It also counts
// wakes for the metrics.
func RecordEvents[T v1alpha1.Sleepable](pass *driver.Pass[T]) {
	was := pass.Stored.GetPowerStatus()
	is := pass.Object.GetPowerStatus()

	// The gateway already rate-limits refusals, so each new one can have an event.
	for _, refusal := range is.Refusals {
		same := func(old v1alpha1.Refusal) bool { return old.Client == refusal.Client && old.Time.Equal(&refusal.Time) }
		if !slices.ContainsFunc(was.Refusals, same) {
			pass.Event(corev1.EventTypeWarning, "ClientRefused", refusal.Client+" was refused: "+refusal.Remedy)
		}
	}

	if was.State != "" && was.State != is.State {
		pass.Event(corev1.EventTypeNormal, string(is.State), is.Why)
	}
	if is.LastWake != nil && !equality.Semantic.DeepEqual(was.LastWake, is.LastWake) {
		wakes.WithLabelValues(children.KindOf(pass.Object), string(is.LastWake.Cause)).Inc()
	}

	awake := driver.NewReason(pass.Stored, pass.Object, v1alpha1.ConditionAwake)
	if awake != nil && slices.Contains(Obstacles, awake.Reason) {
		pass.Event(corev1.EventTypeWarning, awake.Reason, awake.Message)
	}
}
