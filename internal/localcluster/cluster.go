//go:build linux

// Package localcluster runs a real Kubernetes on this machine, and leaves no trace when it stops.
//
// Up starts a supervisor, which is another process of this program. For a cluster with a node, the supervisor starts
// two more: the node's init process, in its own Linux namespaces, and a sweeper, which removes the cgroups afterwards.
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
	"strconv"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	"k8s.io/apimachinery/pkg/util/wait"

	"dormouse.dev/dormouse/internal/host/process"
	"dormouse.dev/dormouse/internal/localcluster/state"
	"dormouse.dev/dormouse/internal/netutil/netns"
	"dormouse.dev/dormouse/internal/packaging/programs"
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
	// Tied stops the cluster when the calling process exits, even if that is killed.
	Tied bool
	// Binary is the dormouse program. It defaults to the running one.
	Binary   string
	Progress io.Writer
}

// Prepare installs the programs and makes the state folder. It needs no root.
func Prepare(ctx context.Context, options Options) (*programs.Set, error) {
	if _, err := options.Dir.Open(); err != nil {
		return nil, err
	}
	wanted := programs.ControlPlane
	if !options.ControlPlaneOnly {
		wanted = append(wanted, programs.Node...)
		if err := os.MkdirAll(options.Dir.Images(), 0o755); err != nil {
			return nil, err
		}
		if err := state.GiveToUser(options.Dir.Images()); err != nil {
			return nil, err
		}
	}
	return programs.Ensure(ctx, options.Progress, wanted...)
}

// tiedPipes keeps a reference to the pipe of each tied cluster. Otherwise the garbage collector would close the pipe,
// which stops the cluster.
var tiedPipes []io.Closer

// Up starts the cluster and returns when it is ready. It does nothing to one that runs already.
func Up(ctx context.Context, options Options) error {
	dir := options.Dir
	if Running(dir) {
		if HasNode(dir) == options.ControlPlaneOnly {
			return fmt.Errorf("the cluster in %s is running in the other mode; run dormouse down first", dir)
		}
		return nil
	}
	set, err := Prepare(ctx, options)
	if err != nil {
		return err
	}
	if err := resetFolders(dir); err != nil {
		return fmt.Errorf("%w; a folder that has run a node needs root, so pass another --dir", err)
	}
	if err := populateBin(dir, options.Binary, set); err != nil {
		return err
	}

	logPath := dir.Path("logs", "supervisor.log")
	log, err := os.Create(logPath)
	if err != nil {
		return err
	}
	defer log.Close()
	supervisor := exec.CommandContext(context.WithoutCancel(ctx), Binary(dir), HelperCommand, roleSupervisor, string(dir),
		strconv.FormatBool(options.ControlPlaneOnly), strconv.FormatBool(options.Tied))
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

func populateBin(dir state.Dir, binary string, set *programs.Set) error {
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
	return os.Symlink(set.Path(programs.Kubectl), dir.Path("bin", "kubectl"))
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

// HasNode reports whether the cluster in dir runs, and can run pods.
func HasNode(dir state.Dir) bool { return Running(dir) && exists(dir.Run(nodePIDFile)) }

// SupervisorPID returns the process ID of the supervisor. The cluster stops when that process exits.
func SupervisorPID(dir state.Dir) (int, error) { return readPID(dir.Run(supervisorPIDFile)) }

// Network returns the node's network namespace, in which the addresses of pods and Services are reachable.
func Network(dir state.Dir) (netns.Namespace, error) {
	pid, err := readPID(dir.Run(nodePIDFile))
	return netns.Of(pid), err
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
