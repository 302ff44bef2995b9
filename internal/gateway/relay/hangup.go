//go:build linux

package relay

import (
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Presence is the state of a client's side of its connection.
type Presence int

// The presences.
const (
	// Present is a client that may still send.
	Present Presence = iota
	// HalfClosed is a client that has finished sending. It may be waiting for a response or have disconnected: TCP
	// shows the same for both.
	HalfClosed
	// Gone is a client whose connection has been reset or has timed out.
	Gone
)

func presenceOf(fd uintptr) Presence {
	polled := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}
	for {
		if _, err := unix.Poll(polled, 0); err != unix.EINTR {
			break
		}
	}
	switch events := polled[0].Revents; {
	case events&(unix.POLLHUP|unix.POLLERR) != 0:
		return Gone
	case events&unix.POLLRDHUP != 0:
		return HalfClosed
	}
	return Present
}

func rawConnOf(client net.Conn) syscall.RawConn {
	socket, ok := client.(syscall.Conn)
	if !ok {
		return nil
	}
	raw, _ := socket.SyscallConn()
	return raw
}

// PresenceOf returns the current presence of client. It consumes no bytes. A nil client counts as Present.
func PresenceOf(client net.Conn) (presence Presence) {
	if raw := rawConnOf(client); raw != nil {
		_ = raw.Control(func(fd uintptr) { presence = presenceOf(fd) })
	}
	return presence
}

// WatchPresence calls changed when client half-closes and when it is gone, even if it has sent bytes that are still
// unread. Nothing may read from client until stop has returned.
func WatchPresence(client net.Conn, changed func(Presence)) (stop func()) {
	raw := rawConnOf(client)
	if raw == nil {
		return func() {}
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		last := Present
		// Go's poller is edge-triggered, so unread bytes do not make this spin.
		_ = raw.Read(func(fd uintptr) (done bool) {
			if now := presenceOf(fd); now != last {
				last = now
				changed(now)
			}
			return last == Gone
		})
	}()
	return func() {
		_ = client.SetReadDeadline(time.Now())
		<-ended
		_ = client.SetReadDeadline(time.Time{})
	}
}
