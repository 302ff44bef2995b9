//go:build linux

package localcluster

import (
	"context"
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
	"dormouse.dev/dormouse/internal/localcluster/ingress"
	"dormouse.dev/dormouse/internal/localcluster/node"
	"dormouse.dev/dormouse/internal/localcluster/state"
	"dormouse.dev/dormouse/internal/netutil/pipe"
	"dormouse.dev/dormouse/internal/packaging/programs"
)

func supervise(ctx context.Context, dir state.Dir, controlPlaneOnly bool, swap int64) error {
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
	return superviseNodes(ctx, dir, port, swap, lock)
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
	settings, err := dir.Open()
	if err != nil {
		return err
	}
	group := process.NewGroup(dir.Logs(), set.Env())
	defer group.Stop()
	starting, cancel := context.WithTimeout(ctx, node.StartTimeout)
	defer cancel()
	plane, err := controlplane.Start(starting, group, controlplane.Config{Dir: dir, Programs: set, Port: port, DualStack: settings.DualStack})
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

func superviseNodes(ctx context.Context, dir state.Dir, port int, swap int64, lock *os.File) error {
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
	if swap > 0 {
		if err := addSwap(ctx, dir, swap); err != nil {
			return err
		}
	}

	nodes, err := node.All(dir)
	if err != nil {
		return err
	}
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return startNodes(ctx, tasks, nodes, port) })
	return tasks.Wait()
}

// startNodes starts the nodes and all that connects them to the host, as tasks, and marks the cluster ready.
func startNodes(ctx context.Context, tasks *errgroup.Group, nodes []node.Node, apiPort int) error {
	first := nodes[0]
	// Listen first, so that a port that is taken is reported at once.
	apiListener, err := listenOnHost(ctx, apiPort)
	if err != nil {
		return err
	}
	tasks.Go(func() error {
		return forward(ctx, apiListener, first, net.JoinHostPort("127.0.0.1", strconv.Itoa(node.APIPort)))
	})
	if port := first.Shape.IngressPort; port != 0 {
		ingressListener, err := listenOnHost(ctx, port)
		if err != nil {
			return fmt.Errorf("%w; pass another --ingress-port", err)
		}
		tasks.Go(func() error { return forward(ctx, ingressListener, first, ingress.Address) })
	}

	tasks.Go(func() error { return runNode(ctx, first) })
	if err := awaitNodes(ctx, first); err != nil {
		return err
	}
	if !first.Shape.Offline {
		tasks.Go(func() error { return runUplink(ctx, first) })
	}
	for _, other := range nodes[1:] {
		tasks.Go(func() error { return keepNode(ctx, other) })
	}
	if err := awaitNodes(ctx, nodes...); err != nil {
		return err
	}
	api, err := Client(first.Dir)
	if err != nil {
		return err
	}
	if err := ingress.Apply(ctx, api, first); err != nil {
		return fmt.Errorf("starting Traefik: %w", err)
	}
	if err := EndDrains(ctx, api); err != nil {
		return err
	}
	return markReady(first.Dir)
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

func listenOnHost(ctx context.Context, port int) (net.Listener, error) {
	return new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(port)))
}

// forward carries the host's connections to an address that a node can reach, as the two share no network.
func forward(ctx context.Context, listener net.Listener, from node.Node, address string) error {
	return pipe.Forward(ctx, listener, func(ctx context.Context) (io.ReadWriteCloser, error) {
		network, err := Network(from)
		if err != nil {
			return nil, err
		}
		return network.DialContext(ctx, "tcp", address)
	})
}

// runUplink carries the cluster's connections to the outside until ctx ends.
func runUplink(ctx context.Context, first node.Node) error {
	set, err := programs.Ensure(ctx, io.Discard, programs.Slirp)
	if err != nil {
		return err
	}
	network, err := Network(first)
	if err != nil {
		return err
	}
	group := process.NewGroup(first.Logs(), set.Env())
	defer group.Stop()
	group.Start(programs.Slirp.Name, set.Path(programs.Slirp),
		"--cidr="+node.UplinkRange, "--netns-type=path", string(network), node.UplinkInterface)
	return group.Wait(ctx)
}
