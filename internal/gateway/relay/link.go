//go:build linux

package relay

import (
	"sync/atomic"
	"time"
)

// PortCheckWindow is how soon a client must leave, having sent nothing, to be taken for a port check.
const PortCheckWindow = 50 * time.Millisecond

// epoch lets an instant of the monotonic clock be stored atomically.
var epoch = time.Now()

// Link is a client and its backend.
type Link struct {
	// These may be used from any goroutine.
	lastActive atomic.Int64
	portCheck  atomic.Bool
	cut        atomic.Bool
	loop       atomic.Pointer[loop]

	// The rest belongs to the loop.
	client, backend end
	owner           Owner
	born            time.Duration
	connected       bool
	clientSpoke     bool
	// broken is set once bytes were lost, so that the link ends in a reset and not in a clean close.
	broken bool
	closed bool
}

// end is one socket of a link, and the state of the bytes that flow from it to its peer.
type end struct {
	fd   int
	link *Link
	peer *end

	// The epoll is edge-triggered, so readiness is remembered until a call says otherwise.
	readable, writable bool
	// thorough means that a short read does not prove the socket empty: an end or urgent data may follow.
	thorough bool
	// bulk means that the next read should be a splice.
	bulk bool
	// done means that nothing more will flow from this end.
	done bool

	// What the peer has not taken yet is in pending, or in pipe.
	pending []byte
	pipe    *splicePipe
}

// NewLink returns a link for Join.
func NewLink() *Link { return newLink(time.Since(epoch)) }

func newLink(now time.Duration) *Link {
	link := &Link{born: now}
	link.lastActive.Store(int64(now))
	return link
}

func (k *Link) prepare(clientFD int, preamble []byte, owner Owner) {
	k.owner = owner
	k.client = end{fd: clientFD, link: k, peer: &k.backend, writable: true, pending: preamble}
	k.backend = end{fd: -1, link: k, peer: &k.client, writable: true}
}

// Activity returns when the link began or last carried a byte, and whether that is use. A port check is not.
func (k *Link) Activity() (last time.Time, isUse bool) {
	return epoch.Add(time.Duration(k.lastActive.Load())), !k.portCheck.Load()
}

// Cut resets both sockets, soon.
func (k *Link) Cut() {
	k.cut.Store(true)
	if l := k.loop.Load(); l != nil {
		l.post(func() { l.abort(k) })
	}
}
