//go:build linux

package relay

import (
	"sync/atomic"
	"time"
)

// PortCheckWindow is how soon a client that has sent nothing must disconnect to count as a port check.
const PortCheckWindow = 50 * time.Millisecond

// clockBase is the origin of the relay's timestamps. As an offset from it, a reading of the monotonic clock fits in an
// atomic integer.
var clockBase = time.Now()

// Link is a relayed connection: a client's socket and its backend's.
type Link struct {
	// These may be used from any goroutine.
	lastActive atomic.Int64
	portCheck  atomic.Bool
	cut        atomic.Bool
	loop       atomic.Pointer[loop]
	// http is nil unless Inspect was called.
	http *inspection

	// The remaining fields are used only by the loop's goroutine.
	client, backend end
	owner           Owner
	created         time.Duration
	connected       bool
	clientSent      bool
	// broken is set once bytes have been lost, so that the link ends with a reset instead of a clean close.
	broken bool
	closed bool
}

// end is one socket of a link, and the state of the bytes that flow from it to its peer.
type end struct {
	fd   int
	link *Link
	peer *end

	// The epoll is edge-triggered, so readiness is remembered until a system call shows that it has ended.
	readable, writable bool
	// readUntilEmpty means that a short read does not prove the socket empty, because an EOF or urgent data may follow.
	readUntilEmpty bool
	// bulk means that the next read should be a splice.
	bulk bool
	// done means that nothing more will flow from this end.
	done bool

	// Bytes that the peer has not accepted yet are in pending, or in pipe if they were spliced.
	pending []byte
	pipe    *splicePipe
}

// NewLink returns a link for Join.
func NewLink() *Link { return newLink(time.Since(clockBase)) }

func newLink(now time.Duration) *Link {
	link := &Link{created: now}
	link.lastActive.Store(int64(now))
	return link
}

func (k *Link) prepare(clientFD int, preamble []byte, owner Owner) {
	k.owner = owner
	k.client = end{fd: clientFD, link: k, peer: &k.backend, writable: true, pending: preamble}
	k.backend = end{fd: -1, link: k, peer: &k.client, writable: true}
}

// Activity returns when the link was created or last carried a byte, and whether it counts as use. A port check does
// not. Of an inspected link, only the bytes of active requests and their responses are considered.
func (k *Link) Activity() (last time.Time, isUse bool) {
	if k.http != nil {
		at, isUse := k.http.activity()
		return clockBase.Add(at), isUse && !k.portCheck.Load()
	}
	return clockBase.Add(time.Duration(k.lastActive.Load())), !k.portCheck.Load()
}

// Cut asks the link's loop to reset both sockets or, between two HTTP requests, to park the link. It does not block.
func (k *Link) Cut() {
	k.cut.Store(true)
	if l := k.loop.Load(); l != nil {
		l.post(func() {
			if k.canPark() {
				l.park(k)
			} else {
				l.abort(k)
			}
		})
	}
}
