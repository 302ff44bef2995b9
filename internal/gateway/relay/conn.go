//go:build linux

package relay

import (
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// SocketPair returns the two ends of a local stream. It lets a stream that is no socket, such as a tunnel, be joined.
func SocketPair() (a, b net.Conn, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	a, aErr := connOf(fds[0])
	b, bErr := connOf(fds[1])
	return a, b, errors.Join(aErr, bErr)
}

// connOf takes over fd.
func connOf(fd int) (net.Conn, error) {
	file := os.NewFile(uintptr(fd), "socket")
	defer file.Close()
	return net.FileConn(file)
}

// takeDescriptor closes conn, and returns its socket or -1.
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

// IsPortCheck waits out PortCheckWindow at most, and reports whether client left without a word. It consumes nothing.
func IsPortCheck(client net.Conn) bool {
	socket, ok := client.(syscall.Conn)
	if !ok {
		return false
	}
	raw, err := socket.SyscallConn()
	if err != nil || client.SetReadDeadline(time.Now().Add(PortCheckWindow)) != nil {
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
	socket, ok := client.(syscall.Conn)
	if !ok {
		return nil
	}
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			sent = make([]byte, limit)
			count, _, _ := unix.Recvfrom(int(fd), sent, unix.MSG_PEEK|unix.MSG_DONTWAIT)
			sent = sent[:max(count, 0)]
		})
	}
	return sent
}

// Reset closes client so that it sees an error, not an empty answer.
func Reset(client net.Conn) {
	if tcp, ok := client.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = client.Close()
}
