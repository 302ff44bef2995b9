// Package attach keeps an adb client attached to a device that comes and goes.
//
// adb holds one connection to a device for as long as its server runs, and redials at once if that is
// closed. So the connection can be neither use nor ended by a sleep. A Session answers the client's
// greeting itself, dials the device when the first stream opens, and counts only open streams as use.
package attach

import (
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"dormouse.dev/dormouse/internal/gateway/adb"
	"dormouse.dev/dormouse/internal/gateway/gate"
)

// Device is what a Session needs of the gateway. Its methods are never called at the same time, except for Dozing.
type Device interface {
	// Saved returns the device's latest answer to a new client, if there is one.
	Saved() (Answer, bool)
	Save(Answer)
	// Peek dials the device if it is awake, which is not use. Otherwise it returns nil.
	Peek() net.Conn
	// Wake dials the device, waking it if need be, and begins a use. It returns nil if that fails.
	Wake(gate.Meter) net.Conn
	// Resume begins a use of the latest connection. It fails if the device may have slept since that was dialled.
	Resume(gate.Meter) bool
	// Rest ends a use.
	Rest()
	// Dozing reports whether the latest connection has been overtaken by a sleep or a stop.
	Dozing() bool
	// Secured says that from now on the whole connection is one use.
	Secured()
}

// Session is one client.
type Session struct {
	client net.Conn
	device Device
	// host is how the client greeted, and promised how it was answered.
	host, promised adb.Greeting
	// link is nil while the session has no connection to the device.
	link *link

	lastActive atomic.Pointer[time.Time]

	mu      sync.Mutex
	streams streams
	inUse   bool
	leaving bool
}

// link is a connection to the device, and the goroutine that reads it.
type link struct {
	net.Conn
	// dropped is set before the session closes it, so that the reader takes that calmly.
	dropped atomic.Bool
	ended   chan struct{}
}

// New returns a session that has read nothing yet.
func New(client net.Conn, device Device) *Session {
	s := &Session{client: client, device: device}
	s.touch()
	return s
}

// Activity implements gate.Meter. A session is at the gate only while it has streams.
func (s *Session) Activity() (last time.Time, isUse bool) { return *s.lastActive.Load(), true }

// Cut implements gate.Meter. The client's streams fail, and it attaches again by itself.
func (s *Session) Cut() { go s.client.Close() }

func (s *Session) touch() { s.lastActive.Store(new(time.Now())) }

// Leave ends the session as soon as that costs no stream, so that the client redials and finds another way.
func (s *Session) Leave() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leaving = true
	if s.streams.none() && !s.inUse {
		s.Cut()
	}
}

// Serve returns once the client is gone, and closes it. An error is adb.ErrMalformed, if either side sent such a thing.
func (s *Session) Serve() error {
	defer s.drop()
	defer s.client.Close()
	if opaque, err := s.greet(); opaque || err != nil {
		return err
	}
	from := newCopier(s.client)
	for {
		header, err := from.next(s.promised.MaxPayload)
		if err != nil {
			return err
		}
		to, err := s.route(header)
		if err == nil {
			err = from.forward(header, to)
		}
		if err != nil {
			return err
		}
		if header.Command == adb.Close {
			s.restIfIdle()
		}
	}
}

// route returns where a message of the client's goes.
func (s *Session) route(header adb.Header) (io.Writer, error) {
	s.touch()
	s.mu.Lock()
	err := s.streams.fromHost(header)
	begins := !s.inUse && !s.streams.none()
	s.mu.Unlock()
	if err != nil {
		return nil, err
	}
	if begins {
		return s.beginUse(header)
	}
	if s.link == nil || !s.link.alive() {
		// It is about a stream that is over.
		return io.Discard, nil
	}
	return s.link.Conn, nil
}

// beginUse finds a device for the first stream. If there is none, it refuses that stream and stays attached.
func (s *Session) beginUse(first adb.Header) (io.Writer, error) {
	if s.link != nil && s.link.alive() && s.resume() {
		return s.link.Conn, nil
	}
	s.drop()
	conn := s.device.Wake(s)
	if conn == nil {
		s.mu.Lock()
		s.streams = streams{}
		s.mu.Unlock()
		s.restIfIdle()
		_, err := s.client.Write(adb.Message{Command: adb.Close, Arg1: first.Arg0}.Bytes())
		return io.Discard, err
	}
	if err := s.greetAgain(conn); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	s.mu.Lock()
	s.inUse = true
	s.mu.Unlock()
	s.touch()
	s.follow(conn)
	return conn, nil
}

func (s *Session) resume() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inUse = s.inUse || s.device.Resume(s)
	return s.inUse
}

func (s *Session) restIfIdle() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.streams.none() {
		return
	}
	if s.inUse {
		s.device.Rest()
	}
	s.inUse = false
	if s.leaving {
		s.Cut()
	}
}

// follow starts passing on what the device sends.
func (s *Session) follow(conn net.Conn) {
	l := &link{Conn: conn, ended: make(chan struct{})}
	s.link = l
	go func() {
		defer close(l.ended)
		defer l.Close()
		betweenMessages := s.passOn(l)
		s.mu.Lock()
		defer s.mu.Unlock()
		// A client expects to be dropped by a device that restarts, as after adb root. Only a sleep is hidden from it.
		if !betweenMessages || s.inUse || !l.dropped.Load() && !s.device.Dozing() {
			s.Cut()
		}
	}()
}

// passOn returns when the link ends, and reports whether the client has been left at the end of a message.
func (s *Session) passOn(l *link) (betweenMessages bool) {
	for from := newCopier(l.Conn); ; {
		header, err := from.next(s.promised.MaxPayload)
		if err != nil {
			return !errors.Is(err, adb.ErrMalformed)
		}
		s.touch()
		s.mu.Lock()
		err = s.streams.fromDevice(header)
		s.mu.Unlock()
		if err != nil || from.forward(header, s.client) != nil {
			return false
		}
		if header.Command == adb.Close {
			s.restIfIdle()
		}
	}
}

func (l *link) alive() bool {
	select {
	case <-l.ended:
		return false
	default:
		return true
	}
}

// drop closes the link, after which nothing else writes to the client.
func (s *Session) drop() {
	if s.link != nil {
		s.link.dropped.Store(true)
		_ = s.link.Close()
		<-s.link.ended
		s.link = nil
	}
}
