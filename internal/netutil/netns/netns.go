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

// Do runs work inside the namespace. Sockets that work opens stay in the namespace, but goroutines that it starts run
// outside.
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

// Create creates a namespace and mounts it at its path, so that it outlives this process. It does nothing if one is
// already mounted there.
func (n Namespace) Create() error {
	var filesystem unix.Statfs_t
	if err := unix.Statfs(string(n), &filesystem); err == nil && filesystem.Type == unix.NSFS_MAGIC {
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

// onOwnThread runs work on a locked thread, and then restores that thread's network namespace.
func onOwnThread(work func() error) error {
	done := make(chan error)
	go func() {
		// If the namespace cannot be restored, the thread stays locked, so Go ends it with this goroutine.
		runtime.LockOSThread()
		home, err := os.Open(ownNamespace)
		if err == nil {
			defer home.Close()
			err = work()
			if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err == nil {
				runtime.UnlockOSThread()
			}
		}
		done <- err
	}()
	return <-done
}
