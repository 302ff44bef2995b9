package paging

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

const (
	kibibyte = 1 << 10
	mebibyte = 1 << 20

	// swapRaise is added to a container's memory.swap.max while it may be paged out. The kubelet's default, NoSwap, sets that to
	// zero. No real limit is this large, so any later agent can tell a raised one, and what it was.
	swapRaise = 1 << 50
)

// Memory is the state of the node's memory and swap, in bytes.
type Memory struct {
	Total int64
	// Available is as the kubelet counts it when it decides on an eviction.
	Available int64
	// SwapTotal and SwapFree leave out zram, which is itself in memory and so frees no room for certain.
	SwapTotal, SwapFree int64
}

// ReadMemory is given the place where the node's /proc is mounted.
func ReadMemory(proc string) (Memory, error) {
	fields, err := readFields(filepath.Join(proc, "meminfo"))
	if err != nil {
		return Memory{}, err
	}
	memory := Memory{Total: fields["MemTotal:"] * kibibyte, Available: (fields["MemFree:"] + fields["Inactive(file):"]) * kibibyte}
	swaps, err := os.ReadFile(filepath.Join(proc, "swaps"))
	// A kernel that was built without swap has no such file.
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Memory{}, err
	}
	for line := range strings.Lines(string(swaps)) {
		// Each line has a name, a type, a size, the part in use and a priority. The heading adds nothing, as it has no numbers.
		if words := strings.Fields(line); len(words) >= 5 && !strings.Contains(words[0], "/zram") {
			size, _ := strconv.ParseInt(words[len(words)-3], 10, 64)
			used, _ := strconv.ParseInt(words[len(words)-2], 10, 64)
			memory.SwapTotal += size * kibibyte
			memory.SwapFree += (size - used) * kibibyte
		}
	}
	return memory, nil
}

// Obstacle returns why no more should be paged out, or "". The last tenth of the swap is left for when memory runs short.
func (m Memory) Obstacle() string {
	switch {
	case m.SwapTotal == 0:
		return "its node has no swap on a disk"
	case m.SwapFree < m.SwapTotal/10:
		return "its node's swap is full"
	}
	return ""
}

// Reserve returns how much memory should stay available. It is well above the kubelet's usual threshold for evictions.
func (m Memory) Reserve() int64 { return 256*mebibyte + m.Total/20 }

// AllowSwap lets the containers of a pod be paged out, or gives them back the limits that the kubelet chose. Pages that are in
// swap stay there either way. On cgroup v1 the kubelet does not forbid swap, so there is nothing to do.
func (c Cgroup) AllowSwap(allowed bool) error {
	if !c.unified {
		return nil
	}
	return filepath.WalkDir(c.dir("memory"), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == "memory.swap.max" {
			err = raiseOrLower(path, allowed)
		}
		// A container may end at any time.
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
}

func raiseOrLower(path string, raise bool) error {
	limit, err := readNumber(path)
	switch {
	case err != nil || limit == unlimited:
		return err
	case raise && limit < swapRaise:
		return writeNumber(path, limit+swapRaise)
	case !raise && limit >= swapRaise:
		return writeNumber(path, limit-swapRaise)
	}
	return nil
}
