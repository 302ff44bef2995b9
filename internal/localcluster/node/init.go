//go:build linux

// Package node is the inside of a local cluster that runs pods. Everything here
// lives in namespaces of its own, and ends when their first process does.
package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"dormouse.dev/dormouse/internal/localcluster/state"
	"dormouse.dev/dormouse/internal/packaging/programs"
)

// Namespaces are the clone flags with which the process that calls Init must be started.
const Namespaces = syscall.CLONE_NEWPID | syscall.CLONE_NEWNS | syscall.CLONE_NEWNET | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC

// shutdownGrace bounds the wait for the servers. Pods have until they have gone.
const shutdownGrace = 5 * time.Second

// Init is the node's first process. It contains the node, starts servers (a command that
// calls Serve), and reaps orphans. When ctx ends it asks every process to stop.
func Init(ctx context.Context, dir state.Dir, cgroups Cgroups, servers *exec.Cmd) error {
	if os.Getpid() != 1 {
		return errors.New("only dormouse up may start a node")
	}
	// The cgroup namespace belongs to this thread, so the mounts and the fork must too.
	runtime.LockOSThread()
	cache, err := programs.CacheDir()
	if err != nil {
		return err
	}
	if err := cgroups.enter(); err != nil {
		return fmt.Errorf("entering the cluster's cgroups: %w", err)
	}
	if err := mountFilesystems(dir, cgroups, string(dir), cache); err != nil {
		return err
	}
	if err := unix.Sethostname([]byte(Name)); err != nil {
		return os.NewSyscallError("sethostname", err)
	}
	if err := createNetwork(); err != nil {
		return fmt.Errorf("creating the node's network: %w", err)
	}
	if err := servers.Start(); err != nil {
		return err
	}

	serversEnded := make(chan struct{})
	go reap(servers.Process.Pid, serversEnded)
	select {
	case <-serversEnded:
		return errors.New("the node's servers ended")
	case <-ctx.Done():
	}
	// As the first process of a namespace, this reaches the cluster's processes and no others.
	_ = unix.Kill(-1, unix.SIGTERM)
	select {
	case <-serversEnded:
	case <-time.After(shutdownGrace):
	}
	return nil
}

func reap(servers int, serversEnded chan<- struct{}) {
	for {
		pid, err := unix.Wait4(-1, nil, 0, nil)
		if pid == servers {
			close(serversEnded)
		}
		if errors.Is(err, unix.ECHILD) {
			return
		}
	}
}
