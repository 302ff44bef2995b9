//go:build linux

package relay

import (
	"net/netip"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"dormouse.dev/dormouse/internal/gateway/inspect"
)

// inspection is the part of a link that only an HTTP connection has.
//
// Between requests such a link is not use, so its target may go to sleep. The link is then parked: the backend's socket
// is closed, and the client goes back to the link's owner, still connected. A request that arrives at that moment must
// either prevent the sleep or stay unread. So the loop sets busyAt before it looks at parking, and the gate sets parking
// before it looks at busyAt. At least one of them sees the other.
type inspection struct {
	// conversation is used only by the loop's goroutine.
	conversation *inspect.Conversation

	// busyAt is when the link last carried a byte, for as long as the conversation is busy, and otherwise zero.
	busyAt atomic.Int64
	// usedAt is when the link last carried a byte that was certainly use, or zero.
	usedAt  atomic.Int64
	visitor atomic.Pointer[netip.Addr]

	parking, parked atomic.Bool
}

// Inspect has the link follow its HTTP requests, so that only those which rules do not match count as use. It must be
// called before the link is given to a gate or to a relay.
func (k *Link) Inspect(rules *inspect.Rules) {
	k.http = &inspection{conversation: inspect.New(rules)}
	k.http.busyAt.Store(int64(max(k.created, 1)))
}

// IsIdle reports whether the link is an HTTP connection with no active request under way.
func (k *Link) IsIdle() bool { return k.http != nil && k.http.busyAt.Load() == 0 }

// Visitor returns the client that a proxy named in the link's latest active request, if there is one.
func (k *Link) Visitor() netip.Addr {
	if k.http == nil || k.http.visitor.Load() == nil {
		return netip.Addr{}
	}
	return *k.http.visitor.Load()
}

// Park has an HTTP link give its client back to its owner, instead of passing on any further request.
func (k *Link) Park() {
	if k.http != nil {
		k.http.parking.Store(true)
	}
}

// WasParked reports whether the link's client was detached between two requests.
func (k *Link) WasParked() bool { return k.http != nil && k.http.parked.Load() }

func (i *inspection) activity() (last time.Duration, isUse bool) {
	latest := max(i.busyAt.Load(), i.usedAt.Load())
	return time.Duration(latest), latest != 0
}

func (e *end) side() inspect.Side {
	if e == &e.link.client {
		return inspect.Client
	}
	return inspect.Server
}

// mayRead is called before each read of an inspected link. It reports false if it has parked the link instead.
func (l *loop) mayRead(source *end) bool {
	http := source.link.http
	if source.side() == inspect.Server || !http.conversation.Idle() {
		return true
	}
	http.busyAt.Store(int64(l.now))
	if !http.parking.Load() || !source.link.canPark() {
		return true
	}
	http.busyAt.Store(0)
	l.park(source.link)
	return false
}

// observe is called after each read of an inspected link, even one that gave no data.
func (l *loop) observe(source *end, data []byte) {
	source.link.http.conversation.Observe(source.side(), data)
	l.publish(source.link.http, len(data) > 0)
}

// publish shows the state of the conversation to other goroutines.
func (l *loop) publish(http *inspection, moved bool) {
	conversation := http.conversation
	if moved && conversation.TakeUse() {
		http.usedAt.Store(int64(l.now))
		shown := http.visitor.Load()
		if visitor := conversation.Visitor(); shown == nil && visitor.IsValid() || shown != nil && *shown != visitor {
			http.visitor.Store(new(visitor))
		}
	}
	switch {
	case !conversation.Busy():
		http.busyAt.Store(0)
	case moved:
		http.busyAt.Store(int64(l.now))
	}
}

// canPark reports whether the link is between requests, and has delivered all that it has read.
func (k *Link) canPark() bool {
	settled := func(e *end) bool { return !e.done && len(e.pending) == 0 && e.pipe == nil }
	return k.http != nil && !k.closed && k.http.conversation.Idle() && settled(&k.client) && settled(&k.backend)
}

func (l *loop) park(link *Link) {
	link.http.parked.Store(true)
	link.client.done = true
	link.backend.done = true
	// The client's socket stays open, so it must be taken out of the epoll by hand.
	_ = unix.EpollCtl(l.epoll, unix.EPOLL_CTL_DEL, link.client.fd, nil)
	l.forget(link.client.fd)
	l.detachClient(link)
}
