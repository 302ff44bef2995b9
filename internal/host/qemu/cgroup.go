//go:build linux

package qemu

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
)

// guestCgroup is the cgroup of every QEMU on a host.
const guestCgroup = "dormouse-guests"

// leaveCgroup moves pid out of the runtime's cgroup, whose processes are all killed when its pod or service stops.
func leaveCgroup(root string, pid int) (err error) {
	hierarchies := []string{filepath.Join(root, "cgroup.procs")}
	if _, err := os.Stat(hierarchies[0]); err != nil {
		// This is cgroup v1, which has a hierarchy for each controller.
		hierarchies, _ = filepath.Glob(filepath.Join(root, "*", "cgroup.procs"))
	}
	for _, procs := range hierarchies {
		parent := filepath.Dir(procs)
		group := filepath.Join(parent, guestCgroup)
		if err := os.Mkdir(group, 0o755); err == nil {
			// In cgroup v1, a new cpuset accepts no process until these are set.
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

// protectFromOOM gives a guest the score of an ordinary program. It would otherwise have that of the runtime's pod, which
// requests little, and be the first that the kernel kills, though its memory has been reserved.
func protectFromOOM(pid int) error {
	return os.WriteFile(filepath.Join("/proc", strconv.Itoa(pid), "oom_score_adj"), []byte("0"), 0)
}
