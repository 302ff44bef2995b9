package gate_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	clocktesting "k8s.io/utils/clock/testing"
	"pgregory.net/rapid"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/gateway/gate"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/power/control"
)

// This file runs the real gate of each replica against the controller's real Step, in a model
// of the cluster where every watch lags, messages arrive late, and old leaders carry on acting.

var limits = control.Limits{After: time.Minute, SilenceLimit: 1000 * time.Hour}

// stored is one version of the WakeRoute.
type stored struct {
	v1alpha1.Gate
	request *v1alpha1.WakeRequest
}

type pod struct {
	uid         types.UID
	terminating bool
}

type replica struct {
	gate *gate.Gate
	// route and pods are how far its two watches have come.
	route, pods int
}

type connection struct {
	session gate.Session
	replica *replica
	began   time.Time
	// pod is empty while it is held.
	pod types.UID
	cut bool
}

func (c *connection) Activity() (time.Time, bool) { return c.began, true }
func (c *connection) Cut()                        { c.cut = true }

// leader works from what it last read, and does not know that it has been replaced.
type leader struct {
	route, scale int
	agreed       map[*replica]bool
	vetoed       bool
}

type world struct {
	clock       *clocktesting.FakePassiveClock
	routes      []stored
	pods        [][]pod
	replicas    []*replica
	leaders     []*leader
	connections []*connection
	// scaledUp is the Deployment's spec, and scaleVersion its resource version.
	scaledUp     bool
	scaleVersion int
	sleeps       int
}

func last[T any](history []T) T { return history[len(history)-1] }

func newWorld() *world {
	w := &world{
		clock: clocktesting.NewFakePassiveClock(time.Unix(0, 0)), scaledUp: true, pods: [][]pod{{{uid: "first"}}},
		routes: []stored{{Gate: v1alpha1.Gate{Phase: v1alpha1.PhaseAwake}}}, leaders: []*leader{{}},
	}
	w.replicas = []*replica{w.newReplica(), w.newReplica()}
	w.read(w.leaders[0])
	return w
}

func (w *world) newReplica() *replica {
	r := &replica{gate: gate.New(w.clock), route: len(w.routes) - 1, pods: len(w.pods) - 1}
	r.gate.Update(last(w.routes).Phase, last(w.routes).Epoch)
	return r
}

func (w *world) seeRoute(r *replica) {
	r.route = min(r.route+1, len(w.routes)-1)
	r.gate.Update(w.routes[r.route].Phase, w.routes[r.route].Epoch)
}

// try does what a replica does for a client that is not through yet.
func (w *world) try(c *connection) {
	if c.pod != "" {
		return
	}
	r := c.replica
	state, epoch := r.gate.State()
	if state == gate.Open {
		for _, p := range w.pods[r.pods] {
			gone := !slices.ContainsFunc(last(w.pods), func(now pod) bool { return now.uid == p.uid })
			if !p.terminating && !gone && !slices.Contains(w.routes[r.route].Retired, p.uid) && r.gate.Open(&c.session, c, epoch) {
				c.pod = p.uid
				return
			}
		}
	}
	r.gate.Hold(&c.session)
	if seen := w.routes[r.route].request; state == gate.Closed && (seen == nil || seen.Epoch < epoch) {
		// The patch has no lock, so a replica that lags can overwrite a later request.
		w.routes = append(w.routes, stored{last(w.routes).Gate, &v1alpha1.WakeRequest{Epoch: epoch}})
	}
}

func (w *world) read(l *leader) {
	*l = leader{route: len(w.routes) - 1, scale: w.scaleVersion, agreed: map[*replica]bool{}}
}

func (w *world) ask(l *leader, r *replica) {
	if route := w.routes[l.route]; route.Phase == v1alpha1.PhaseDraining {
		l.agreed[r] = r.gate.Drain(control.Drain{Epoch: route.Epoch, Limits: limits})
		l.vetoed = l.vetoed || !l.agreed[r]
	}
}

// step stores the next gate. With suspects, it starts a drain whatever the use, as stale usage could make it.
func (w *world) step(l *leader, suspects bool) {
	route := w.routes[l.route]
	seen := power.Seen{Request: route.request}
	if !w.scaledUp {
		seen.State = power.BackendTerminating
	}
	for _, p := range last(w.pods) {
		if p.terminating {
			seen.Terminating = append(seen.Terminating, p.uid)
		} else {
			seen.State = power.BackendStarted
		}
	}
	// A replica that started after the drain was recorded is closed already, and one that died carries nothing.
	everyone := !slices.ContainsFunc(w.replicas, func(r *replica) bool { return !l.agreed[r] })
	if l.vetoed {
		seen.Answer = power.Busy
	} else if route.Phase == v1alpha1.PhaseAwake && suspects || route.Phase == v1alpha1.PhaseDraining && everyone {
		seen.Answer = power.Idle
	}
	next, _ := power.Step(route.Gate, power.Inputs{Now: w.clock.Now(), Spec: v1alpha1.PowerSpec{Sleep: &v1alpha1.SleepSpec{}}}, seen)
	if l.route == len(w.routes)-1 && !equality.Semantic.DeepEqual(next, route.Gate) {
		if next.Phase == v1alpha1.PhaseAsleep {
			w.sleeps++
		}
		w.routes = append(w.routes, stored{next, route.request})
		w.read(l)
	}
}

// scale acts on the gate as the leader read it, under the Deployment's optimistic lock alone.
func (w *world) scale(l *leader) {
	if run := power.DepthOf(w.routes[l.route].Gate) == power.DepthRunning; run != w.scaledUp && l.scale == w.scaleVersion {
		w.scaledUp = run
		w.scaleVersion++
	}
}

// kubernetes makes one move towards the scale.
func (w *world) kubernetes() {
	pods := slices.Clone(last(w.pods))
	switch live := slices.IndexFunc(pods, func(p pod) bool { return !p.terminating }); {
	case live >= 0 && !w.scaledUp:
		pods[live].terminating = true
	case live < 0 && w.scaledUp:
		pods = append(pods, pod{uid: types.UID(fmt.Sprint("pod-", len(w.pods)))})
	case len(pods) > 0 && pods[0].terminating:
		pods = pods[1:]
	default:
		return
	}
	w.pods = append(w.pods, pods)
}

func (w *world) check(t *rapid.T) {
	for _, c := range w.connections {
		if c.pod == "" {
			continue
		}
		if c.cut || last(w.routes).Phase == v1alpha1.PhaseAsleep {
			t.Fatalf("the target slept under an open connection")
		}
		if !w.scaledUp || !slices.Contains(last(w.pods), pod{uid: c.pod}) {
			t.Fatalf("a connection is open to %s, which is doomed", c.pod)
		}
	}
}

// settle lets everything catch up, with no more faults.
func (w *world) settle() {
	for range 12 {
		for _, r := range w.replicas {
			for r.pods = len(w.pods) - 1; r.route < len(w.routes)-1; {
				w.seeRoute(r)
			}
		}
		for _, c := range w.connections {
			w.try(c)
		}
		w.reconcile(last(w.leaders), false)
		w.kubernetes()
	}
}

func (w *world) reconcile(l *leader, suspects bool) {
	w.read(l)
	w.step(l, suspects)
	for _, r := range w.replicas {
		w.ask(l, r)
	}
	w.step(l, false)
	w.scale(l)
}

func (w *world) hangUp(leaving func(*connection) bool) {
	w.connections = slices.DeleteFunc(w.connections, func(c *connection) bool {
		if leaving(c) {
			c.replica.gate.Leave(&c.session)
			return true
		}
		return false
	})
}

func TestNoConnectionIsLostAndAWakeAlwaysWins(t *testing.T) {
	sleeps := 0
	run := func(t *rapid.T) {
		w := newWorld()
		anyReplica := func(t *rapid.T) *replica { return w.replicas[rapid.IntRange(0, len(w.replicas)-1).Draw(t, "replica")] }
		anyLeader := func(t *rapid.T) *leader { return w.leaders[rapid.IntRange(0, len(w.leaders)-1).Draw(t, "leader")] }
		t.Repeat(map[string]func(*rapid.T){
			"": w.check,
			"connect": func(t *rapid.T) {
				w.connections = append(w.connections, &connection{replica: anyReplica(t), began: w.clock.Now()})
				w.try(last(w.connections))
			},
			"retry": func(*rapid.T) {
				for _, c := range w.connections {
					w.try(c)
				}
			},
			"go idle": func(*rapid.T) {
				w.hangUp(func(c *connection) bool { return c.pod != "" })
				w.clock.SetTime(w.clock.Now().Add(limits.After))
			},
			"see the route": func(t *rapid.T) {
				for r, steps := anyReplica(t), rapid.IntRange(1, 6).Draw(t, "steps"); steps > 0; steps-- {
					w.seeRoute(r)
				}
			},
			"see pods":   func(t *rapid.T) { anyReplica(t).pods = len(w.pods) - 1 },
			"kubernetes": func(*rapid.T) { w.kubernetes() },
			"read":       func(t *rapid.T) { w.read(anyLeader(t)) },
			"ask":        func(t *rapid.T) { w.ask(anyLeader(t), anyReplica(t)) },
			"step":       func(t *rapid.T) { w.step(anyLeader(t), true) },
			"scale":      func(t *rapid.T) { w.scale(anyLeader(t)) },
			"reconcile":  func(t *rapid.T) { w.reconcile(anyLeader(t), true) },
			"change leader": func(*rapid.T) {
				w.leaders = []*leader{last(w.leaders), {}}
				w.read(w.leaders[1])
			},
			"replica dies": func(t *rapid.T) {
				dead := anyReplica(t)
				w.hangUp(func(c *connection) bool { return c.replica == dead })
				w.replicas[slices.Index(w.replicas, dead)] = w.newReplica()
			},
		})
		w.settle()
		w.check(t)
		for _, c := range w.connections {
			if c.pod == "" {
				t.Fatalf("a client is still held, with the gate at %+v", last(w.routes))
			}
		}
		sleeps += w.sleeps
	}
	for range 30 {
		rapid.Check(t, run)
	}
	if sleeps < 100 {
		t.Errorf("only %d sleeps happened, which is too few to prove anything", sleeps)
	}
}
