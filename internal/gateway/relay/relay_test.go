//go:build linux

package relay

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// fixture relays one port to a listener whose connections the test accepts by hand.
type fixture struct {
	t       *testing.T
	relay   *Relay
	address string
	backend *net.TCPListener
	links   chan *Link
	closed  chan struct{}
	held    chan net.Conn
}

func (f *fixture) Accept(_ netip.AddrPort, link *Link) Plan {
	f.links <- link
	return Plan{Owner: f, Backend: f.backend.Addr().(*net.TCPAddr).AddrPort()}
}
func (f *fixture) Detached(client net.Conn) { f.held <- client }
func (f *fixture) Closed()                  { f.closed <- struct{}{} }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, relay: must(Start(2)), links: make(chan *Link, 100), closed: make(chan struct{}, 100), held: make(chan net.Conn, 1)}
	f.backend = must(net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	listener := must(f.relay.Listen("127.0.0.1", 0, f))
	f.address = netip.AddrPortFrom(
		netip.MustParseAddr("127.0.0.1"),
		uint16(must(unix.Getsockname(listener.fd)).(*unix.SockaddrInet4).Port),
	).String()
	t.Cleanup(func() { f.relay.Stop(); _ = f.backend.Close() })
	return f
}

func (f *fixture) track(conn net.Conn) *net.TCPConn {
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	f.t.Cleanup(func() { _ = conn.Close() })
	return conn.(*net.TCPConn)
}

func (f *fixture) dial() *net.TCPConn { return f.track(must(net.Dial("tcp", f.address))) }

func (f *fixture) pair() (client, server *net.TCPConn) {
	return f.dial(), f.track(must(f.backend.Accept()))
}

// More streams than pipes, with a reader that starts late, take every path: copy, splice and back-pressure.
func TestStreamsArriveWholeAndLeaveNothingOpen(t *testing.T) {
	f := newFixture(t)
	descriptors := func() int { return len(must(os.ReadDir("/proc/self/fd"))) }
	before := descriptors()
	var streams sync.WaitGroup
	const count = 2*maxPipes + 8
	for i := range count {
		client, server := f.pair()
		sent := make([]byte, 1<<(i%24))
		_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(sent)
		streams.Go(func() { _, _ = io.Copy(server, struct{ io.Reader }{server}); _ = server.Close() })
		streams.Go(func() { _, _ = client.Write(sent); _ = client.CloseWrite() })
		streams.Go(func() {
			defer client.Close()
			time.Sleep(100 * time.Millisecond)
			if got, err := io.ReadAll(client); err != nil || !bytes.Equal(got, sent) {
				t.Errorf("stream %d: %d of %d bytes came back, or came back changed: %v", i, len(got), len(sent), err)
			}
		})
	}
	streams.Wait()
	for range count {
		<-f.closed
	}
	f.relay.Stop()
	if after := descriptors(); after > before {
		t.Errorf("%d descriptors are left open", after-before)
	}
}

func TestAResetIsNotPassedOffAsAnEnd(t *testing.T) {
	client, server := newFixture(t).pair()
	must(server.Write([]byte("x")))
	must(client.Read(make([]byte, 1)))
	Reset(server)
	if _, err := io.ReadAll(client); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("got %v, want a reset", err)
	}
}

func TestAnEarlyAnswerSurvivesTheUploadThatItRefuses(t *testing.T) {
	client, server := newFixture(t).pair()
	go func() { _, _ = client.Write(make([]byte, 32<<20)) }()
	must(server.Read(make([]byte, 1)))
	must(server.Write([]byte("too large")))
	_ = server.Close()
	if got, _ := io.ReadAll(client); string(got) != "too large" {
		t.Errorf("got %q", got)
	}
}

func TestUrgentDataDoesNotStallTheStream(t *testing.T) {
	client, server := newFixture(t).pair()
	must(client.Write([]byte("before ")))
	_ = must(client.SyscallConn()).Control(func(fd uintptr) { _ = unix.Send(int(fd), []byte("!"), unix.MSG_OOB) })
	must(client.Write([]byte("after")))
	got := make([]byte, len("before after"))
	if _, err := io.ReadFull(server, got); string(got) != "before after" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestARefusedDialKeepsTheClientsBytesForALaterJoin(t *testing.T) {
	f := newFixture(t)
	_ = f.backend.Close()
	client := f.dial()
	must(client.Write([]byte("request")))
	_ = client.CloseWrite()

	held := <-f.held
	near, far, err := SocketPair()
	if IsPortCheck(held) || err != nil || f.relay.Join(NewLink(), held, near, []byte("preamble "), f) != nil {
		t.Fatal("the client could not be joined", err)
	}
	if got := must(io.ReadAll(far)); string(got) != "preamble request" {
		t.Errorf("the backend got %q", got)
	}
	must(far.Write([]byte("reply")))
	_ = far.Close()
	if got := must(io.ReadAll(client)); string(got) != "reply" {
		t.Errorf("the client got %q", got)
	}
}

func TestCutResetsBothSides(t *testing.T) {
	f := newFixture(t)
	client, server := f.pair()
	(<-f.links).Cut()
	for _, side := range []net.Conn{client, server} {
		if _, err := side.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("got %v, want a reset", err)
		}
	}
}
