//go:build linux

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

	"dormouse.dev/dormouse/internal/packaging/programs"
)

// Namespaces are the clone flags with which the process that calls Init must be started.
const Namespaces = syscall.CLONE_NEWPID | syscall.CLONE_NEWNS | syscall.CLONE_NEWNET | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC

// shutdownGrace limits how long Init waits for the servers to stop. Any pod that is still running after the servers
// have stopped is killed.
const shutdownGrace = 5 * time.Second

// Init is the node's PID 1. It sets up the node's cgroups, mounts and network, starts servers (a command that calls
// Serve), and reaps orphans. When ctx is done it sends SIGTERM to every process. Any node but the first must be given
// the first node's network namespace as file descriptor 3.
func (n Node) Init(ctx context.Context, cgroups Cgroups, servers *exec.Cmd) error {
	if os.Getpid() != 1 {
		return errors.New("only dormouse up may start a node")
	}
	// unshare changes the cgroup namespace of this thread only, so the mounts and the fork must happen on the same
	// thread.
	runtime.LockOSThread()
	cache, err := programs.CacheDir()
	if err != nil {
		return err
	}
	if err := cgroups.enter(); err != nil {
		return fmt.Errorf("entering the cluster's cgroups: %w", err)
	}
	if err := n.mountFilesystems(cgroups, string(n.Dir), cache); err != nil {
		return err
	}
	if err := unix.Sethostname([]byte(n.Name())); err != nil {
		return os.NewSyscallError("sethostname", err)
	}
	var firstNode *os.File
	if !n.IsFirst() {
		firstNode = os.NewFile(3, "the first node's network")
		defer firstNode.Close()
		unix.CloseOnExec(int(firstNode.Fd()))
	}
	if err := n.createNetwork(firstNode); err != nil {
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
	// This process is PID 1 of its PID namespace, so kill(-1) reaches only the cluster's processes.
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
