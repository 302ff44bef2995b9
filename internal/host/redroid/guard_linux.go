package redroid

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"
)

// One of init's first acts is to mount /proc anew, which hides the shield's mounts, and it writes settings right
// afterwards. So a second process, the guard, stops init at each system call until it sees the new /proc. It shields
// that too, lets init go, and exits.

// maxGuardedStops ends the guard of an init that mounts no new /proc, as is the case before Linux 5.8. One that does
// has done so after a few hundred stops.
const maxGuardedStops = 10_000

// syscallStop is the signal that a traced thread reports when it enters or leaves a system call.
const syscallStop = unix.SIGTRAP | 0x80

// startGuard returns once a guard traces the calling thread.
func startGuard() error {
	thread := strconv.Itoa(unix.Gettid())
	// The guard outlives this program, so nothing may cancel it.
	guard := exec.CommandContext(context.Background(), filepath.Join(WrapperDir, WrapperProgram), "in-device", "guard", thread)
	guard.Stdin = os.Stdin
	guard.Stderr = os.Stderr
	attached, err := guard.StdoutPipe()
	if err != nil {
		return err
	}
	if err := guard.Start(); err != nil {
		return err
	}
	if _, err := attached.Read(make([]byte, 1)); err != nil {
		return errors.Join(errors.New("the guard has not started"), guard.Wait())
	}
	return nil
}

// Guard traces the thread that is about to become init, and writes a line to attached once it does. If Guard fails, the
// kernel kills init, so that Android never runs unshielded.
func Guard(thread int, attached io.Writer) error {
	// The kernel takes requests only from the thread that began the tracing.
	runtime.LockOSThread()
	shielded, err := procDevice()
	if err != nil {
		return err
	}
	const options = unix.PTRACE_O_TRACEEXEC | unix.PTRACE_O_TRACESYSGOOD | unix.PTRACE_O_EXITKILL
	if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_SEIZE, uintptr(thread), 0, options, 0, 0); errno != 0 {
		return fmt.Errorf("tracing init, which kernel.yama.ptrace_scope=3 forbids: %w", errno)
	}
	if _, err := fmt.Fprintln(attached); err != nil {
		return err
	}
	for stops := 0; ; stops++ {
		stopped, signal, err := awaitStop()
		if err != nil {
			return err
		}
		present, err := procDevice()
		if err != nil {
			return err
		}
		if present != shielded {
			if err := shieldProc(); err != nil {
				return err
			}
			return unix.PtraceDetach(stopped)
		}
		if stops >= maxGuardedStops && signal == 0 {
			return unix.PtraceDetach(stopped)
		}
		if err := unix.PtraceSyscall(stopped, int(signal)); err != nil {
			return fmt.Errorf("resuming init: %w", err)
		}
	}
}

// awaitStop waits until the traced thread stops. It returns the thread's ID, which changes when it becomes init, and the
// signal that it was about to receive, if any.
func awaitStop() (thread int, signal unix.Signal, err error) {
	var status unix.WaitStatus
	thread, err = unix.Wait4(-1, &status, unix.WALL, nil)
	for errors.Is(err, unix.EINTR) {
		thread, err = unix.Wait4(-1, &status, unix.WALL, nil)
	}
	if err != nil {
		return 0, 0, fmt.Errorf("waiting for init: %w", err)
	}
	if !status.Stopped() {
		return 0, 0, errors.New("init has ended")
	}
	isEvent := status>>16 != 0
	if isEvent || status.StopSignal() == syscallStop {
		return thread, 0, nil
	}
	return thread, status.StopSignal(), nil
}

// procDevice identifies the file system that is now at /proc.
func procDevice() (uint64, error) {
	var info unix.Stat_t
	err := unix.Stat("/proc", &info)
	return info.Dev, os.NewSyscallError("stat /proc", err)
}
