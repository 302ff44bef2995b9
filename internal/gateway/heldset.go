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

// The causes for which a held connection ends early.
var (
	errClientLeft = errors.New("the client has left")
	errEvicted    = errors.New("its place was needed")
)

// heldClient is the entry of one held connection in a heldSet.
type heldClient struct {
	target *target
	// end cancels the client's wait.
	end context.CancelCauseFunc
	// halfClosed and released are guarded by the heldSet's lock.
	halfClosed, released bool
}

// heldSet limits the number of held connections. A client that has half-closed has probably disconnected, so at the
// limit it is evicted in favour of one that has not.
type heldSet struct {
	*quota

	mu sync.Mutex
	// evictable lists the half-closed clients, oldest first.
	evictable []*heldClient
}

// add reports whether p fits within the limits. With mayEvict, it evicts a half-closed client if that makes p fit.
func (r *heldSet) add(p *heldClient, bound quotaLimits, mayEvict bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.acquire(p.target, bound) {
		return true
	}
	if !mayEvict {
		return false
	}
	at := slices.IndexFunc(r.evictable, r.evictionFilter(p.target, bound))
	if at < 0 {
		return false
	}
	evicted := r.evictable[at]
	r.removeLocked(evicted)
	evicted.end(errEvicted)
	return r.acquire(p.target, bound)
}

// evictionFilter returns a predicate for the clients whose eviction would help t: those that count against the
// narrowest limit that t has reached.
func (r *heldSet) evictionFilter(t *target, bound quotaLimits) func(*heldClient) bool {
	ofTarget, ofNamespace := r.counts(t)
	return func(other *heldClient) bool {
		switch {
		case ofTarget >= bound.target:
			return other.target == t
		case ofNamespace >= bound.namespace:
			return other.target.namespace == t.namespace
		}
		return true
	}
}

func (r *heldSet) markHalfClosed(p *heldClient) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !p.released && !p.halfClosed {
		p.halfClosed = true
		r.evictable = append(r.evictable, p)
	}
}

func (r *heldSet) remove(p *heldClient) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.removeLocked(p)
}

// removeLocked releases the quota of p, at most once. The caller must have locked r.mu.
func (r *heldSet) removeLocked(p *heldClient) {
	if p.released {
		return
	}
	p.released = true
	r.release(p.target)
	if p.halfClosed {
		r.evictable = slices.DeleteFunc(r.evictable, func(other *heldClient) bool { return other == p })
	}
}

// hasLeft reports whether a client with this presence no longer wants a response. An HTTP client that half-closes has
// given up, and its request must not run. Clients of other protocols may half-close and then wait.
func (c *connection) hasLeft(presence relay.Presence) bool {
	return presence == relay.Gone || presence == relay.HalfClosed && c.port.HTTP
}

// reserveHeldSlot counts the connection as held, unless a limit has been reached. The returned context ends if the
// client disconnects or is evicted. client is nil if the caller reads from it.
func (c *connection) reserveHeldSlot(ctx context.Context, client net.Conn) (_ context.Context, leave func(), ok bool) {
	ctx, end := context.WithCancelCause(ctx)
	p := &heldClient{target: c.target, end: end}
	if !c.held.add(p, c.Limits.held(), relay.PresenceOf(client) == relay.Present) {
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
		c.held.remove(p)
		end(nil)
	}, true
}
