package power

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// refusalShown is how long status shows a refused client.
const refusalShown = time.Hour

// noteRefusals copies the recent refusals of route, which may be nil, and returns when the oldest lapses.
func noteRefusals(status *v1alpha1.PowerStatus, route *v1alpha1.WakeRoute, now time.Time) (recheck time.Duration) {
	status.Refusals = nil
	if route == nil {
		return 0
	}
	for _, refusal := range route.Status.Refusals {
		if left := refusal.Time.Add(refusalShown).Sub(now); left > 0 {
			status.Refusals = append(status.Refusals, refusal)
			recheck = health.Soonest(recheck, left)
		}
	}
	return recheck
}

// announceRefusals makes an event of each new refusal. The gateway has limited their rate.
func (g *Governor) announceRefusals(target v1alpha1.Sleeper, was *v1alpha1.PowerStatus) {
	for _, refusal := range target.GetPowerStatus().Refusals {
		known := func(old v1alpha1.Refusal) bool { return old.Client == refusal.Client && old.Time.Equal(&refusal.Time) }
		if !slices.ContainsFunc(was.Refusals, known) {
			g.Announce(target, corev1.EventTypeWarning, "ClientRefused", refusal.Client+" was refused: "+refusal.Remedy)
		}
	}
}
