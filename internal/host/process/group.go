//go:build linux

// Package process supervises a group of server processes: it restarts them when they exit, and ends them with their
// parent.
package process

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"
)

const (
	// A server that exits within minUptime, maxEarlyExits times in a row, is not restarted again.
	minUptime     = 10 * time.Second
	maxEarlyExits = 4
	restartDelay  = 500 * time.Millisecond
	stopGrace     = 2 * time.Second
)

// Group is a set of servers that are stopped together, in the reverse order of their start.
type Group struct {
	// PollInterval is how often Await calls its check.
	PollInterval time.Duration

	logDir string
	env    []string
	failed context.Context
	fail   context.CancelCauseFunc

	mu      sync.Mutex
	servers []*Server
}

// Server is one supervised process of a Group.
type Server struct {
	cancel context.CancelFunc
	done   chan struct{}

	mu  sync.Mutex
	pid int
}

// NewGroup returns a group whose servers get env, and log to NAME.log in logDir.
func NewGroup(logDir string, env []string) *Group {
	group := &Group{PollInterval: 50 * time.Millisecond, logDir: logDir, env: env}
	group.failed, group.fail = context.WithCancelCause(context.Background())
	return group
}

// Start runs a server, and runs it again whenever it ends.
func (g *Group) Start(name, path string, args ...string) *Server {
	ctx, cancel := context.WithCancel(context.Background())
	server := &Server{cancel: cancel, done: make(chan struct{})}
	g.mu.Lock()
	g.servers = append(g.servers, server)
	g.mu.Unlock()

	go func() {
		defer close(server.done)
		// Linux sends the parent-death signal when the thread that forked exits, so that thread must outlive the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		logPath := filepath.Join(g.logDir, name+".log")
		earlyExits := 0
		for ctx.Err() == nil {
			started := time.Now()
			cmd := exec.CommandContext(ctx, path, args...)
			cmd.Env = g.env
			err := server.run(cmd, logPath)
			earlyExits++
			if time.Since(started) > minUptime {
				earlyExits = 0
			}
			if earlyExits == maxEarlyExits && ctx.Err() == nil {
				g.fail(fmt.Errorf("%s keeps ending (%w); the end of %s:\n%s", name, err, logPath, Tail(logPath)))
				return
			}
			select {
			case <-ctx.Done():
			case <-time.After(restartDelay):
			}
		}
	}()
	return server
}

// run runs cmd until it exits. It always returns an error, because a server is not meant to exit.
func (s *Server) run(cmd *exec.Cmd, logPath string) error {
	log, err := os.OpenFile(logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = stopGrace
	if err := cmd.Start(); err != nil {
		return err
	}
	s.mu.Lock()
	s.pid = cmd.Process.Pid
	s.mu.Unlock()
	if err := cmd.Wait(); err != nil {
		return err
	}
	return &exec.ExitError{ProcessState: cmd.ProcessState}
}

// PID returns the id of the server's latest process.
func (s *Server) PID() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pid
}

// Stop ends the server for good, and waits until it has gone.
func (s *Server) Stop() {
	s.cancel()
	<-s.done
}

// Stop ends every server.
func (g *Group) Stop() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, server := range slices.Backward(g.servers) {
		server.Stop()
	}
}

// Wait returns nil when ctx ends, or the cause when a server cannot be kept running.
func (g *Group) Wait(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return nil
	case <-g.failed.Done():
		return context.Cause(g.failed)
	}
}

// Await calls check until it passes, a server fails, or ctx ends.
func (g *Group) Await(ctx context.Context, what string, check func(context.Context) error) error {
	for {
		err := check(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s: %w; the logs are in %s", what, err, g.logDir)
		case <-g.failed.Done():
			return context.Cause(g.failed)
		case <-time.After(g.PollInterval):
		}
	}
}

// Tail returns the last lines of a log, for an error message.
func Tail(path string) string {
	const lines = 12
	content, err := os.ReadFile(path)
	if err != nil {
		return err.Error()
	}
	all := bytes.Split(bytes.TrimSpace(content), []byte("\n"))
	return string(bytes.Join(all[max(0, len(all)-lines):], []byte("\n")))
}
