//go:build linux

package main

import (
	"log"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// The real init has one thread while it starts, so the stand-in keeps to its first.
func init() { runtime.LockOSThread() }

// changeKernelSettings does as the real init does: it mounts /proc anew, writes a setting, and aborts unless it reads
// the same back. The real one writes dozens that belong to the node. The host name is the pod's own, so that a test can
// see whether the write has reached the kernel, and no machine is harmed if it has.
func changeKernelSettings() {
	const setting, value = "/proc/sys/kernel/hostname", "set-by-init"
	if os.Getpid() != 1 {
		log.Fatal("the stand-in boots only as the first process of a container")
	}
	if err := unix.Mount("proc", "/proc", "proc", 0, "hidepid=2,gid=3009"); err != nil {
		log.Print("init: mounting /proc failed: ", err)
	}
	must(os.WriteFile(setting, []byte(value), 0))
	read, err := os.ReadFile(setting)
	must(err)
	if strings.TrimSpace(string(read)) != value {
		log.Fatalf("init: %s is %q after it was written", setting, read)
	}
}

// hasRenderer reports whether Android could draw. As in the real image, the mode auto does not fall back to software
// on a node with no graphics driver.
func hasRenderer() bool {
	gpus, _ := filepath.Glob("/dev/dri/renderD*")
	mode := property("ro.boot.redroid_gpu_mode")
	return len(gpus) > 0 || mode == "" || mode == "guest"
}
