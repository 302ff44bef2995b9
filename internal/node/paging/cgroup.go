package paging

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// podDir matches the name of a pod's cgroup, whichever driver made it, and captures the pod's UID.
var podDir = regexp.MustCompile(`pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12})`)

// Hierarchy is the node's cgroup file system.
type Hierarchy struct {
	root string
	// unified is true for cgroup v2.
	unified bool
}

// OpenHierarchy is given the place where that is mounted.
func OpenHierarchy(root string) Hierarchy {
	_, err := os.Stat(filepath.Join(root, "cgroup.controllers"))
	return Hierarchy{root: root, unified: err == nil}
}

// Pods returns the cgroup of each pod on the node. It walks the tree, because the paths in /proc depend on the reader's own
// cgroup namespace.
func (h Hierarchy) Pods() map[types.UID]Cgroup {
	found := map[types.UID]Cgroup{}
	top := Cgroup{Hierarchy: h}.dir("memory")
	// A cgroup may vanish during the walk, which is no reason to stop.
	_ = fs.WalkDir(os.DirFS(top), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return nil
		}
		match := podDir.FindStringSubmatch(entry.Name())
		if match == nil {
			return nil
		}
		found[types.UID(strings.ReplaceAll(match[1], "_", "-"))] = Cgroup{Hierarchy: h, path: path}
		return fs.SkipDir
	})
	return found
}

// Cgroup is one cgroup, with all that are below it.
type Cgroup struct {
	Hierarchy
	path string
}

func (c Cgroup) dir(controller string) string {
	if c.unified {
		return filepath.Join(c.root, c.path)
	}
	return filepath.Join(c.root, controller, c.path)
}

// file returns the path of the file that has one name in cgroup v1, and another in v2.
func (c Cgroup) file(v1, v2 string) string {
	name := v1
	if c.unified {
		name = v2
	}
	controller, _, _ := strings.Cut(name, ".")
	return filepath.Join(c.dir(controller), name)
}

// Resident returns the memory that is charged to the cgroup, which includes its page cache and the kernel's own.
func (c Cgroup) Resident() (int64, error) {
	return readNumber(c.file("memory.usage_in_bytes", "memory.current"))
}

// Swapped returns how much more the cgroup would hold if none of it were paged out.
func (c Cgroup) Swapped() int64 {
	// A kernel that keeps no account of swap lacks these figures, which then count as zero.
	fields, _ := readFields(c.file("memory.stat", "memory.stat"))
	if !c.unified {
		return fields["total_swap"]
	}
	inSwap, _ := readNumber(filepath.Join(c.dir("memory"), "memory.swap.current"))
	return max(0, inSwap-fields["swapcached"])
}

// CPUTime returns the time for which the cgroup's processes have run.
func (c Cgroup) CPUTime() (time.Duration, error) {
	path := c.file("cpuacct.usage", "cpu.stat")
	if !c.unified {
		nanoseconds, err := readNumber(path)
		return time.Duration(nanoseconds), err
	}
	fields, err := readFields(path)
	return time.Duration(fields["usage_usec"]) * time.Microsecond, err
}

// KeepCPUWeight gives the cgroup the share of a busy node's CPU that the kubelet gives to a request of milliCPU. The kubelet
// lowers it when a request shrinks, and a pod would then be starved just when it has to answer.
func (c Cgroup) KeepCPUWeight(milliCPU int64) error {
	const leastShares, mostShares, mostWeight = 2, 262144, 10000
	wanted := min(max(milliCPU*1024/1000, leastShares), mostShares)
	if c.unified {
		wanted = 1 + (wanted-leastShares)*(mostWeight-1)/(mostShares-leastShares)
	}
	path := c.file("cpu.shares", "cpu.weight")
	current, err := readNumber(path)
	if err != nil || current >= wanted {
		return err
	}
	return writeNumber(path, wanted)
}

// Room returns how much more memory all pods together may use before the kubelet begins to evict them. c is a pod's cgroup.
func (c Cgroup) Room() (int64, error) {
	all := c
	for dir := c.path; dir != "."; dir = filepath.Dir(dir) {
		if strings.Contains(filepath.Base(dir), "kubepods") {
			all.path = dir
		}
	}
	limit, limitErr := readNumber(all.file("memory.limit_in_bytes", "memory.max"))
	used, usedErr := all.Resident()
	fields, fieldsErr := readFields(all.file("memory.stat", "memory.stat"))
	// The kubelet counts all but the inactive part of the page cache. Only cgroup v1 has a total, besides the cgroup's own.
	used -= max(fields["total_inactive_file"], fields["inactive_file"])
	return limit - used, errors.Join(limitErr, usedErr, fieldsErr)
}

// unlimited is what readNumber returns for "max".
const unlimited = 1 << 62

func readNumber(path string) (int64, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	text := strings.TrimSpace(string(content))
	if text == "max" {
		return unlimited, nil
	}
	return strconv.ParseInt(text, 10, 64)
}

func writeNumber(path string, number int64) error {
	return os.WriteFile(path, strconv.AppendInt(nil, number, 10), 0)
}

// readFields reads a file whose lines start with a name and a number.
func readFields(path string) (map[string]int64, error) {
	content, err := os.ReadFile(path)
	fields := map[string]int64{}
	for line := range strings.Lines(string(content)) {
		if words := strings.Fields(line); len(words) >= 2 {
			fields[words[0]], _ = strconv.ParseInt(words[1], 10, 64)
		}
	}
	return fields, err
}
