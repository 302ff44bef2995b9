//go:build linux

package localcluster

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"

	"dormouse.dev/dormouse/internal/localcluster/node"
	"dormouse.dev/dormouse/internal/localcluster/state"
)

// HelperCommand is the hidden command of dormouse that must call RunHelper.
const HelperCommand = "local-helper"

// The roles of the helper processes.
const (
	roleSupervisor = "supervisor"
	roleSweeper    = "sweeper"
	roleInit       = "init"
	roleServers    = "servers"
)

// RunHelper is the main function of each process that Up starts.
func RunHelper(ctx context.Context, args []string) error {
	if len(args) < 2 {
		return fmt.Errorf("%s is started by dormouse up", HelperCommand)
	}
	role, dir := args[0], state.Dir(args[1])
	switch {
	case role == roleSupervisor && len(args) == 5:
		if args[3] == "true" {
			ctx = untilInputCloses(ctx)
		}
		swap, err := strconv.ParseInt(args[4], 10, 64)
		if err != nil {
			return err
		}
		return supervise(ctx, dir, args[2] == "true", swap)
	case role == roleSweeper:
		ctx = context.WithoutCancel(ctx)
		<-untilInputCloses(ctx).Done()
		return sweep(ctx, dir)
	case (role == roleInit || role == roleServers) && len(args) == 3:
		return runNodeHelper(ctx, role, dir, args[2])
	}
	return fmt.Errorf("%s has no role %q", HelperCommand, role)
}

func runNodeHelper(ctx context.Context, role string, dir state.Dir, name string) error {
	nodes, err := node.All(dir)
	if err != nil {
		return err
	}
	index := slices.IndexFunc(nodes, func(n node.Node) bool { return n.Name() == name })
	if index < 0 {
		return fmt.Errorf("the cluster in %s has no node %q", dir, name)
	}
	own := nodes[index]
	if role == roleServers {
		return own.Serve(ctx)
	}
	cgroups, err := readCgroups(dir)
	if err != nil {
		return err
	}
	return own.Init(untilInputCloses(ctx), cgroups.Of(own), helper(ctx, roleServers, dir, name))
}

func helper(ctx context.Context, role string, dir state.Dir, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(context.WithoutCancel(ctx), Binary(dir), append([]string{HelperCommand, role, string(dir)}, args...)...)
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	return cmd
}

// untilInputCloses returns a context that is cancelled when standard input is closed, which also happens when the
// parent process dies.
func untilInputCloses(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		_, _ = io.Copy(io.Discard, os.Stdin)
	}()
	return ctx
}

func markReady(dir state.Dir) error { return os.WriteFile(dir.Run(readyFile), nil, 0o644) }
