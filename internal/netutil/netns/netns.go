//go:build linux

// Package netns makes network namespaces, and works inside them.
package netns

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

const ownNamespace = "/proc/thread-self/ns/net"

// Namespace is the path of a network namespace.
type Namespace string

// Of returns the namespace of a process.
func Of(pid int) Namespace { return Namespace(fmt.Sprintf("/proc/%d/ns/net", pid)) }

// DialContext connects from inside the namespace. The host must be an IP address.
func (n Namespace) DialContext(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = n.Do(func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Listen listens inside the namespace.
func (n Namespace) Listen(ctx context.Context, network, address string) (listener net.Listener, err error) {
	err = n.Do(func() (err error) {
		listener, err = new(net.ListenConfig).Listen(ctx, network, address)
		return err
	})
	return listener, err
}

// Do runs work inside the namespace. What it opens stays there; goroutines that it starts are not.
func (n Namespace) Do(work func() error) error {
	return onOwnThread(func() error {
		namespace, err := os.Open(string(n))
		if err != nil {
			return err
		}
		defer namespace.Close()
		if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err != nil {
			return os.NewSyscallError("setns", err)
		}
		return work()
	})
}

// Create makes a namespace that is mounted at its path, and so outlives this process, unless one is there.
func (n Namespace) Create() error {
	var filesystem unix.Statfs_t
	if unix.Statfs(string(n), &filesystem) == nil && filesystem.Type == unix.NSFS_MAGIC {
		return nil
	}
	if err := os.WriteFile(string(n), nil, 0o600); err != nil {
		return err
	}
	return onOwnThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return os.NewSyscallError("unshare", err)
		}
		return os.NewSyscallError("mount", unix.Mount(ownNamespace, string(n), "", unix.MS_BIND, ""))
	})
}

// Remove undoes Create.
func (n Namespace) Remove() error {
	_ = unix.Unmount(string(n), unix.MNT_DETACH)
	if err := os.Remove(string(n)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func onOwnThread(work func() error) error {
	done := make(chan error)
	go func() {
		// A thread that cannot return home stays locked, and so ends with this goroutine.
		runtime.LockOSThread()
		home, err := os.Open(ownNamespace)
		if err == nil {
			defer home.Close()
			err = work()
			if unix.Setns(int(home.Fd()), unix.CLONE_NEWNET) == nil {
				runtime.UnlockOSThread()
			}
		}
		done <- err
	}()
	return <-done
}
