//go:build linux

package relay

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

const (
	// imbalance is how many more links than the least busy loop a loop may have before it hands new ones to that loop.
	imbalance = 4
	// acceptTurn is how many clients one port may accept before the loop's other sockets get a turn.
	acceptTurn = 64
)

// Listener is a bound port.
type Listener struct {
	fd       int
	loop     *loop
	acceptor Acceptor
	closed   bool
}

// Listen accepts clients on port. An empty host stands for every address of both IP families.
func (r *Relay) Listen(host string, port int, acceptor Acceptor) (*Listener, error) {
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	bound, err := config.Listen(context.Background(), "tcp", net.JoinHostPort(host, strconv.Itoa(port)))
	if err != nil {
		return nil, err
	}
	defer bound.Close()
	fd, err := duplicate(bound.(*net.TCPListener))
	if err != nil {
		return nil, err
	}
	// Accepted sockets inherit these options, which saves five system calls on each.
	noDelay(fd)
	keepAlive(fd)

	listener := &Listener{fd: fd, loop: r.loops[port%len(r.loops)], acceptor: acceptor}
	watched := make(chan error, 1)
	if !listener.loop.post(func() { watched <- listener.loop.watch(fd, unix.EPOLLIN|unix.EPOLLET, listener) }) {
		watched <- net.ErrClosed
	}
	if err := <-watched; err != nil {
		listener.Close()
		return nil, fmt.Errorf("watching port %d: %w", port, err)
	}
	return listener, nil
}

// Close frees the port. The links that it accepted continue.
func (s *Listener) Close() {
	done := make(chan struct{})
	posted := s.loop.post(func() {
		defer close(done)
		s.drop(s.loop)
	})
	if posted {
		<-done
	}
}

func (s *Listener) drop(l *loop) {
	if !s.closed {
		s.closed = true
		// Closing removes a socket from the epoll only with its last descriptor, and Listen's may still be open.
		_ = unix.EpollCtl(l.epoll, unix.EPOLL_CTL_DEL, s.fd, nil)
		l.forget(s.fd)
		closeFD(s.fd)
	}
}

func (s *Listener) ready(l *loop, _ uint32) {
	for range acceptTurn {
		if s.closed {
			return
		}
		fd, client, errno := accept(s.fd)
		switch errno {
		case 0:
			s.admit(l, fd, client)
		case unix.EAGAIN:
			return
		case unix.EMFILE, unix.ENFILE, unix.ENOBUFS, unix.ENOMEM:
			if !slices.Contains(l.stalled, s) {
				l.stalled = append(l.stalled, s)
			}
			return
		default:
			// This client disconnected before it was accepted. Go on to the next.
		}
	}
	l.post(func() { s.ready(l, 0) })
}

func (s *Listener) admit(l *loop, fd int, client netip.AddrPort) {
	link := newLink(l.now)
	plan := s.acceptor.Accept(client, link)
	if plan.Owner == nil {
		reset(fd)
		return
	}
	link.prepare(fd, plan.Preamble, plan.Owner)
	if !plan.Backend.IsValid() {
		go detach(link)
		return
	}
	other := l.relay.leastBusy()
	if other.load.Load()+imbalance < l.load.Load() {
		if other.post(func() { other.dial(link, plan.Backend) }) {
			return
		}
	}
	l.dial(link, plan.Backend)
}
