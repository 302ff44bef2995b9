//go:build linux

package qemu

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// process is a running QEMU, which an earlier run of the runtime may have started.
type process struct {
	monitor
	// guestAgent stays connected, because the agent in the guest polls only slowly while nothing is.
	guestAgent net.Conn
	handle     *os.Process
	exited     chan struct{}
	// checked is closed once the guest's pages have been verified, or need not be. isDamaged is the result.
	checked   chan struct{}
	isDamaged atomic.Bool
}

// watchProcess returns the process with this pid, and calls gone once it has exited.
func watchProcess(pid int, gone func()) (*process, error) {
	descriptor, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil, os.NewSyscallError("pidfd_open", err)
	}
	p := &process{exited: make(chan struct{}), checked: make(chan struct{})}
	close(p.checked)
	p.handle, _ = os.FindProcess(pid)
	go func() {
		for {
			if _, err := unix.Poll([]unix.PollFd{{Fd: int32(descriptor), Events: unix.POLLIN}}, -1); !errors.Is(err, unix.EINTR) {
				break
			}
		}
		_ = unix.Close(descriptor)
		close(p.exited)
		gone()
	}()
	return p, nil
}

func (p *process) ended() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// kill returns once the process has exited, and so has released its locks on the disks.
func (p *process) kill() {
	_ = p.handle.Kill()
	<-p.exited
	if p.SocketMonitor != nil {
		_ = p.Disconnect()
	}
	if p.guestAgent != nil {
		_ = p.guestAgent.Close()
	}
}

// findProcesses returns the pid of each QEMU, by processKey of its -name argument and its user. Unlike a pid file, this
// needs no write after a start, so a crash cannot lose track of a process.
func findProcesses() map[string]int {
	found := map[string]int{}
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		line, _ := os.ReadFile(path)
		_, rest, named := bytes.Cut(line, []byte("\x00-name\x00"))
		id, _, _ := bytes.Cut(rest, []byte{0})
		if !named {
			continue
		}
		dir := filepath.Dir(path)
		info, err := os.Stat(dir)
		if err != nil {
			continue
		}
		pid, _ := strconv.Atoi(filepath.Base(dir))
		found[processKey(string(id), info.Sys().(*syscall.Stat_t).Uid)] = pid
	}
	return found
}

func processKey(id string, uid uint32) string { return fmt.Sprint(id, " ", uid) }

// shortPath returns a path to name in folder that is short enough for a Unix socket's address. It is valid while folder
// is open.
func shortPath(folder *os.File, name string) string {
	return fmt.Sprintf("/proc/self/fd/%d/%s", folder.Fd(), name)
}

// listenFor creates a listening socket for QEMU to inherit. QEMU then needs no write access to its folder, and the
// socket can be dialled before QEMU has started up.
func listenFor(folder *os.File, name string) (*os.File, error) {
	path := shortPath(folder, name)
	_ = os.Remove(path)
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: path})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	defer listener.Close()
	return listener.File()
}

// logTail returns the end of QEMU's log, on one line.
func logTail(log string) string {
	text, _ := os.ReadFile(log)
	line := strings.Join(strings.Fields(string(text)), " ")
	return strings.ToValidUTF8(line[max(0, len(line)-400):], "")
}
