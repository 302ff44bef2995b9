//go:build linux

package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// SocketPair returns the two ends of a Unix socket. It lets Join relay a stream that is not a socket, such as a tunnel.
func SocketPair() (a, b net.Conn, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	a, aErr := connOf(fds[0])
	b, bErr := connOf(fds[1])
	return a, b, errors.Join(aErr, bErr)
}

// connOf returns a net.Conn for the socket fd, and closes fd.
func connOf(fd int) (net.Conn, error) {
	file := os.NewFile(uintptr(fd), "socket")
	defer file.Close()
	return net.FileConn(file)
}

// takeDescriptor closes conn, and returns a duplicate of its descriptor, or -1 with an error.
func takeDescriptor(conn net.Conn) (int, error) {
	defer conn.Close()
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return -1, fmt.Errorf("a %T is not a socket", conn)
	}
	return duplicate(socket)
}

func duplicate(socket syscall.Conn) (fd int, err error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return -1, err
	}
	controlErr := raw.Control(func(original uintptr) { fd, err = unix.FcntlInt(original, unix.F_DUPFD_CLOEXEC, 0) })
	if controlErr != nil {
		return -1, controlErr
	}
	return fd, err
}

// IsPortCheck reports whether client disconnects within PortCheckWindow without sending anything. It consumes no bytes.
func IsPortCheck(client net.Conn) bool {
	raw := rawConnOf(client)
	if raw == nil {
		return false
	}
	if err := client.SetReadDeadline(time.Now().Add(PortCheckWindow)); err != nil {
		return false
	}
	left := false
	_ = raw.Read(func(fd uintptr) (done bool) {
		count, _, err := unix.Recvfrom(int(fd), make([]byte, 1), unix.MSG_PEEK)
		if errors.Is(err, unix.EAGAIN) {
			return false
		}
		left = count <= 0
		return true
	})
	_ = client.SetReadDeadline(time.Time{})
	return left
}

// Peek returns up to limit of the bytes that client has sent so far. It neither waits nor consumes.
func Peek(client net.Conn, limit int) (sent []byte) {
	if raw := rawConnOf(client); raw != nil {
		_ = raw.Control(func(fd uintptr) {
			sent = make([]byte, limit)
			count, _, _ := unix.Recvfrom(int(fd), sent, unix.MSG_PEEK|unix.MSG_DONTWAIT)
			sent = sent[:max(count, 0)]
		})
	}
	return sent
}

// AwaitBytes waits until enough accepts what client has sent so far, of which it is shown up to limit bytes. It consumes
// none. It returns io.EOF if the client stops sending first, and the cause of ctx if that ends first.
func AwaitBytes(ctx context.Context, client net.Conn, limit int, enough func(sent []byte) bool) error {
	raw := rawConnOf(client)
	if raw == nil {
		return fmt.Errorf("a %T is not a socket", client)
	}
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(interrupted)
		_ = client.SetReadDeadline(time.Now())
	})
	defer func() {
		if !stop() {
			<-interrupted
			_ = client.SetReadDeadline(time.Time{})
		}
	}()

	var satisfied bool
	err := raw.Read(func(fd uintptr) (done bool) {
		// Look at the presence first, so that bytes which came before the end are not missed.
		hasStopped := presenceOf(fd) != Present
		if waiting, _ := unix.IoctlGetInt(int(fd), unix.SIOCINQ); waiting > 0 {
			sent := make([]byte, min(waiting, limit))
			count, _, _ := unix.Recvfrom(int(fd), sent, unix.MSG_PEEK|unix.MSG_DONTWAIT)
			satisfied = count == limit || count > 0 && enough(sent[:count])
		}
		return satisfied || hasStopped
	})
	switch {
	case satisfied:
		return nil
	case err != nil:
		return cmp.Or(context.Cause(ctx), err)
	}
	return io.EOF
}

// Reset closes client with a TCP reset, so that it sees an error instead of an empty response.
func Reset(client net.Conn) {
	if tcp, ok := client.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = client.Close()
}
