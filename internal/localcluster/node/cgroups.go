//go:build linux

package node

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const cgroupRoot = "/sys/fs/cgroup"

// kubeletControllers are those without which a kubelet refuses to start on cgroup v2.
var kubeletControllers = []string{"cpu", "cpuset", "memory", "pids"}

// Cgroups is the cluster's place in each of the host's cgroup hierarchies.
type Cgroups struct {
	Hierarchies []Hierarchy `json:"hierarchies"`
	// Delegations are the cgroup v2 controllers that were enabled for the cluster, outermost cgroup first.
	Delegations []Delegation `json:"delegations,omitempty"`
	// Shelter is a cgroup that holds the processes of a container's root cgroup while the cluster runs. A cgroup v2
	// cannot delegate controllers while it has processes. The kernel exempts only the machine's own root.
	Shelter string `json:"shelter,omitempty"`
}

// Hierarchy is one mounted cgroup hierarchy.
type Hierarchy struct {
	MountPoint string `json:"mountPoint"`
	// Controllers are its mount options. They are empty for cgroup v2.
	Controllers string `json:"controllers"`
	// Dir is the cluster's cgroup, as the host sees it.
	Dir string `json:"dir"`
}

// Delegation is a controller that is enabled in a cgroup's cgroup.subtree_control.
type Delegation struct {
	Dir        string `json:"dir"`
	Controller string `json:"controller"`
}

// PlanCgroups chooses cgroups called name, as near to the caller's own as can be,
// so that the cluster stays under the caller's limits. It changes nothing.
func PlanCgroups(name string) (Cgroups, error) {
	membership, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return Cgroups{}, err
	}
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return Cgroups{}, err
	}
	plan := Cgroups{Hierarchies: ownCgroups(string(membership), string(mounts))}
	if len(plan.Hierarchies) == 0 {
		return Cgroups{}, fmt.Errorf("no cgroups are mounted at %s, and pods need them", cgroupRoot)
	}
	for i, hierarchy := range plan.Hierarchies {
		if hierarchy.MountPoint == cgroupRoot {
			hierarchy.Dir, plan.Delegations, err = planUnified(cgroupRoot, hierarchy.Dir)
			if err != nil {
				return Cgroups{}, err
			}
			if len(plan.Delegations) > 0 && plan.Delegations[0].Dir == cgroupRoot && inContainer() {
				plan.Shelter = filepath.Join(cgroupRoot, name+"-shelter")
			}
		}
		plan.Hierarchies[i].Dir = filepath.Join(hierarchy.Dir, name)
	}
	return plan, nil
}

// inContainer reports whether the root of cgroup v2 is only that of a cgroup namespace. The machine's own has no type.
func inContainer() bool {
	_, err := os.Stat(filepath.Join(cgroupRoot, "cgroup.type"))
	return err == nil
}

// Of returns a node's cgroups, which are children of the cluster's.
func (c Cgroups) Of(node Node) (own Cgroups) {
	for _, hierarchy := range c.Hierarchies {
		if hierarchy.MountPoint == cgroupRoot {
			for _, controller := range kubeletControllers {
				own.Delegations = append(own.Delegations, Delegation{Dir: hierarchy.Dir, Controller: controller})
			}
		}
		hierarchy.Dir = filepath.Join(hierarchy.Dir, node.Name())
		own.Hierarchies = append(own.Hierarchies, hierarchy)
	}
	return own
}

// ownCgroups pairs each line of /proc/self/cgroup with its mount in /proc/self/mountinfo.
func ownCgroups(membership, mounts string) (own []Hierarchy) {
	for line := range strings.Lines(membership) {
		member := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(member) != 3 {
			continue
		}
		controllers, path := member[1], member[2]
		for mount := range strings.Lines(mounts) {
			before, after, _ := strings.Cut(mount, " - ")
			place := strings.Fields(before)
			source := strings.Fields(after)
			if len(place) < 5 || len(source) < 3 || !strings.HasPrefix(place[4], cgroupRoot) {
				continue
			}
			first, _, _ := strings.Cut(controllers, ",")
			if source[0] == "cgroup2" && controllers == "" ||
				source[0] == "cgroup" && slices.Contains(strings.Split(source[2], ","), first) {
				dir := filepath.Join(place[4], strings.TrimPrefix(path, place[3]))
				own = append(own, Hierarchy{MountPoint: place[4], Controllers: controllers, Dir: dir})
				break
			}
		}
	}
	return own
}

// planUnified returns the parent of the cluster's cgroup on cgroup v2, and the controllers to enable above it. A cgroup
// that contains processes cannot delegate controllers, so the cluster's cgroup is a sibling of the caller's and not a
// child.
func planUnified(root, own string) (parent string, delegations []Delegation, err error) {
	parent = root
	if own != root {
		parent = filepath.Dir(own)
	}
	for dir := parent; ; dir = filepath.Dir(dir) {
		enabled, err := os.ReadFile(filepath.Join(dir, "cgroup.subtree_control"))
		if err != nil {
			return "", nil, err
		}
		for _, controller := range kubeletControllers {
			if !slices.Contains(strings.Fields(string(enabled)), controller) {
				delegations = slices.Insert(delegations, 0, Delegation{Dir: dir, Controller: controller})
			}
		}
		if dir == root {
			return parent, delegations, nil
		}
	}
}

func (d Delegation) set(sign string) error {
	return os.WriteFile(filepath.Join(d.Dir, "cgroup.subtree_control"), []byte(sign+d.Controller), 0)
}

// Create makes the cgroups.
func (c Cgroups) Create() error {
	if c.Shelter != "" {
		if err := os.MkdirAll(c.Shelter, 0o755); err != nil {
			return err
		}
		if err := moveProcesses(cgroupRoot, c.Shelter); err != nil {
			return fmt.Errorf("emptying the container's root cgroup: %w", err)
		}
	}
	for _, delegation := range c.Delegations {
		if err := delegation.set("+"); err != nil {
			return fmt.Errorf("switching on the cgroup controller %s, which pods need: %w", delegation.Controller, err)
		}
	}
	for _, hierarchy := range c.Hierarchies {
		if err := os.Mkdir(hierarchy.Dir, 0o755); err != nil {
			return err
		}
		if !slices.Contains(strings.Split(hierarchy.Controllers, ","), "cpuset") {
			continue
		}
		// A new v1 cpuset has no CPUs or memory nodes, and no process can join it until they are set.
		for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
			inherited, err := os.ReadFile(filepath.Join(filepath.Dir(hierarchy.Dir), file))
			if err != nil {
				return err
			}
			if err := os.WriteFile(filepath.Join(hierarchy.Dir, file), inherited, 0); err != nil {
				return err
			}
		}
	}
	return nil
}

// Remove undoes Create. It fails while a process is left in any of the cgroups.
func (c Cgroups) Remove() error {
	if err := c.RemoveDirs(); err != nil {
		return err
	}
	for _, delegation := range slices.Backward(c.Delegations) {
		// The kernel refuses this if another cgroup now uses the controller, in which case it should stay enabled.
		_ = delegation.set("-")
	}
	if c.Shelter == "" {
		return nil
	}
	err := moveProcesses(c.Shelter, cgroupRoot)
	if errors.Is(err, unix.EBUSY) || errors.Is(err, fs.ErrNotExist) {
		// Either a controller has stayed enabled, so that the shelter is still needed, or it was never made.
		return nil
	}
	if err != nil {
		return err
	}
	return removeCgroup(c.Shelter)
}

// RemoveDirs removes the cgroups, and leaves the controllers above them enabled.
func (c Cgroups) RemoveDirs() error {
	for _, hierarchy := range c.Hierarchies {
		if err := removeCgroup(hierarchy.Dir); err != nil {
			return err
		}
	}
	return nil
}

// moveProcesses empties one cgroup into another. It looks again after each pass, because a process may have forked.
func moveProcesses(from, to string) error {
	const passes = 10
	for range passes {
		list, err := os.ReadFile(filepath.Join(from, "cgroup.procs"))
		if err != nil || len(list) == 0 {
			return err
		}
		for pid := range strings.FieldsSeq(string(list)) {
			err := os.WriteFile(filepath.Join(to, "cgroup.procs"), []byte(pid), 0)
			if err != nil && !errors.Is(err, unix.ESRCH) {
				return err
			}
		}
	}
	return fmt.Errorf("processes keep appearing in %s", from)
}

func removeCgroup(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if entry.IsDir() {
			err = errors.Join(err, removeCgroup(filepath.Join(dir, entry.Name())))
		}
	}
	if err != nil {
		return err
	}
	if err := unix.Rmdir(dir); err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("removing the cgroup %s: %w", dir, err)
	}
	return nil
}
