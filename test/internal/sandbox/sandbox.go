//go:build linux

// Package sandbox runs a test or a benchmark in a network of its own, with no way out.
// The gateway refuses loopback clients and tells pods apart by address, so it needs more than 127.0.0.1.
package sandbox

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"sync/atomic"
	"syscall"

	"github.com/vishvananda/netlink"
)

const insideVariable = "DORMOUSE_TEST_SANDBOX"

// DefaultSource is the address of a client that does not choose one.
var DefaultSource = netip.MustParseAddr("198.18.0.1")

// Inside reports whether this process is the one that Enter started.
func Inside() bool { return os.Getenv(insideVariable) != "" }

// Enter runs this program again in a new network namespace, and exits with its status.
// In that second run it returns, with every NextAddress local.
func Enter() { enter(syscall.CLONE_NEWNET) }

// EnterWhole is Enter with processes and mounts of its own too, so that no guest and no mount outlives the run. It needs root.
func EnterWhole() {
	if os.Geteuid() != 0 {
		Skip("this runs virtual machines, which needs root")
	}
	enter(syscall.CLONE_NEWNET | syscall.CLONE_NEWPID | syscall.CLONE_NEWNS)
	err := errors.Join(syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, ""), syscall.Mount("proc", "/proc", "proc", 0, ""))
	if err != nil {
		Skip("private mounts could not be set up: " + err.Error())
	}
}

func enter(namespaces uintptr) {
	if Inside() {
		if err := createNetwork(); err != nil {
			Skip("a private network could not be set up: " + err.Error())
		}
		return
	}
	runtime.LockOSThread()
	again := &exec.Cmd{
		Path: "/proc/self/exe", Args: os.Args, Env: append(os.Environ(), insideVariable+"=1"), Stdout: os.Stdout, Stderr: os.Stderr,
		SysProcAttr: &syscall.SysProcAttr{Cloneflags: namespaces, Pdeathsig: syscall.SIGKILL},
	}
	if os.Geteuid() != 0 {
		again.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		again.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		again.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	err := again.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		os.Exit(max(exit.ExitCode(), 1))
	}
	if err != nil {
		Skip("this needs root or user namespaces: " + err.Error())
	}
	os.Exit(0)
}

func createNetwork() error {
	loopback, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	// A range on the loopback interface is local as a whole. This one is reserved for benchmarks.
	whole := &net.IPNet{IP: DefaultSource.AsSlice(), Mask: net.CIDRMask(16, 32)}
	return errors.Join(netlink.LinkSetUp(loopback), netlink.AddrAdd(loopback, &netlink.Addr{IPNet: whole}))
}

var addresses atomic.Uint32

// NextAddress returns a local address that nothing uses yet.
func NextAddress() netip.Addr {
	n := addresses.Add(1)
	return netip.AddrFrom4([4]byte{198, 18, byte(1 + n/200), byte(1 + n%200)})
}

// Skip ends a whole tier of tests that cannot run here. In CI that is a failure.
func Skip(reason string) {
	fmt.Printf("\n*** SKIPPED: %s ***\n\n", reason)
	if os.Getenv("CI") != "" {
		os.Exit(1)
	}
	os.Exit(0)
}
