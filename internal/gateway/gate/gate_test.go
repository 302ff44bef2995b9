package gate_test

import (
	"testing"
	"time"

	clocktesting "k8s.io/utils/clock/testing"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/gateway/gate"
	"dormouse.dev/dormouse/internal/power/control"
)

func TestWhatVetoesADrain(t *testing.T) {
	limits := control.Limits{After: time.Minute, SilenceLimit: time.Hour}
	open := func(g *gate.Gate, c *connection) { g.Open(&c.session, c, 0) }
	for name, c := range map[string]struct {
		prepare      func(*gate.Gate, *connection)
		later        time.Duration
		force, agree bool
	}{
		"a replica that has just started":   {func(*gate.Gate, *connection) {}, time.Second, false, false},
		"a target that nobody ever visited": {func(*gate.Gate, *connection) {}, time.Minute, false, true},
		"a silent connection":               {open, 59 * time.Minute, false, false},
		"a connection silent for too long":  {open, time.Hour, false, true},
		"an open connection, when forced":   {open, 0, true, true},
		"a passive connection": {
			func(g *gate.Gate, c *connection) { c.session.Passive = true; open(g, c) },
			time.Minute,
			false,
			true,
		},
		"a held client, even when forced": {func(g *gate.Gate, c *connection) { g.Hold(&c.session) }, 2 * time.Hour, true, false},
		"a drain that has been called off": {
			func(g *gate.Gate, _ *connection) { g.Update(v1alpha1.PhaseAwake, 1) },
			time.Hour,
			false,
			false,
		},
	} {
		clock := clocktesting.NewFakePassiveClock(time.Unix(0, 0))
		g := gate.New(clock)
		g.Update(v1alpha1.PhaseAwake, 0)
		c.prepare(g, &connection{began: clock.Now()})
		clock.SetTime(clock.Now().Add(c.later))
		agreed := g.Drain(control.Drain{Epoch: 1, Limits: limits, Force: c.force})
		if state, _ := g.State(); agreed != c.agree || agreed != (state == gate.Closed) {
			t.Errorf("%s: agreed is %v with the gate in state %d, want %v", name, agreed, state, c.agree)
		}
	}
}

func TestAnIdleClockOutlivesItsReplica(t *testing.T) {
	clock := clocktesting.NewFakePassiveClock(time.Unix(0, 0))
	pass := func(length time.Duration) { clock.SetTime(clock.Now().Add(length)) }
	handOver := func(from *gate.Gate) *gate.Gate {
		to := gate.New(clock)
		to.Update(v1alpha1.PhaseAwake, 0)
		history, _ := from.History()
		to.MergeHistory(history)
		return to
	}
	first := gate.New(clock)
	first.Update(v1alpha1.PhaseAwake, 0)
	pass(10 * time.Minute)
	second := handOver(first)
	if idle := second.Usage().IdleFor; idle != 10*time.Minute {
		t.Errorf("never used, it has been idle for %s", idle)
	}

	var visit gate.Session
	second.Hold(&visit)
	second.Leave(&visit)
	pass(3 * time.Minute)
	if idle := handOver(handOver(second)).Usage().IdleFor; idle != 3*time.Minute {
		t.Errorf("after a use, it has been idle for %s", idle)
	}
}
