//go:build linux

package relay

import (
	"net/netip"
	"time"

	"golang.org/x/sys/unix"
)

// DialTimeout is how long a backend has to answer before its client is detached.
const DialTimeout = 500 * time.Millisecond

// enrol makes link this loop's, and reports false if it has been cut already.
func (l *loop) enrol(link *Link) bool {
	l.load.Add(1)
	link.loop.Store(l)
	if link.cut.Load() || l.stopping {
		l.abort(link)
	}
	return !link.closed
}

// dial starts to connect. The client is not watched until that succeeds, so its bytes stay unread.
func (l *loop) dial(link *Link, backend netip.AddrPort) {
	if !l.enrol(link) {
		return
	}
	var err error
	link.backend.fd, err = connect(backend)
	if err != nil || l.watch(link.backend.fd, socketEvents, &link.backend) != nil {
		l.giveUpDial(link)
		return
	}
	l.young = append(l.young, link)
}

func (l *loop) adopt(link *Link) {
	if l.enrol(link) &&
		(l.watch(link.backend.fd, socketEvents, &link.backend) != nil || l.watch(link.client.fd, socketEvents, &link.client) != nil) {
		l.abort(link)
	}
}

func (e *end) drop(l *loop) { l.abort(e.link) }

func (e *end) ready(l *loop, events uint32) {
	link := e.link
	if !link.connected {
		if events&(unix.EPOLLERR|unix.EPOLLHUP) != 0 {
			l.giveUpDial(link)
			return
		}
		link.connected = true
		if l.watch(link.client.fd, socketEvents, &link.client) != nil {
			l.abort(link)
			return
		}
	}
	if events&unix.EPOLLERR != 0 && e.done {
		l.abort(link)
		return
	}
	if events&(unix.EPOLLRDHUP|unix.EPOLLHUP|unix.EPOLLERR|unix.EPOLLPRI) != 0 {
		e.readable, e.thorough = true, true
	}
	e.readable = e.readable || events&unix.EPOLLIN != 0
	e.writable = e.writable || events&(unix.EPOLLOUT|unix.EPOLLERR) != 0
	l.pump(e)
	l.pump(e.peer)
}

// ageLinks times dials out. It also turns keep-alives on, which short links are better off without.
func (l *loop) ageLinks() {
	for len(l.young) > 0 && (l.young[0].closed || l.now-l.young[0].born >= DialTimeout) {
		switch link := l.young[0]; {
		case link.closed:
		case link.connected:
			keepAlive(link.backend.fd)
		default:
			l.giveUpDial(link)
		}
		l.young[0], l.young = nil, l.young[1:]
	}
}

func (l *loop) giveUpDial(link *Link) {
	link.closed = true
	l.load.Add(-1)
	l.forget(link.backend.fd)
	closeFD(link.backend.fd)
	go detach(link)
}

func detach(link *Link) {
	client, err := connOf(link.client.fd)
	if err != nil {
		link.owner.Closed()
		return
	}
	link.owner.Detached(client)
}

// finish ends the flow from source. The other direction carries on, as half-closing clients expect.
func (l *loop) finish(source *end) {
	l.noteEnd(source)
	source.done = true
	switch {
	case !source.peer.done:
		shutdownWrite(source.peer.fd)
	case source.link.broken:
		l.abort(source.link)
	default:
		l.close(source.link, closeFD)
	}
}

// noteEnd recognises a port check: the client leaves first, soon, and without a word.
func (l *loop) noteEnd(source *end) {
	link := source.link
	if source == &link.client && !link.clientSpoke && !link.backend.done && l.now-link.born < PortCheckWindow {
		link.portCheck.Store(true)
	}
}

// abort resets both sides, so that neither takes a cut stream for a whole one.
func (l *loop) abort(link *Link) { l.close(link, reset) }

func (l *loop) close(link *Link, closeSocket func(fd int)) {
	if link.closed {
		return
	}
	link.closed = true
	l.load.Add(-1)
	for _, e := range [...]*end{&link.client, &link.backend} {
		l.forget(e.fd)
		closeSocket(e.fd)
		l.discard(e)
		e.done = true
	}
	link.owner.Closed()
}
