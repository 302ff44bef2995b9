package power

import (
	"time"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// refusalShown is how long status shows a refused client.
const refusalShown = time.Hour

// noteRefusals copies the recent refusals of route, which may be nil, into status. It returns how long it is until the
// oldest expires.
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
