//go:build linux

package node

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Paths inside the node. They do not depend on where the state folder is, so that folder can be moved.
const (
	runDir    = "/run/dormouse"
	binDir    = runDir + "/bin"
	socketDir = runDir + "/sockets"
	// systemKubeconfig has every right, for the node's servers other than the kubelet.
	systemKubeconfig  = runDir + "/system.kubeconfig"
	kubeletKubeconfig = runDir + "/kubelet.kubeconfig"
	containerdDir     = "/var/lib/containerd"
	volumesDir        = "/var/lib/volumes"
	machinesDir       = "/var/lib/dormouse"
)

// kubeletSysctls are the machine-wide settings that a kubelet writes.
var kubeletSysctls = []string{
	"vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops",
	"kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes",
}

func mount(source, target, kind string, flags uintptr, options string) error {
	if _, err := os.Stat(target); err != nil {
		if err := os.MkdirAll(target, 0o755); err != nil {
			return err
		}
	}
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return fmt.Errorf("mounting %s at %s: %w", source, target, err)
	}
	return nil
}

func bind(source, target string) error { return mount(source, target, "", unix.MS_BIND, "") }

// mountFilesystems gives the node its own view of every place that a kubelet writes to.
// The folders in keep stay visible even if they lie in one of those places.
func (n Node) mountFilesystems(cgroups Cgroups, keep ...string) error {
	if err := mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	kept := map[string]*os.File{}
	for _, path := range keep {
		if folder, err := os.Open(path); err == nil {
			defer folder.Close()
			kept[path] = folder
		}
	}
	for _, fresh := range []struct{ kind, target string }{
		{"proc", "/proc"},
		{"sysfs", "/sys"},
		{"tmpfs", "/run"},
		{"tmpfs", "/var/log"},
		{"tmpfs", "/var/lib"},
	} {
		if err := mount(fresh.kind, fresh.target, fresh.kind, 0, ""); err != nil {
			return err
		}
	}
	if err := cgroups.mount(); err != nil {
		return err
	}
	for path, folder := range kept {
		if _, err := os.Stat(path); err != nil {
			if err := bind(fmt.Sprintf("/proc/self/fd/%d", folder.Fd()), path); err != nil {
				return err
			}
		}
	}
	for target, source := range map[string]string{
		"/var/lib/kubelet": n.Path("kubelet"),
		containerdDir:      n.Path("containerd"),
		volumesDir:         n.Path("volumes"),
		socketDir:          n.Run(),
		machinesDir:        n.Path("machines"),
	} {
		if err := os.MkdirAll(source, 0o700); err != nil {
			return err
		}
		if err := bind(source, target); err != nil {
			return err
		}
	}
	if err := bind(n.Dir.Images(), machinesDir+"/images"); err != nil {
		return err
	}
	if err := maskSysctls(); err != nil {
		return err
	}
	// A kubelet needs shared mounts. They were made private first, so none is shared with the host.
	return mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "")
}

// maskSysctls bind-mounts a plain file over each of kubeletSysctls, so that the kubelet does not change the host's
// settings.
func maskSysctls() error {
	for _, name := range kubeletSysctls {
		setting := filepath.Join("/proc/sys", name)
		mask := filepath.Join(runDir, strings.ReplaceAll(name, "/", "."))
		value, err := os.ReadFile(setting)
		if err != nil {
			continue
		}
		if err := os.WriteFile(mask, value, 0o644); err != nil {
			return err
		}
		if err := bind(mask, setting); err != nil {
			return err
		}
	}
	return nil
}
