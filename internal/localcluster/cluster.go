//go:build linux

// Package localcluster runs a real Kubernetes on this machine, and leaves no trace when it stops.
//
// Up starts a supervisor, which is another process of this program. For a cluster with nodes, the supervisor starts
// more: each node's init process, in its own Linux namespaces, and a sweeper, which removes the cgroups afterwards.
// Each reads a pipe from the supervisor and acts when that closes, so the cluster is cleaned up even if the supervisor
// is killed.
package localcluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/host/process"
	"dormouse.dev/dormouse/internal/localcluster/node"
	"dormouse.dev/dormouse/internal/localcluster/state"
	"dormouse.dev/dormouse/internal/netutil/netns"
	"dormouse.dev/dormouse/internal/packaging/programs"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

const (
	pollInterval = 25 * time.Millisecond
	stopTimeout  = time.Minute
)

// Files in the state folder's run folder.
const (
	supervisorPIDFile = "supervisor.pid"
	nodePIDFile       = "node.pid"
	readyFile         = "ready"
)

// Options say which cluster to start.
type Options struct {
	Dir              state.Dir
	ControlPlaneOnly bool
	// Reshape, if set, changes the shape that the folder remembers.
	Reshape func(*state.Shape)
	// Swap is the size of a swap file that this machine has while the cluster runs. It is not remembered, so that no later start
	// switches swap on unasked.
	Swap int64
	// Tied stops the cluster when the calling process exits, even if that is killed.
	Tied bool
	// Binary is the dormouse program. It defaults to the running one.
	Binary   string
	Progress io.Writer
}

// settings returns the folder's settings with the wanted shape, or an error if the cluster cannot take that shape.
func (o Options) settings() (state.Settings, error) {
	settings, err := o.Dir.Open()
	if err != nil || o.Reshape == nil {
		return settings, err
	}
	before := settings.Shape
	o.Reshape(&settings.Shape)
	if err := settings.Check(); err != nil {
		return settings, err
	}
	if Running(o.Dir) && !before.Equal(settings.Shape) {
		return settings, fmt.Errorf("the cluster in %s is running with other options; run dormouse down first", o.Dir)
	}
	if exists(o.Dir.Path("etcd")) {
		return settings, before.CheckChange(settings.Shape)
	}
	return settings, nil
}

// Prepare installs the programs and makes the state folder. It needs no root.
func Prepare(ctx context.Context, options Options) (*programs.Set, error) {
	settings, err := options.settings()
	if err != nil {
		return nil, err
	}
	if options.ControlPlaneOnly {
		return programs.Ensure(ctx, options.Progress, programs.ControlPlane...)
	}
	if err := os.MkdirAll(options.Dir.Images(), 0o755); err != nil {
		return nil, err
	}
	if err := state.GiveToUser(options.Dir.Images()); err != nil {
		return nil, err
	}
	for _, feature := range []struct {
		wanted   bool
		without  string
		programs []programs.Program
	}{
		{!settings.Offline, "--offline", []programs.Program{programs.Slirp}},
		{options.Swap > 0, "--swap=0", []programs.Program{programs.Mkswap}},
		{settings.IngressPort != 0, "--ingress=false", []programs.Program{programs.Traefik}},
		{settings.EnforcesPolicies(), "--network-policies=false", programs.Policies},
	} {
		if !feature.wanted {
			continue
		}
		if _, err := programs.Ensure(ctx, options.Progress, feature.programs...); err != nil {
			return nil, fmt.Errorf("%w\nto go without it, run dormouse up %s", err, feature.without)
		}
	}
	return programs.Ensure(ctx, options.Progress, slices.Concat(programs.ControlPlane, programs.Node)...)
}

// tiedPipes keeps a reference to the pipe of each tied cluster. Otherwise the garbage collector would close the pipe,
// which stops the cluster.
var tiedPipes []io.Closer

// Up starts the cluster and returns when it is ready. If it runs already, Up only starts any nodes that have stopped.
func Up(ctx context.Context, options Options) error {
	dir := options.Dir
	settings, err := options.settings()
	if err != nil {
		return err
	}
	if Running(dir) {
		if HasNode(dir) == options.ControlPlaneOnly {
			return fmt.Errorf("the cluster in %s is running in the other mode; run dormouse down first", dir)
		}
		if options.Swap > 0 && !HasSwap(dir) {
			return fmt.Errorf("the cluster in %s is running without swap; run dormouse down first", dir)
		}
		return restartNodes(ctx, dir)
	}
	set, err := Prepare(ctx, options)
	if err != nil {
		return err
	}
	kubectl := set.Path(programs.Kubectl)
	if kubectl == dir.Path("bin", "kubectl") {
		// PATH leads to the link that the last start made, which is about to be removed.
		kubectl, err = os.Readlink(kubectl)
		if err != nil {
			return err
		}
	}
	if err := resetFolders(dir); err != nil {
		return fmt.Errorf("%w; a folder that has run a node needs root, so pass another --dir", err)
	}
	if err := populateBin(dir, options.Binary, kubectl); err != nil {
		return err
	}
	if err := dir.Save(settings); err != nil {
		return err
	}
	return startSupervisor(ctx, options)
}

// startSupervisor starts the supervisor, and waits until it says that the cluster is ready.
func startSupervisor(ctx context.Context, options Options) error {
	dir := options.Dir
	logPath := dir.Path("logs", "supervisor.log")
	log, err := os.Create(logPath)
	if err != nil {
		return err
	}
	defer log.Close()
	supervisor := exec.CommandContext(context.WithoutCancel(ctx), Binary(dir), HelperCommand, roleSupervisor, string(dir),
		strconv.FormatBool(options.ControlPlaneOnly), strconv.FormatBool(options.Tied), strconv.FormatInt(options.Swap, 10))
	supervisor.Dir = "/"
	supervisor.Stdout = log
	supervisor.Stderr = log
	supervisor.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if options.Tied {
		stdin, err := supervisor.StdinPipe()
		if err != nil {
			return err
		}
		tiedPipes = append(tiedPipes, stdin)
	}
	if err := supervisor.Start(); err != nil {
		return err
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		// Ignore the exit status, because the supervisor's log says more.
		_ = supervisor.Wait()
	}()

	for !exists(dir.Run(readyFile)) {
		select {
		case <-ended:
			return fmt.Errorf("the cluster did not start:\n%s", process.Tail(logPath))
		case <-ctx.Done():
			_ = supervisor.Process.Signal(syscall.SIGTERM)
			<-ended
			return context.Cause(ctx)
		case <-time.After(pollInterval):
		}
	}
	return nil
}

func resetFolders(dir state.Dir) error {
	for _, folder := range []string{dir.Run(), dir.Logs(), dir.Path("bin")} {
		if err := os.RemoveAll(folder); err != nil {
			return err
		}
		if err := os.Mkdir(folder, 0o755); err != nil {
			return err
		}
	}
	return nil
}

// Binary returns the path of the cluster's own copy of dormouse. It needs a copy because go run deletes its binary on
// exit.
func Binary(dir state.Dir) string { return dir.Path("bin", "dormouse") }

func populateBin(dir state.Dir, binary, kubectl string) error {
	if binary == "" {
		binary = "/proc/self/exe"
	}
	content, err := os.ReadFile(binary)
	if err != nil {
		return err
	}
	if err := os.WriteFile(Binary(dir), content, 0o755); err != nil {
		return err
	}
	if err := os.Symlink("dormouse", dir.Path("bin", "kubectl-dormouse")); err != nil {
		return err
	}
	return os.Symlink(kubectl, dir.Path("bin", "kubectl"))
}

// Down stops the cluster, and returns when nothing of it is left but its folder.
func Down(ctx context.Context, dir state.Dir) error {
	if Running(dir) {
		pid, err := SupervisorPID(dir)
		if err != nil {
			return err
		}
		// The supervisor may be gone already. After it is killed, the sweeper keeps the lock for a moment, so the
		// cluster still seems to run.
		if err := syscall.Kill(pid, syscall.SIGTERM); err != nil && !errors.Is(err, syscall.ESRCH) {
			return fmt.Errorf("stopping the supervisor: %w", err)
		}
		stopped := func(context.Context) (bool, error) { return !Running(dir), nil }
		if err := wait.PollUntilContextTimeout(ctx, pollInterval, stopTimeout, true, stopped); err != nil {
			return fmt.Errorf("the supervisor (process %d) has not stopped: %w; killing it is safe", pid, err)
		}
	}
	return sweep(ctx, dir)
}

// lockPath names the file that is locked for as long as any helper of the cluster lives.
func lockPath(dir state.Dir) string { return dir.Path("lock") }

// Running reports whether the cluster in dir runs.
func Running(dir state.Dir) bool {
	lock := flock.New(lockPath(dir), flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	free, err := lock.TryRLock()
	return err == nil && !free
}

// IsReady reports whether the cluster in dir runs, and has finished starting.
func IsReady(dir state.Dir) bool { return Running(dir) && exists(dir.Run(readyFile)) }

// HasNode reports whether the cluster in dir runs, and can run pods.
func HasNode(dir state.Dir) bool { return Running(dir) && exists(dir.Run(nodePIDFile)) }

// SupervisorPID returns the process ID of the supervisor. The cluster stops when that process exits.
func SupervisorPID(dir state.Dir) (int, error) { return readPID(dir.Run(supervisorPIDFile)) }

// NodePID returns the process ID of a node's init process. The node stops when that process exits.
func NodePID(n node.Node) (int, error) { return readPID(n.Run(nodePIDFile)) }

// Network returns a node's network namespace, in which the addresses of pods and Services are reachable.
func Network(n node.Node) (netns.Namespace, error) {
	pid, err := NodePID(n)
	return netns.Of(pid), err
}

// Client returns a client of the cluster in dir, with every right.
func Client(dir state.Dir) (client.Client, error) {
	config, err := clientcmd.BuildConfigFromFlags("", dir.Kubeconfig())
	if err != nil {
		return nil, err
	}
	config.QPS = -1
	return client.New(config, client.Options{Scheme: kube.Scheme()})
}

func readPID(path string) (int, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(content))
}

func writePID(path string, pid int) error {
	return state.WriteForUser(path, []byte(strconv.Itoa(pid)), 0o644)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
