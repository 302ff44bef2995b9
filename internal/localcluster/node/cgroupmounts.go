//go:build linux

package node

import (
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

func joinCgroup(dir string) error {
	return os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte("0"), 0)
}

// enter makes the cgroups the roots of a new cgroup namespace, for the calling thread and its children.
func (c Cgroups) enter() error {
	for _, hierarchy := range c.Hierarchies {
		if err := joinCgroup(hierarchy.Dir); err != nil {
			return err
		}
	}
	return os.NewSyscallError("unshare", unix.Unshare(unix.CLONE_NEWCGROUP))
}

// mount mounts the cgroup namespace's part of each hierarchy at the usual path.
func (c Cgroups) mount() error {
	if c.Hierarchies[0].MountPoint == cgroupRoot {
		return mountUnified()
	}
	if err := mount("tmpfs", cgroupRoot, "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	for _, hierarchy := range c.Hierarchies {
		kind := "cgroup"
		options := hierarchy.Controllers
		if options == "" {
			kind = "cgroup2"
		} else if strings.HasPrefix(options, "name=") {
			options = "none," + options
		}
		if err := mount(kind, hierarchy.MountPoint, kind, 0, options); err != nil {
			return err
		}
		// Controllers that share a hierarchy, as in cpu,cpuacct, are also looked for by their own names.
		if names := strings.Split(filepath.Base(hierarchy.MountPoint), ","); len(names) > 1 {
			for _, name := range names {
				if err := os.Symlink(hierarchy.MountPoint, filepath.Join(cgroupRoot, name)); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// mountUnified mounts cgroup v2. It also moves this process to a leaf cgroup, because the root must contain no
// processes in order to delegate controllers to pods.
func mountUnified() error {
	if err := mount("cgroup2", cgroupRoot, "cgroup2", 0, ""); err != nil {
		return err
	}
	leaf := filepath.Join(cgroupRoot, "system")
	if err := os.Mkdir(leaf, 0o755); err != nil {
		return err
	}
	if err := joinCgroup(leaf); err != nil {
		return err
	}
	for _, controller := range kubeletControllers {
		if err := (Delegation{Dir: cgroupRoot, Controller: controller}).set("+"); err != nil {
			return err
		}
	}
	return nil
}
