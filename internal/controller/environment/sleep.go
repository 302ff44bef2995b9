package environment

import (
	"context"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
)

// passOnSleep hands the Environment's sleepRequest to each member once nothing awake needs it, and removes
// the request when none has further to go. Each is asked once, so a client that wakes it again wins.
func (p *pass) passOnSleep(ctx context.Context) {
	request := p.env.Status.SleepRequest
	underWay := false
	for _, m := range p.members {
		if request == nil || !m.sleeps() || !m.Awake {
			continue
		}
		status := m.sleeper.GetPowerStatus()
		switch {
		case status.SleepRequest != nil || m.in(v1alpha1.StateFallingAsleep):
			underWay = true
		case m.SleepAsked:
		// A member goes by the stored status, and would drop a request that came ahead of it.
		case neededBy(ctx, p.Client, p.Stored, m.Name) != "":
			underWay = underWay || neededBy(ctx, p.Client, p.env, m.Name) == ""
		case p.watched[kindIn(m.MemberRef)] != nil:
			status.SleepRequest = request
			underWay = true
			err := p.Client.Status().Update(ctx, m.sleeper, children.FieldOwner)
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
