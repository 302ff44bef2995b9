// Package gate is one replica's side of the race between a sleep and a connection.
//
// One lock covers both admitting a connection and agreeing to a sleep, so each
// connection either comes first and vetoes the sleep, or comes second and is held.
package gate

import (
	"math"
	"sync"
	"time"

	"k8s.io/utils/clock"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/control"
)

// Meter says what counts as use of one open connection.
type Meter interface {
	// Activity returns when the connection was last active, and whether it counts at all.
	Activity() (last time.Time, isUse bool)
	// Cut ends the connection. It must not block.
	Cut()
}

// State is what a gate does with a new connection.
type State int

// The states.
const (
	// Open lets it through.
	Open State = iota
	// Closed holds it, and a wake should be asked for.
	Closed
	// Stopped refuses it.
	Stopped
)

// Gate tracks the use of one target.
type Gate struct {
	clock clock.PassiveClock

	mu    sync.Mutex
	phase v1alpha1.Phase
	epoch int64
	// agreed is the latest epoch whose sleep this replica agreed to. The question can come before the phase does.
	agreed  int64
	held    int
	open    map[*Session]Meter
	lastUse time.Time
	source  string
	// watchedSince is how far back this replica, with those that it has heard from, knows of all use.
	watchedSince time.Time
}

// New returns a gate that is stopped until its first Update. It knows of no earlier use, so its idle clock starts now,
// unless it hears more from another replica.
func New(clock clock.PassiveClock) *Gate {
	return &Gate{clock: clock, phase: v1alpha1.PhaseStopped, watchedSince: clock.Now()}
}

// Update takes the phase from the WakeRoute. Once the backend is going, what is still open is cut.
func (g *Gate) Update(phase v1alpha1.Phase, epoch int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.phase, g.epoch = phase, epoch
	if phase == v1alpha1.PhaseAsleep || phase == v1alpha1.PhaseStopped {
		for _, meter := range g.open {
			meter.Cut()
		}
		g.open = nil
	}
}

// State returns the state, and the epoch that a wake request must name.
func (g *Gate) State() (State, int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.state(), max(g.epoch, g.agreed)
}

func (g *Gate) state() State {
	switch {
	case g.agreed > g.epoch:
		return Closed
	case g.phase == v1alpha1.PhaseAwake:
		return Open
	case g.phase == v1alpha1.PhaseStopped:
		return Stopped
	}
	return Closed
}

// Usage returns what this replica knows of the target's use.
func (g *Gate) Usage() control.Usage {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.usage()
}

func (g *Gate) usage() control.Usage {
	now := g.clock.Now()
	usage := g.knownUse(now)
	usage.IdleFor = min(usage.IdleFor, now.Sub(g.watchedSince))
	return usage
}

// knownUse is usage, taking no account of what may have happened before anyone watched.
func (g *Gate) knownUse(now time.Time) control.Usage {
	// With no last use, the difference is the longest duration there is.
	usage := control.Usage{Held: g.held, IdleFor: now.Sub(g.lastUse), SilentFor: math.MaxInt64, Source: g.source}
	for session, meter := range g.open {
		if last, isUse := meter.Activity(); isUse && !session.Passive {
			usage = usage.Merge(control.Usage{Open: 1, IdleFor: now.Sub(last), SilentFor: now.Sub(last), Source: session.Source})
		}
	}
	return usage
}

// History returns what another replica needs in order to carry this one's idle clock on. ok is false if no clock runs.
func (g *Gate) History() (history control.History, ok bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := g.clock.Now()
	return control.History{
		UnusedFor:  g.knownUse(now).IdleFor,
		WatchedFor: now.Sub(g.watchedSince),
	}, g.phase == v1alpha1.PhaseAwake || g.phase == v1alpha1.PhaseDraining
}

// Hear takes in another replica's history.
func (g *Gate) Hear(history control.History) {
	// A use comes back from the others later by the time that it took to send. This keeps it from creeping forward.
	const echo = time.Second
	g.mu.Lock()
	defer g.mu.Unlock()
	now := g.clock.Now()
	if history.UnusedFor < now.Sub(g.lastUse)-echo {
		g.lastUse = now.Add(-history.UnusedFor)
	}
	if history.WatchedFor > now.Sub(g.watchedSince) {
		g.watchedSince = now.Add(-history.WatchedFor)
	}
}

// Drain either vetoes a sleep, or agrees to it and from then on lets nobody through.
func (g *Gate) Drain(drain control.Drain) (agreed bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	// An old leader's question can arrive after its drain was called off.
	if drain.Epoch < g.epoch || drain.Epoch == g.epoch && g.phase != v1alpha1.PhaseDraining {
		return false
	}
	if g.held > 0 || !drain.Force && g.usage().UntilIdle(drain.Limits) > 0 {
		return false
	}
	g.agreed = max(g.agreed, drain.Epoch)
	return true
}

// Session is one connection at a gate. It is held, open, or neither.
type Session struct {
	Source string
	// Passive sessions are let through an open gate, and never count.
	Passive bool

	held bool
}

// Open lets session through, if the gate is open and has stayed so since State returned epoch.
// A backend that was chosen before a sleep is doomed, even if the gate has opened again.
func (g *Gate) Open(session *Session, meter Meter, epoch int64) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.state() != Open || g.epoch != epoch {
		return false
	}
	g.release(session)
	if g.open == nil {
		g.open = map[*Session]Meter{}
	}
	g.open[session] = meter
	return true
}

// Hold makes session wait. No sleep is agreed to while any does.
func (g *Gate) Hold(session *Session) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.open, session)
	if !session.held {
		session.held = true
		g.source = session.Source
		g.held++
	}
}

// Withdraw takes back an Open that led nowhere, without counting it as use.
func (g *Gate) Withdraw(session *Session) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.open, session)
}

// Leave ends session.
func (g *Gate) Leave(session *Session) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.release(session)
}

func (g *Gate) release(session *Session) {
	if session.held {
		session.held = false
		g.lastUse = g.clock.Now()
		g.held--
	}
	meter, ok := g.open[session]
	if !ok {
		return
	}
	delete(g.open, session)
	if last, isUse := meter.Activity(); isUse && !session.Passive && last.After(g.lastUse) {
		g.lastUse, g.source = last, session.Source
	}
}
