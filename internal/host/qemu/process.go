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
	"syscall"

	"golang.org/x/sys/unix"
)

// process is a QEMU, which this runtime may not have started.
type process struct {
	monitor
	// guestAgent stays connected, since the agent in a guest takes naps while nothing is.
	guestAgent net.Conn
	handle     *os.Process
	exited     chan struct{}
}

// watchProcess calls gone once pid has ended.
func watchProcess(pid int, gone func()) (*process, error) {
	descriptor, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil, os.NewSyscallError("pidfd_open", err)
	}
	p := &process{exited: make(chan struct{})}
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

// kill returns once the process has gone, and with it its locks on the disks.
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

// findProcesses returns the pid of each QEMU by its user. No file has to be written after a start, so no crash can lose one.
func findProcesses() map[string]int {
	found := map[string]int{}
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		line, _ := os.ReadFile(path)
		_, rest, named := bytes.Cut(line, []byte("\x00-name\x00"))
		id, _, _ := bytes.Cut(rest, []byte{0})
		if info, err := os.Stat(filepath.Dir(path)); named && err == nil {
			found[processKey(string(id), info.Sys().(*syscall.Stat_t).Uid)], _ = strconv.Atoi(filepath.Base(filepath.Dir(path)))
		}
	}
	return found
}

func processKey(id string, uid uint32) string { return fmt.Sprint(id, " ", uid) }

// shortPath returns a path to name in folder that fits in a socket's address, for as long as folder is open.
func shortPath(folder *os.File, name string) string {
	return fmt.Sprintf("/proc/self/fd/%d/%s", folder.Fd(), name)
}

// listenFor makes a socket for QEMU to inherit, which so needs no right to write its folder, and can be dialled at once.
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

// guestCgroup holds every QEMU of a host.
const guestCgroup = "dormouse-guests"

// leaveCgroup moves pid out of the runtime's cgroup, all of whose processes are killed with its pod or its service.
func leaveCgroup(root string, pid int) (err error) {
	hierarchies := []string{filepath.Join(root, "cgroup.procs")}
	if _, v2 := os.Stat(hierarchies[0]); v2 != nil {
		hierarchies, _ = filepath.Glob(filepath.Join(root, "*", "cgroup.procs"))
	}
	for _, procs := range hierarchies {
		parent := filepath.Dir(procs)
		group := filepath.Join(parent, guestCgroup)
		if os.Mkdir(group, 0o755) == nil {
			// In version 1, a cpuset takes no process until it has been given these.
			for _, name := range []string{"cpuset.cpus", "cpuset.mems"} {
				if value, err := os.ReadFile(filepath.Join(parent, name)); err == nil {
					_ = os.WriteFile(filepath.Join(group, name), value, 0)
				}
			}
		}
		err = errors.Join(err, os.WriteFile(filepath.Join(group, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0))
	}
	return err
}

// lastWords returns the end of what QEMU has printed.
func lastWords(log string) string {
	text, _ := os.ReadFile(log)
	words := strings.Join(strings.Fields(string(text)), " ")
	return strings.ToValidUTF8(words[max(0, len(words)-400):], "")
}
