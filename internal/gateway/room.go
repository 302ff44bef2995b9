//go:build linux

package gateway

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"

	"dormouse.dev/dormouse/internal/gateway/relay"
)

// Why a held client loses its place early.
var (
	errClientLeft = errors.New("the client has left")
	errGaveWay    = errors.New("its place was needed")
)

// place is a held client's share of the room.
type place struct {
	target *target
	// end ends the client's wait.
	end context.CancelCauseFunc
	// halfClosed and vacated are guarded by the room's lock.
	halfClosed, vacated bool
}

// room bounds the held clients. One that has half-closed may well have left, so it gives way to one that has not.
type room struct {
	*quota

	mu sync.Mutex
	// yielding has the places of half-closed clients, oldest first.
	yielding []*place
}

// enter reports whether there is room for p, having made some if it could.
func (r *room) enter(p *place, bound share, mayDisplace bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.take(p.target, bound) {
		return true
	}
	if !mayDisplace {
		return false
	}
	at := slices.IndexFunc(r.yielding, r.inTheWay(p.target, bound))
	if at < 0 {
		return false
	}
	displaced := r.yielding[at]
	r.vacate(displaced)
	displaced.end(errGaveWay)
	return r.take(p.target, bound)
}

// inTheWay returns a test for the places that count against the narrowest bound that t has reached.
func (r *room) inTheWay(t *target, bound share) func(*place) bool {
	ofTarget, ofNamespace := r.counts(t)
	return func(other *place) bool {
		switch {
		case ofTarget >= bound.target:
			return other.target == t
		case ofNamespace >= bound.namespace:
			return other.target.namespace == t.namespace
		}
		return true
	}
}

func (r *room) markHalfClosed(p *place) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !p.vacated && !p.halfClosed {
		p.halfClosed = true
		r.yielding = append(r.yielding, p)
	}
}

func (r *room) leave(p *place) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.vacate(p)
}

func (r *room) vacate(p *place) {
	if p.vacated {
		return
	}
	p.vacated = true
	r.give(p.target)
	if p.halfClosed {
		r.yielding = slices.DeleteFunc(r.yielding, func(other *place) bool { return other == p })
	}
}

// hasLeft reports whether a client with that presence wants no answer. An HTTP client that closes has given up,
// and its request must not run. Other protocols may close their sending half and wait.
func (c *connection) hasLeft(presence relay.Presence) bool {
	return presence == relay.Gone || presence == relay.HalfClosed && c.port.HTTP
}

// takePlace finds room for a client that must wait. The context that it returns ends if the client leaves or gives way.
// client is nil if something else reads from it.
func (c *connection) takePlace(ctx context.Context, client net.Conn) (_ context.Context, leave func(), ok bool) {
	ctx, end := context.WithCancelCause(ctx)
	p := &place{target: c.target, end: end}
	if !c.held.enter(p, c.Limits.held(), relay.PresenceOf(client) == relay.Present) {
		end(nil)
		return ctx, nil, false
	}
	stopWatching := relay.WatchPresence(client, func(presence relay.Presence) {
		if c.hasLeft(presence) {
			end(errClientLeft)
		} else {
			c.held.markHalfClosed(p)
		}
	})
	return ctx, func() {
		stopWatching()
		c.held.leave(p)
		end(nil)
	}, true
}
