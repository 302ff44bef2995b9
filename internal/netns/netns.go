//go:build linux

// Package netns opens sockets inside another process's network namespace.
package netns

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// Namespace is the network namespace of the process with this id.
type Namespace int

// DialContext connects from inside the namespace. The host must be an IP address.
func (n Namespace) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return within(n, func() (net.Conn, error) { return new(net.Dialer).DialContext(ctx, network, address) })
}

// Listen listens inside the namespace.
func (n Namespace) Listen(ctx context.Context, network, address string) (net.Listener, error) {
	return within(n, func() (net.Listener, error) { return new(net.ListenConfig).Listen(ctx, network, address) })
}

func within[Socket io.Closer](n Namespace, open func() (Socket, error)) (socket Socket, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		// A thread that cannot return home stays locked, and so ends with this goroutine.
		runtime.LockOSThread()
		var home *os.File
		if home, err = os.Open("/proc/thread-self/ns/net"); err != nil {
			return
		}
		defer home.Close()
		if err = n.enter(); err != nil {
			return
		}
		socket, err = open()
		if unix.Setns(int(home.Fd()), unix.CLONE_NEWNET) == nil {
			runtime.UnlockOSThread()
		}
	}()
	<-done
	return socket, err
}

func (n Namespace) enter() error {
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", n))
	if err != nil {
		return err
	}
	defer namespace.Close()
	return os.NewSyscallError("setns", unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET))
}
