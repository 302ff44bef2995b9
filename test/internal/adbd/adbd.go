// Package adbd is the device's side of ADB, for tests, with the services that adb's common commands use.
package adbd

import (
	"cmp"
	"crypto/rand"
	"io"
	"net"
	"strings"
	"sync"

	"dormouse.dev/dormouse/internal/gateway/adb"
)

// Device serves adb clients.
type Device struct {
	// Shell runs each command, as in: Shell -c COMMAND.
	Shell string
	// Secured asks each client for a signature, and then believes any.
	Secured bool
	// Features defaults to all that is implemented.
	Features string
}

// Serve serves until listener is closed, and then ends every connection.
func (d Device) Serve(listener net.Listener) {
	for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
		defer conn.Close()
		go (&transport{Device: d, conn: conn, streams: map[uint32]*stream{}}).serve()
	}
}

// transport is one client's connection.
type transport struct {
	Device
	conn       net.Conn
	maxPayload uint32
	// delayedAck is true if both sides have that feature. Only the opening of a stream implements it.
	delayedAck bool

	mu      sync.Mutex
	streams map[uint32]*stream
	lastID  uint32
}

func (t *transport) send(command adb.Command, arg0, arg1 uint32, payload []byte) {
	_, _ = t.conn.Write(adb.Message{Command: command, Arg0: arg0, Arg1: arg1, Payload: payload}.Bytes())
}

func (t *transport) greet() bool {
	message, err := adb.Read(t.conn, adb.MaxGreeting)
	if err != nil {
		return false
	}
	host, err := adb.ParseGreeting(message)
	if err != nil {
		return false
	}
	if t.Secured {
		t.send(adb.Auth, 1, 0, []byte(rand.Text()[:20]))
		if signature, err := adb.Read(t.conn, adb.MaxGreeting); err != nil || signature.Command != adb.Auth {
			return false
		}
	}
	t.maxPayload = host.MaxPayload
	t.delayedAck = strings.Contains(t.Features, "delayed_ack") && strings.Contains(host.Banner, "delayed_ack")
	t.send(adb.Connect, min(host.Version, adb.VersionNoChecksums), t.maxPayload,
		[]byte("device::ro.product.name=standin;ro.product.model=standin;ro.product.device=standin;features="+
			cmp.Or(t.Features, "shell_v2,cmd")))
	return true
}

func (t *transport) serve() {
	defer t.conn.Close()
	if !t.greet() {
		return
	}
	for {
		message, err := adb.Read(t.conn, t.maxPayload)
		t.mu.Lock()
		s := t.streams[message.Arg1]
		switch {
		case err != nil:
			for _, s := range t.streams {
				s.end()
			}
		case message.Command == adb.Open && t.delayedAck != (message.Arg1 != 0):
			// The real one refuses a stream whose window says that the client believes otherwise.
			t.send(adb.Close, 0, message.Arg0, nil)
		case message.Command == adb.Open:
			t.lastID++
			s = &stream{
				transport: t,
				ours:      t.lastID,
				theirs:    message.Arg0,
				in:        make(chan []byte, 1),
				acked:     make(chan struct{}, 1),
				ended:     make(chan struct{}),
			}
			t.streams[s.ours] = s
			go s.serve(strings.TrimRight(string(message.Payload), "\x00"))
		case s == nil:
		case message.Command == adb.Write:
			s.in <- message.Payload
		case message.Command == adb.Okay:
			s.acked <- struct{}{}
		case message.Command == adb.Close:
			s.end()
		}
		t.mu.Unlock()
		if err != nil {
			return
		}
	}
}

// stream is one open service. Each side has one write under way at most.
type stream struct {
	*transport
	ours, theirs uint32
	in           chan []byte
	acked, ended chan struct{}
	unread       []byte
}

// end must be called with the transport's lock.
func (s *stream) end() {
	if s.streams[s.ours] != nil {
		delete(s.streams, s.ours)
		close(s.ended)
	}
}

func (s *stream) serve(name string) {
	service := s.service(name)
	ours := uint32(0)
	if service != nil {
		ours = s.ours
		s.send(adb.Okay, s.ours, s.theirs, nil)
		service()
	}
	s.mu.Lock()
	s.end()
	s.mu.Unlock()
	s.send(adb.Close, ours, s.theirs, nil)
}

func (s *stream) Read(into []byte) (int, error) {
	if len(s.unread) == 0 {
		select {
		case s.unread = <-s.in:
			s.send(adb.Okay, s.ours, s.theirs, nil)
		case <-s.ended:
			return 0, io.EOF
		}
	}
	count := copy(into, s.unread)
	s.unread = s.unread[count:]
	return count, nil
}

func (s *stream) Write(data []byte) (written int, err error) {
	for written < len(data) {
		part := data[written:min(len(data), written+int(s.maxPayload))]
		s.send(adb.Write, s.ours, s.theirs, part)
		select {
		case <-s.acked:
			written += len(part)
		case <-s.ended:
			return written, io.ErrClosedPipe
		}
	}
	return written, nil
}
