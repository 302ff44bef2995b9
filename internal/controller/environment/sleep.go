package environment

import (
	"context"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
)

// forwardSleepRequest copies the Environment's sleepRequest to each member once no awake member needs it, and clears
// the request when nothing more can sleep. Each member is asked only once, so it stays awake if a client wakes it
// again.
func (p *pass) forwardSleepRequest(ctx context.Context) {
	request := p.env.Status.SleepRequest
	underWay := false
	for _, m := range p.members {
		if request == nil || !m.sleeps() || !m.Awake {
			continue
		}
		status := m.sleepable.GetPowerStatus()
		switch {
		case status.SleepRequest != nil || m.in(v1alpha1.StateFallingAsleep):
			underWay = true
		case m.SleepAsked:
			// It has been asked already.
		case neededBy(ctx, p.Client, p.Stored, m.Name) != "":
			// The member decides from the Environment's stored status, and would drop the request while that says it is needed.
			// If the status that is about to be written no longer says so, ask in the next reconcile.
			underWay = underWay || neededBy(ctx, p.Client, p.env, m.Name) == ""
		case p.watched[kindIn(m.MemberRef)] != nil:
			status.SleepRequest = request
			underWay = true
			err := p.Client.Status().Update(ctx, m.sleepable, children.FieldOwner)
			p.Report.Add(err)
			m.SleepAsked = err == nil
		}
	}
	if !underWay {
		p.env.Status.SleepRequest = nil
		for _, m := range p.members {
			m.SleepAsked = false
		}
	}
}
