//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"dormouse.dev/dormouse/internal/host/redroid"
	"dormouse.dev/dormouse/test/internal/kit"
)

// asRuntime makes the mounts that a container runtime would, and starts /init.
const asRuntime = `set -e
hostname pixel
mount --bind "$ROOT" "$ROOT"
mount -t proc proc "$ROOT/proc"
mount -t sysfs sysfs "$ROOT/sys"
if [ -e "$ROOT/.dormouse/dormouse" ]; then mount --bind "$ROOT/.dormouse/dormouse" "$ROOT/system/bin/init"; fi
LD_LIBRARY_PATH=/.dormouse exec chroot "$ROOT" /init androidboot.standin_boot_time=0s "$@"`

// container is the stand-in in namespaces of its own. As in the real image, /init is a link and there is no C library.
type container struct {
	t         *testing.T
	root, pid string
}

func boot(t *testing.T, wrapped bool, args ...string) container {
	if os.Geteuid() != 0 {
		t.Skip("a container needs root")
	}
	check := func(_ string, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	c := container{t: t, root: t.TempDir()}

	for _, folder := range []string{"etc", "proc", "sys", "system/bin", redroid.WrapperDir} {
		check("", os.MkdirAll(filepath.Join(c.root, folder), 0o755))
	}
	check("", os.WriteFile(c.root+"/etc/resolv.conf", []byte("nameserver 10.96.0.10\n"), 0o644))
	check("", os.Symlink("/system/bin/init", c.root+"/init"))
	build := exec.Command("go", "build", "-o", c.root+"/system/bin/init", ".")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	check(kit.Output(build))
	if wrapped {
		tools, err := kit.Prepare(t.Context())
		check("", err)
		prepare := exec.Command(tools.Dormouse, "in-device", "prepare", "--check-binder=false", "--wrapper="+c.root+redroid.WrapperDir)
		check(kit.Output(prepare))
	}

	run := exec.Command("sh", append([]string{"-c", asRuntime, "sh"}, args...)...)
	run.Env = append(os.Environ(), "ROOT="+c.root)
	run.Stderr = t.Output()
	run.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:   syscall.CLONE_NEWPID | syscall.CLONE_NEWNET | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
		Unshareflags: syscall.CLONE_NEWNS,
	}
	check("", run.Start())
	t.Cleanup(func() {
		_ = run.Process.Kill()
		_ = run.Wait()
	})
	c.pid = strconv.Itoa(run.Process.Pid)
	check("", kit.Eventually(t.Context(), kit.Timeout, func() error {
		if c.read(properties+"sys.boot_completed") != "1" {
			return errors.New("it has not booted")
		}
		return nil
	}))
	return c
}

// path returns where a file is that the container sees at name.
func (c container) path(name string) string { return fmt.Sprintf("/proc/%s/root%s", c.pid, name) }

func (c container) read(name string) string {
	content, _ := os.ReadFile(c.path(name))
	return strings.TrimSpace(string(content))
}

// hostname asks the kernel, and not the container's /proc.
func (c container) hostname() string {
	name, err := kit.Output(exec.Command("nsenter", "--target", c.pid, "--uts", "hostname"))
	if err != nil {
		c.t.Fatal(err)
	}
	return strings.TrimSpace(name)
}

func TestABareInitChangesTheKernelsSettings(t *testing.T) {
	if name := boot(t, false).hostname(); name != "set-by-init" {
		t.Errorf("the kernel has the host name %q", name)
	}
}

func TestAWrappedInit(t *testing.T) {
	c := boot(t, true, "androidboot.redroid_gpu_mode=auto")
	if name := c.hostname(); name != "pixel" {
		t.Errorf("init's write has reached the kernel, which has the host name %q", name)
	}
	for name, want := range map[string]string{
		"/proc/sys/kernel/hostname":             "set-by-init",
		"/proc/sys/kernel/ostype":               "Linux",
		properties + "ro.boot.redroid_net_ndns": "1",
		properties + "ro.boot.redroid_net_dns1": "10.96.0.10",
	} {
		if got := c.read(name); got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
	if status := c.read("/proc/1/status"); !strings.Contains(status, "TracerPid:\t0\n") {
		t.Errorf("init is still traced:\n%s", status)
	}
	if strings.Contains(c.read("/proc/1/environ"), redroid.LibraryVariable) {
		t.Error("init has the wrapper's library path")
	}

	// Only look at what the other paths lead to. Writing to one would change this machine if the shield had failed.
	const readOnly = unix.ST_RDONLY
	const procfs, tmpfs, sysfs = unix.PROC_SUPER_MAGIC, unix.TMPFS_MAGIC, unix.SYSFS_MAGIC
	for name, want := range map[string]struct{ kind, flags int64 }{
		"/proc/sys/kernel/pid_max":       {tmpfs, 0},
		"/proc/sys/vm/overcommit_memory": {tmpfs, 0},
		"/proc/sys/net/ipv4":             {procfs, 0},
		"/proc/sys/kernel/random/uuid":   {procfs, 0},
		"/proc/cmdline":                  {procfs, readOnly},
		"/sys/module":                    {sysfs, readOnly},
		"/sys/kernel/mm":                 {sysfs, readOnly},
	} {
		var got syscall.Statfs_t
		if err := syscall.Statfs(c.path(name), &got); err != nil || got.Type != want.kind || got.Flags&readOnly != want.flags {
			t.Errorf("%s is on a file system of type %#x with the flags %#x: %v", name, got.Type, got.Flags, err)
		}
	}
}
