package environment

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

func (m *member) in(states ...v1alpha1.State) bool { return slices.Contains(states, m.State) }

func (m *member) resting() bool { return m.in(v1alpha1.StateAsleep, v1alpha1.StateFallingAsleep) }

func (m *member) sleeps() bool { return m.sleepable != nil && m.sleepable.GetPowerSpec().Sleep != nil }

// suspendedByEnvironment reports whether the member still has its Environment's override. After a resume, that lasts
// until the member is reconciled.
func (m *member) suspendedByEnvironment() bool {
	return m.sleepable != nil &&
		slices.ContainsFunc(m.sleepable.GetPowerStatus().Suspended, func(entry v1alpha1.Override) bool {
			return entry.Actor == environmentActor
		})
}

// whyNotAsleep returns what keeps an awake member from sleeping, other than use or another member's need, or "".
func (m *member) whyNotAsleep() string {
	if m.sleepable == nil {
		return ""
	}
	awake := meta.FindStatusCondition(m.sleepable.GetCommonStatus().Conditions, v1alpha1.ConditionAwake)
	if awake == nil || awake.Status != metav1.ConditionTrue {
		return ""
	}
	switch awake.Reason {
	case v1alpha1.ReasonInUse, v1alpha1.ReasonUnused, v1alpha1.ReasonNeeded:
		return ""
	}
	return awake.Message
}

// lastWake returns the member's latest wake, or the zero value.
func (m *member) lastWake() v1alpha1.Wake {
	if m.sleepable == nil {
		return v1alpha1.Wake{}
	}
	return *cmp.Or(m.sleepable.GetPowerStatus().LastWake, &v1alpha1.Wake{})
}

// where returns the members for which matches is true.
func where(members []*member, matches func(*member) bool) []*member {
	return slices.DeleteFunc(slices.Clone(members), func(m *member) bool { return !matches(m) })
}

func names(members []*member) string {
	listed := make([]string, len(members))
	for i, m := range members {
		listed[i] = m.Name
	}
	return health.Some(listed)
}

// summarize derives the Environment's state from its members. own is the decision from its own spec and overrides, and
// was is its previous state.
func summarize(own power.Decision, was v1alpha1.State, members []*member) (power.Decision, power.Outcome) {
	resting := where(members, (*member).resting)
	awake := where(members, func(m *member) bool { return m.Awake && !m.resting() })
	// A member that was woken because another needs it may update its status before that other does.
	// Stay Asleep until the other reports too, so that the wake is attributed to its real cause.
	forSibling := func(m *member) bool {
		return slices.ContainsFunc(resting, func(other *member) bool { return m.lastWake().By == nameOfMember(other.MemberRef) })
	}
	if was == v1alpha1.StateAsleep &&
		len(where(awake, func(m *member) bool { return m.in(v1alpha1.StateWaking) && forSibling(m) })) == len(awake) {
		awake = nil
	}
	if own.Mode != power.Stopped && slices.ContainsFunc(members, (*member).suspendedByEnvironment) {
		own = power.Decision{Mode: power.Stopped, Reason: v1alpha1.ReasonSuspended, Message: "it is being resumed"}
	}
	switch {
	case own.Mode == power.Stopped:
		running := where(members, func(m *member) bool {
			return m.sleepable != nil && !m.in(v1alpha1.StateStopped, v1alpha1.StateCompleted)
		})
		return own, outcomeOfStop(running)
	case keepsAllAwake(own):
	case len(awake) == 0 && len(resting) > 0:
		decision := power.Decision{
			Mode:    power.Asleep,
			Reason:  v1alpha1.ReasonIdle,
			Message: health.Count(len(resting), "member") + " asleep",
		}
		if last := resting[len(resting)-1].sleepable; last != nil {
			if why := meta.FindStatusCondition(last.GetCommonStatus().Conditions, v1alpha1.ConditionAwake); why != nil {
				decision.Reason = why.Reason
				decision.Message = why.Message
			}
		}
		return decision, outcomeOfStop(where(resting, func(m *member) bool { return m.Awake }))
	case len(awake) > 0 && slices.ContainsFunc(members, (*member).sleeps):
		own.Reason = v1alpha1.ReasonInUse
		own.Message = "awake: " + names(awake)
		own.Wake = v1alpha1.Wake{Cause: v1alpha1.WakeByNeed, By: "its member " + awake[0].Name}
		if stuck := where(awake, func(m *member) bool { return m.whyNotAsleep() != "" }); len(stuck) > 0 {
			own.Message += "; " + stuck[0].Name + ": " + stuck[0].whyNotAsleep()
		}
		if len(resting) > 0 {
			own.Message += "; asleep: " + names(resting)
		}
		for _, m := range awake {
			if wake := m.lastWake(); wake.Cause != "" && wake.Cause != v1alpha1.WakeByNeed {
				own.Wake = wake
			}
		}
	default:
		own.Reason = v1alpha1.ReasonAlwaysOn
		own.Message = "sleep is off"
	}
	if was == v1alpha1.StateStopped && !keepsAllAwake(own) {
		own.Wake = v1alpha1.Wake{Cause: v1alpha1.WakeByResume}
	}
	starting := len(members) == 0 || slices.ContainsFunc(members, func(m *member) bool {
		return m.in(v1alpha1.StatePending, v1alpha1.StateStarting, v1alpha1.StateWaking, v1alpha1.StateFailed) ||
			keepsAllAwake(own) && m.resting()
	})
	if starting {
		return own, power.Outcome{State: v1alpha1.StateStarting}
	}
	dozing := where(awake, func(m *member) bool { return m.in(v1alpha1.StateDozing) })
	if len(dozing) > 0 && len(dozing) == len(awake) {
		return own, power.Outcome{State: v1alpha1.StateDozing}
	}
	return own, power.Outcome{State: v1alpha1.StateRunning}
}

// outcomeOfStop describes a sleep or a stop, which is complete once no member is running.
func outcomeOfStop(running []*member) power.Outcome {
	if len(running) > 0 {
		return power.Outcome{Backend: power.BackendTerminating}
	}
	return power.Outcome{Backend: power.BackendGone}
}

// refusalsOf returns the latest refusals of all members, newest first.
func refusalsOf(members []*member) (all []v1alpha1.Refusal) {
	for _, m := range where(members, func(m *member) bool { return m.sleepable != nil }) {
		for _, refusal := range m.sleepable.GetPowerStatus().Refusals {
			refusal.Remedy = "at the member " + m.Name + ", " + refusal.Remedy
			all = append(all, refusal)
		}
	}
	slices.SortStableFunc(all, func(a, b v1alpha1.Refusal) int { return b.Time.Compare(a.Time.Time) })
	return all[:min(len(all), v1alpha1.MaxRefusals)]
}

// longer compares two values of spec.sleep.after, of which the first may be unset.
func longer(a, b v1alpha1.Duration) v1alpha1.Duration {
	if a == "" || power.SleepsAfter(b) > power.SleepsAfter(a) {
		return b
	}
	return a
}

// describe sets the Environment's overall status from its members.
func (p *pass) describe(own power.Decision) {
	status := &p.env.Status
	status.Address = ""
	status.SleepsAfter = ""
	url := ""
	for _, m := range p.members {
		if m.failed {
			p.Report.Add(health.Stalled(v1alpha1.ReasonMemberFailed, "member %s: %s", m.Name, m.Why))
		} else if !m.Ready {
			p.Report.Add(health.Waiting(v1alpha1.ReasonRollingOut, "member %s: %s", m.Name, m.Why))
		}
		if m.sleeps() {
			status.SleepsAfter = longer(status.SleepsAfter, m.sleepable.GetPowerSpec().Sleep.After)
		}
		url = cmp.Or(url, m.URL)
		status.Address = cmp.Or(url, m.Address, status.Address)
	}
	status.Refusals = refusalsOf(p.members)
	decision, outcome := summarize(own, status.State, p.members)
	outcome.TimesWakes = true
	outcome.ReadyReason = v1alpha1.ReasonMembersReady
	outcome.ReadyMessage = health.Count(len(p.members), "member") + " ready"
	verdict := power.Verdict{Decision: decision, Depth: decision.Mode.Depth()}
	power.Describe(p.env, verdict, outcome, p.Report.Worst(), p.Now)
}
