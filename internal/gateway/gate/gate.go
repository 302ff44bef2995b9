// Package gate is one replica's side of the race between a sleep and a connection.
//
// One lock covers both admitting a connection and agreeing to a sleep, so each
// connection either comes first and vetoes the sleep, or comes second and is held.
package gate

import (
	"math"
	"net/netip"
	"sync"
	"time"

	"k8s.io/utils/clock"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/control"
)

// Meter measures the use of one open connection.
type Meter interface {
	// Activity returns when the connection was last active, and whether it counts as use at all.
	Activity() (last time.Time, isUse bool)
	// Cut ends the connection. It must not block.
	Cut()
}

// RequestMeter is the Meter of a connection that may carry HTTP requests.
type RequestMeter interface {
	Meter
	// IsIdle reports whether the connection has no active request under way. It then does not count as open.
	IsIdle() bool
	// Park makes the connection pass the gate again before its next request. A request that has got past Park is visible
	// to any later call of IsIdle and Activity.
	Park()
	// Visitor returns the client that a proxy named in the latest active request, if there is one.
	Visitor() netip.Addr
}

// State is what a gate does with a new connection.
type State int

// The states.
const (
	// Open lets the connection through.
	Open State = iota
	// Closed holds the connection, and the caller should request a wake.
	Closed
	// Stopped refuses the connection.
	Stopped
)

// Gate tracks the use of one target.
type Gate struct {
	clock clock.PassiveClock

	mu    sync.Mutex
	phase v1alpha1.Phase
	epoch int64
	// agreed is the latest epoch whose sleep this replica has agreed to. It can be ahead of epoch, because the
	// controller's request can arrive before the WakeRoute's watch event.
	agreed  int64
	held    int
	open    map[*Session]Meter
	lastUse time.Time
	source  string
	// watchedSince is the time since which all use is known, to this replica or to those whose history it has merged.
	watchedSince time.Time
}

// New returns a gate that is stopped until its first Update. It knows of no earlier use, so its idle timer starts now,
// unless MergeHistory brings an older record from another replica.
func New(clock clock.PassiveClock) *Gate {
	return &Gate{clock: clock, phase: v1alpha1.PhaseStopped, watchedSince: clock.Now()}
}

// Update sets the phase and epoch from the WakeRoute. In a phase in which the backend is shut down, it cuts the
// connections that are still open.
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

// knownUse returns the recorded use. Unlike usage, it does not assume that the target was in use before watchedSince.
func (g *Gate) knownUse(now time.Time) control.Usage {
	// If lastUse is zero, Sub saturates at the longest possible duration.
	usage := control.Usage{Held: g.held, IdleFor: now.Sub(g.lastUse), SilentFor: math.MaxInt64, Source: g.source}
	for session, meter := range g.open {
		open := 1
		if requests, ok := meter.(RequestMeter); ok && requests.IsIdle() {
			open = 0
		}
		if last, isUse := meter.Activity(); isUse && !session.Passive {
			usage = usage.Merge(control.Usage{Open: open, IdleFor: now.Sub(last), SilentFor: now.Sub(last), Source: session.name(meter)})
		}
	}
	return usage
}

// History returns what another replica needs to continue this one's idle timer. ok is false if the timer is not
// running, because the target is neither awake nor draining.
func (g *Gate) History() (history control.History, ok bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := g.clock.Now()
	return control.History{
		UnusedFor:  g.knownUse(now).IdleFor,
		WatchedFor: now.Sub(g.watchedSince),
	}, g.phase == v1alpha1.PhaseAwake || g.phase == v1alpha1.PhaseDraining
}

// MergeHistory combines another replica's history with this one's.
func (g *Gate) MergeHistory(history control.History) {
	// A use that this replica has shared comes back from the others, later by the time that it spent in transit.
	// Ignoring small differences keeps lastUse from creeping forward.
	const transitSlack = time.Second
	g.mu.Lock()
	defer g.mu.Unlock()
	now := g.clock.Now()
	if history.UnusedFor < now.Sub(g.lastUse)-transitSlack {
		g.lastUse = now.Add(-history.UnusedFor)
	}
	if history.WatchedFor > now.Sub(g.watchedSince) {
		g.watchedSince = now.Add(-history.WatchedFor)
	}
}

// Drain answers the controller's request to sleep. It either vetoes the sleep, or agrees and closes the gate.
func (g *Gate) Drain(drain control.Drain) (agreed bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	// The request of a former leader can arrive after its drain was cancelled.
	if drain.Epoch < g.epoch || drain.Epoch == g.epoch && g.phase != v1alpha1.PhaseDraining {
		return false
	}
	inUse := func() bool { return g.held > 0 || !drain.Force && g.usage().UntilIdle(drain.Limits) > 0 }
	if inUse() {
		return false
	}
	// A request on an open connection does not take the lock. So stop new ones, and then look again.
	for _, meter := range g.open {
		if requests, ok := meter.(RequestMeter); ok {
			requests.Park()
		}
	}
	if inUse() {
		return false
	}
	g.agreed = max(g.agreed, drain.Epoch)
	return true
}

// Session is one connection at a gate. It is held, open, or neither.
type Session struct {
	// Source names the client, for status. No field may change while the session is held or open.
	Source string
	// Visitor is the client that a proxy named in the request with which the session began, if it named one.
	Visitor netip.Addr
	// Passive sessions pass an open gate, and never count as use.
	Passive bool

	held bool
}

// Name returns the session's client, for status.
func (s *Session) Name() string { return s.name(nil) }

func (s *Session) name(meter Meter) string {
	visitor := s.Visitor
	if requests, ok := meter.(RequestMeter); ok && requests.Visitor().IsValid() {
		visitor = requests.Visitor()
	}
	if !visitor.IsValid() {
		return s.Source
	}
	return visitor.String() + " through " + s.Source
}

// Open lets session through, if the gate is open and has been since State returned epoch. A backend that was chosen
// before a sleep is being shut down, even if the gate has opened again.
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

// Hold marks session as a held connection. Drain vetoes every sleep while there is one.
func (g *Gate) Hold(session *Session) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.open, session)
	if !session.held {
		session.held = true
		g.source = session.Name()
		g.held++
	}
}

// CancelOpen undoes an Open whose dial failed, without counting it as use.
func (g *Gate) CancelOpen(session *Session) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.open, session)
}

// Leave removes session from the gate, and records its last use.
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
		g.lastUse, g.source = last, session.name(meter)
	}
}
