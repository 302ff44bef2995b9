//go:build linux

package localcluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"dormouse.dev/dormouse/internal/host/process"
	"dormouse.dev/dormouse/internal/localcluster/controlplane"
	"dormouse.dev/dormouse/internal/localcluster/node"
	"dormouse.dev/dormouse/internal/localcluster/state"
	"dormouse.dev/dormouse/internal/netutil/netns"
	"dormouse.dev/dormouse/internal/netutil/pipe"
	"dormouse.dev/dormouse/internal/packaging/programs"
)

func supervise(ctx context.Context, dir state.Dir, controlPlaneOnly bool) error {
	lock, err := os.OpenFile(lockPath(dir), os.O_CREATE|os.O_RDONLY, 0o644)
	if err != nil {
		return err
	}
	defer lock.Close()
	// Retry, because Running also takes the lock for an instant.
	locked := func(context.Context) (bool, error) {
		return unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil, nil
	}
	if wait.PollUntilContextTimeout(ctx, pollInterval, 10*pollInterval, true, locked) != nil {
		return fmt.Errorf("another supervisor runs the cluster in %s", dir)
	}
	if err := writePID(dir.Run(supervisorPIDFile), os.Getpid()); err != nil {
		return err
	}
	port, err := publishKubeconfig(dir)
	if err != nil {
		return err
	}
	if controlPlaneOnly {
		return superviseControlPlane(ctx, dir, port)
	}
	return superviseNode(ctx, dir, port, lock)
}

// publishKubeconfig writes the user's kubeconfig, and returns the API server's port on the host. It reuses the previous
// port if that is free.
func publishKubeconfig(dir state.Dir) (int, error) {
	settings, err := dir.Open()
	if err != nil {
		return 0, err
	}
	settings.APIPort, err = controlplane.FreePort(settings.APIPort)
	if err != nil {
		return 0, err
	}
	if err := dir.Save(settings); err != nil {
		return 0, err
	}
	if err := state.GiveToUser(string(dir)); err != nil {
		return 0, err
	}
	authority, err := controlplane.ClusterAuthority(dir)
	if err != nil {
		return 0, err
	}
	return settings.APIPort, authority.WriteKubeconfig(dir.Kubeconfig(), controlplane.URL(settings.APIPort), controlplane.Admin("admin"))
}

func superviseControlPlane(ctx context.Context, dir state.Dir, port int) error {
	set, err := programs.Ensure(ctx, io.Discard, programs.ControlPlane...)
	if err != nil {
		return err
	}
	group := process.NewGroup(dir.Logs(), set.Env())
	defer group.Stop()
	starting, cancel := context.WithTimeout(ctx, node.StartTimeout)
	defer cancel()
	plane, err := controlplane.Start(starting, group, controlplane.Config{Dir: dir, Programs: set, Port: port})
	if err != nil {
		return err
	}
	plane.StartControllerManager(group)
	client, err := kubernetes.NewForConfig(plane.Admin)
	if err != nil {
		return err
	}
	err = group.Await(starting, "the controller manager", func(ctx context.Context) error {
		_, err := client.CoreV1().ServiceAccounts(metav1.NamespaceDefault).Get(ctx, "default", metav1.GetOptions{})
		return err
	})
	if err != nil {
		return err
	}
	if err := markReady(dir); err != nil {
		return err
	}
	return group.Wait(ctx)
}

func superviseNode(ctx context.Context, dir state.Dir, port int, lock *os.File) error {
	if err := sweep(ctx, dir); err != nil {
		return err
	}
	sweeper := helper(ctx, roleSweeper, dir)
	// The sweeper inherits the lock, so the cluster counts as running until its cgroups are removed.
	sweeper.ExtraFiles = []*os.File{lock}
	// A separate session keeps signals to the supervisor's process group from reaching the sweeper.
	sweeper.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	releaseSweeper, err := startTied(sweeper)
	if err != nil {
		return err
	}
	defer func() {
		_ = releaseSweeper.Close()
		_ = sweeper.Wait()
	}()
	if err := createCgroups(dir); err != nil {
		return err
	}

	nodeInit := helper(ctx, roleInit, dir)
	nodeInit.SysProcAttr = &syscall.SysProcAttr{Cloneflags: node.Namespaces}
	releaseInit, err := startTied(nodeInit)
	if err != nil {
		return fmt.Errorf(
			"creating the node's namespaces: %w; this needs real root, so in a container use dormouse up --control-plane-only",
			err)
	}
	network := netns.Of(nodeInit.Process.Pid)
	tasks, ctx := errgroup.WithContext(ctx)
	defer context.AfterFunc(ctx, func() { _ = releaseInit.Close() })()
	tasks.Go(func() error {
		if err := nodeInit.Wait(); err != nil || ctx.Err() != nil {
			return err
		}
		return errors.New("the node was stopped")
	})
	tasks.Go(func() error { return writePID(dir.Run(nodePIDFile), nodeInit.Process.Pid) })
	tasks.Go(func() error { return forwardAPI(ctx, network, port) })
	tasks.Go(func() error { return servePulls(ctx, network) })
	return tasks.Wait()
}

// startTied starts a helper that watches its standard input, and returns the write end of that pipe. Closing it tells
// the helper to finish.
func startTied(cmd *exec.Cmd) (io.Closer, error) {
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	return stdin, cmd.Start()
}

// forwardAPI carries the host's connections to the API server, as the two share no network.
func forwardAPI(ctx context.Context, network netns.Namespace, port int) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(port)))
	if err != nil {
		return err
	}
	return pipe.Forward(ctx, listener, func(ctx context.Context) (io.ReadWriteCloser, error) {
		return network.DialContext(ctx, "tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(node.APIPort)))
	})
}
