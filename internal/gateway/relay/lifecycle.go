//go:build linux

package relay

import (
	"net/netip"
	"time"

	"golang.org/x/sys/unix"
)

// DialTimeout is how long a backend has to answer before its client is detached.
const DialTimeout = 500 * time.Millisecond

// register makes this loop the owner of link. It reports false, having aborted the link, if that has already been cut
// or the loop is stopping.
func (l *loop) register(link *Link) bool {
	l.load.Add(1)
	link.loop.Store(l)
	if link.cut.Load() || l.stopping {
		l.abort(link)
	}
	return !link.closed
}

// dial starts to connect. The client is not watched until that succeeds, so its bytes stay unread.
func (l *loop) dial(link *Link, backend netip.AddrPort) {
	if !l.register(link) {
		return
	}
	var err error
	link.backend.fd, err = connect(backend)
	if err != nil || l.watch(link.backend.fd, socketEvents, &link.backend) != nil {
		l.detachClient(link)
		return
	}
	l.recent = append(l.recent, link)
}

// adopt starts relaying a link whose two sockets are already connected.
func (l *loop) adopt(link *Link) {
	if !l.register(link) {
		return
	}
	for _, e := range [...]*end{&link.backend, &link.client} {
		if err := l.watch(e.fd, socketEvents, e); err != nil {
			l.abort(link)
			return
		}
	}
}

func (e *end) drop(l *loop) { l.abort(e.link) }

func (e *end) ready(l *loop, events uint32) {
	link := e.link
	if !link.connected {
		if events&(unix.EPOLLERR|unix.EPOLLHUP) != 0 {
			l.detachClient(link)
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
		e.readable, e.readUntilEmpty = true, true
	}
	e.readable = e.readable || events&unix.EPOLLIN != 0
	e.writable = e.writable || events&(unix.EPOLLOUT|unix.EPOLLERR) != 0
	l.pump(e)
	l.pump(e.peer)
}

// ageLinks handles the links that have reached the age of DialTimeout. It gives up the dials that have not finished,
// and turns on keep-alives for the others. Doing that late saves short connections the system calls.
func (l *loop) ageLinks() {
	for len(l.recent) > 0 && (l.recent[0].closed || l.now-l.recent[0].created >= DialTimeout) {
		switch link := l.recent[0]; {
		case link.closed:
		case link.connected:
			keepAlive(link.backend.fd)
		default:
			l.detachClient(link)
		}
		l.recent[0] = nil
		l.recent = l.recent[1:]
	}
}

// detachClient closes the backend's socket, and hands the client to the link's owner.
func (l *loop) detachClient(link *Link) {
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

// finish ends the direction that flows from source. The other direction continues, as half-closing clients expect.
func (l *loop) finish(source *end) {
	l.detectPortCheck(source)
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

// detectPortCheck is called when source ends. It marks the link as a port check if the client closed first, within
// PortCheckWindow, and without sending anything.
func (l *loop) detectPortCheck(source *end) {
	link := source.link
	if source == &link.client && !link.clientSent && !link.backend.done && l.now-link.created < PortCheckWindow {
		link.portCheck.Store(true)
	}
}

// abort resets both sides, so that neither mistakes a truncated stream for a complete one.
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
