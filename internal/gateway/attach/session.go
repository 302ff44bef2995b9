// Package attach keeps an adb client attached to a device that sleeps and wakes.
//
// adb keeps one connection to a device open for as long as its server runs, and redials at once if that is closed. If
// the connection counted as use, the device would never sleep; if a sleep closed it, the redial would wake the device.
// So a Session answers the client's greeting itself, dials the device when the first stream opens, and counts only open
// streams as use.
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

// Device is what a Session needs from the gateway. Its methods are never called concurrently, except for Stale.
type Device interface {
	// SavedAnswer returns the device's latest answer to a new client, if there is one.
	SavedAnswer() (Answer, bool)
	// SaveAnswer stores the device's answer, so that clients can be answered while it sleeps.
	SaveAnswer(Answer)
	// DialIfAwake dials the device without counting that as use. It returns nil if the device is not awake.
	DialIfAwake() net.Conn
	// Wake dials the device, waking it if necessary, and starts counting use. It returns nil if that fails.
	Wake(gate.Meter) net.Conn
	// Resume starts counting use on the latest connection. It fails if the device may have slept since that was
	// dialled.
	Resume(gate.Meter) bool
	// EndUse stops counting use.
	EndUse()
	// Stale reports whether the device has slept or stopped since the latest connection was dialled, or is about to.
	Stale() bool
	// MarkSecured records that the connection cannot be parsed, and so counts as use for as long as it is open.
	MarkSecured()
}

// Session is the connection of one adb client.
type Session struct {
	client net.Conn
	device Device
	// host is the client's greeting, and promised is the greeting that it got in reply.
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
	// dropped is set before the session closes the link, so that the reader does not treat that as a failure of the
	// device.
	dropped atomic.Bool
	ended   chan struct{}
}

// New returns a session that has read nothing yet.
func New(client net.Conn, device Device) *Session {
	s := &Session{client: client, device: device}
	s.touch()
	return s
}

// Activity implements gate.Meter. It always reports use, because a session is registered with the gate only while it
// has open streams.
func (s *Session) Activity() (last time.Time, isUse bool) { return *s.lastActive.Load(), true }

// Cut implements gate.Meter. The client's streams fail, and it attaches again by itself.
func (s *Session) Cut() { go s.client.Close() }

func (s *Session) touch() { s.lastActive.Store(new(time.Now())) }

// Leave ends the session as soon as it has no open stream, so that the client redials and reaches another replica.
func (s *Session) Leave() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leaving = true
	if s.streams.none() && !s.inUse {
		s.Cut()
	}
}

// Serve runs the session until the client is gone, and closes the client. It returns adb.ErrMalformed if either side
// sent something that is not ADB.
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
			s.endUseIfIdle()
		}
	}
}

// route returns the writer that a message from the client should be forwarded to.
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
		// The message belongs to a stream that has ended.
		return io.Discard, nil
	}
	return s.link.Conn, nil
}

// beginUse connects to the device for the first open stream. If the device cannot be reached, it refuses that stream
// and keeps the client attached.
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
		s.endUseIfIdle()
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
	s.attachLink(conn)
	return conn, nil
}

func (s *Session) resume() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inUse = s.inUse || s.device.Resume(s)
	return s.inUse
}

func (s *Session) endUseIfIdle() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.streams.none() {
		return
	}
	if s.inUse {
		s.device.EndUse()
	}
	s.inUse = false
	if s.leaving {
		s.Cut()
	}
}

// attachLink makes conn the session's link, and starts forwarding what the device sends on it.
func (s *Session) attachLink(conn net.Conn) {
	l := &link{Conn: conn, ended: make(chan struct{})}
	s.link = l
	go func() {
		defer close(l.ended)
		defer l.Close()
		betweenMessages := s.forwardFromDevice(l)
		s.mu.Lock()
		defer s.mu.Unlock()
		// Hide only a clean end while idle, caused by a sleep or by the session itself. A client expects to be
		// disconnected when its device restarts, as after adb root.
		expected := l.dropped.Load() || s.device.Stale()
		if !betweenMessages || s.inUse || !expected {
			s.Cut()
		}
	}()
}

// forwardFromDevice copies messages to the client until the link ends. It reports whether the last one was complete and
// valid, so that the client's connection can still be used.
func (s *Session) forwardFromDevice(l *link) (betweenMessages bool) {
	from := newCopier(l.Conn)
	for {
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
			s.endUseIfIdle()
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

// drop closes the link and waits for its goroutine. After that, only the caller writes to the client.
func (s *Session) drop() {
	if s.link != nil {
		s.link.dropped.Store(true)
		_ = s.link.Close()
		<-s.link.ended
		s.link = nil
	}
}
