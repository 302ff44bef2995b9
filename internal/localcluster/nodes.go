//go:build linux

package localcluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"

	"dormouse.dev/dormouse/internal/localcluster/node"
	"dormouse.dev/dormouse/internal/localcluster/state"
	"dormouse.dev/dormouse/internal/netutil/netns"
)

// restartSignal asks the supervisor to start the nodes that have stopped.
const restartSignal = syscall.SIGUSR1

// runNode runs a node until ctx ends. It returns an error if the node stops before that.
func runNode(ctx context.Context, n node.Node) error {
	if err := resetNode(ctx, n); err != nil {
		return err
	}
	nodeInit := helper(ctx, roleInit, n.Dir, n.Name())
	nodeInit.SysProcAttr = &syscall.SysProcAttr{Cloneflags: node.Namespaces}
	if !n.IsFirst() {
		network, err := Network(node.Node{Dir: n.Dir, Number: 1})
		if err != nil {
			return err
		}
		firstNode, err := os.Open(string(network))
		if err != nil {
			return err
		}
		defer firstNode.Close()
		nodeInit.ExtraFiles = []*os.File{firstNode}
	}
	release, err := startTied(nodeInit)
	if err != nil {
		return fmt.Errorf(
			"creating the node's namespaces: %w; this needs real root, so in a container use dormouse up --control-plane-only",
			err)
	}

	tasks, ctx := errgroup.WithContext(ctx)
	defer context.AfterFunc(ctx, func() { _ = release.Close() })()
	tasks.Go(func() error {
		if err := nodeInit.Wait(); err != nil || ctx.Err() != nil {
			return err
		}
		return errors.New("the node was stopped")
	})
	tasks.Go(func() error { return writePID(n.Run(nodePIDFile), nodeInit.Process.Pid) })
	tasks.Go(func() error { return servePulls(ctx, netns.Of(nodeInit.Process.Pid), n.Shape.Offline) })
	if err := tasks.Wait(); err != nil {
		return fmt.Errorf("node %s: %w", n.Name(), err)
	}
	return nil
}

// resetNode gives a node its folders, and cgroups with nothing in them from an earlier run.
func resetNode(ctx context.Context, n node.Node) error {
	for _, folder := range []string{n.Run(), n.Logs()} {
		if err := os.MkdirAll(folder, 0o755); err != nil {
			return err
		}
	}
	cluster, err := readCgroups(n.Dir)
	if err != nil {
		return err
	}
	cgroups := cluster.Of(n)
	if err := retry(ctx, cgroups.RemoveDirs); err != nil {
		return err
	}
	return cgroups.Create()
}

// keepNode runs a node other than the first. Once the cluster is up, it outlives that node, as a real one would. The node
// then stays stopped until the supervisor gets restartSignal.
func keepNode(ctx context.Context, n node.Node) error {
	restart := make(chan os.Signal, 1)
	signal.Notify(restart, restartSignal)
	for {
		stopped := runNode(ctx, n)
		if ctx.Err() != nil || !exists(n.Dir.Run(readyFile)) {
			return stopped
		}
		slog.Warn("a node has stopped; dormouse up starts it again", "error", stopped)
		// Forget a request that came while this node was running, since it was meant for another.
		select {
		case <-restart:
		default:
		}
		if err := os.RemoveAll(n.Run()); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-restart:
		}
	}
}

// awaitNodes waits until nodes can run pods.
func awaitNodes(ctx context.Context, nodes ...node.Node) error {
	return wait.PollUntilContextCancel(ctx, pollInterval, true, func(context.Context) (bool, error) {
		return !slices.ContainsFunc(nodes, func(n node.Node) bool { return !n.IsReady() }), nil
	})
}

// HasStoppedNode reports whether the cluster in dir runs, but one of its nodes does not.
func HasStoppedNode(dir state.Dir) bool {
	if !HasNode(dir) || !IsReady(dir) {
		return false
	}
	nodes, _ := node.All(dir)
	return slices.ContainsFunc(nodes, func(n node.Node) bool { return !n.IsReady() })
}

// restartNodes starts the stopped nodes of a running cluster, and waits until they are ready.
func restartNodes(ctx context.Context, dir state.Dir) error {
	if !HasStoppedNode(dir) {
		return nil
	}
	nodes, err := node.All(dir)
	if err != nil {
		return err
	}
	supervisor, err := SupervisorPID(dir)
	if err != nil {
		return err
	}
	if err := syscall.Kill(supervisor, restartSignal); err != nil {
		return fmt.Errorf("asking the supervisor to start the stopped nodes: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, node.StartTimeout)
	defer cancel()
	if err := awaitNodes(ctx, nodes...); err != nil {
		return fmt.Errorf("a node has not started: %w; the logs are in %s", err, dir.Logs())
	}
	return nil
}
