package paging

import (
	"encoding/binary"
	"fmt"
	"os"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// maxWakeSet is the most that is read back. A pod that holds more was doing something else besides its answer.
	maxWakeSet = 48 * mebibyte
	// maxMapping is the largest mapping that is looked through. A larger one is address space that a runtime has reserved.
	maxMapping = 64 << 30
	// maxAdvice is the most of one mapping that is read back in one call.
	maxAdvice = 16 * mebibyte
	// maxRanges is how many ranges one call of process_madvise takes.
	maxRanges = 1024

	// Each page has an entry in /proc/PID/pagemap, in which one bit says that it is in memory.
	entrySize  = 8
	presentBit = 1 << 63
)

// WakeSet has the pages that a pod's processes needed for one wake, by process ID.
//
// A program that faults its pages in waits for the disk once for each, one after another. Read back all at once, they take
// little longer than one does.
type WakeSet map[int][]unix.RemoteIovec

// LearnWakeSet returns the pages that are in memory now. Right after a pod has given its first answer, those are the ones that
// it needed. It returns nil if there are too many.
func LearnWakeSet(pids []int) WakeSet {
	set := WakeSet{}
	total := 0
	for _, pid := range pids {
		// A process that has ended has no pages to read back.
		set[pid], _ = presentRanges(pid)
		for _, pages := range set[pid] {
			total += pages.Len
		}
		if total > maxWakeSet {
			return nil
		}
	}
	return set
}

func presentRanges(pid int) (ranges []unix.RemoteIovec, err error) {
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	if err != nil {
		return nil, err
	}
	pagemap, err := os.Open(fmt.Sprintf("/proc/%d/pagemap", pid))
	if err != nil {
		return nil, err
	}
	defer pagemap.Close()

	pageSize := os.Getpagesize()
	buffer := make([]byte, 64*kibibyte)
	for line := range strings.Lines(string(maps)) {
		start, end := swappableRange(line)
		for address := start; address < end; {
			entries := buffer[:min(len(buffer), int(end-address)/pageSize*entrySize)]
			if _, err := pagemap.ReadAt(entries, int64(address)/int64(pageSize)*entrySize); err != nil {
				return nil, err
			}
			for ; len(entries) > 0; entries = entries[entrySize:] {
				if binary.NativeEndian.Uint64(entries)&presentBit != 0 {
					ranges = withPage(ranges, address, pageSize)
				}
				address += uintptr(pageSize)
			}
		}
	}
	return ranges, nil
}

func withPage(ranges []unix.RemoteIovec, address uintptr, size int) []unix.RemoteIovec {
	if last := len(ranges) - 1; last >= 0 && ranges[last].Base+uintptr(ranges[last].Len) == address {
		ranges[last].Len += size
		return ranges
	}
	return append(ranges, unix.RemoteIovec{Base: address, Len: size})
}

// swappableRange returns the addresses in a line of /proc/PID/maps if their pages come from swap, and otherwise zeros. A page of
// a file would be charged to the cgroup of whoever reads it back, so the pod reads those itself.
func swappableRange(line string) (start, end uintptr) {
	const permissions, device, columns = 1, 3, 5
	words := strings.Fields(line)
	if len(words) < columns || !strings.HasPrefix(words[permissions], "rw") {
		return 0, 0
	}
	// Anonymous memory is on device 00:00, and the shared kind on the kernel's first file system, 00:01.
	if words[device] != "00:00" && words[device] != "00:01" {
		return 0, 0
	}
	from, to, _ := strings.Cut(words[0], "-")
	first, firstErr := strconv.ParseUint(from, 16, 63)
	last, lastErr := strconv.ParseUint(to, 16, 63)
	if firstErr != nil || lastErr != nil || last < first || last-first > maxMapping {
		return 0, 0
	}
	return uintptr(first), uintptr(last)
}

// ReadBack asks the kernel to read the pages of one process, and does not wait for the disk. It is only a hint, so it has no
// error. The pages are not mapped until the process touches them, and so one that is no longer needed drops out of the next set.
func (w WakeSet) ReadBack(pid int) { readBack(pid, w[pid]) }

// ReadAllBack is like ReadBack, for all that a process has in swap.
func ReadAllBack(pid int) {
	// A process that has ended has no pages to read back.
	maps, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	for line := range strings.Lines(string(maps)) {
		start, end := swappableRange(line)
		// The kernel keeps the process from mapping memory during each call, so the calls are short.
		for ; start < end; start += maxAdvice {
			readBack(pid, []unix.RemoteIovec{{Base: start, Len: int(min(end-start, maxAdvice))}})
		}
	}
}

func readBack(pid int, ranges []unix.RemoteIovec) {
	if len(ranges) == 0 {
		return
	}
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return
	}
	defer unix.Close(process)
	for len(ranges) > 0 {
		batch := ranges[:min(len(ranges), maxRanges)]
		advised, _, errno := unix.Syscall6(unix.SYS_PROCESS_MADVISE,
			uintptr(process), uintptr(unsafe.Pointer(&batch[0])), uintptr(len(batch)), unix.MADV_WILLNEED, 0, 0)
		switch errno {
		case 0:
			for remaining := int(advised); remaining > 0; ranges = ranges[1:] {
				remaining -= ranges[0].Len
			}
		case unix.ENOMEM:
			// The kernel stops at a range that is no longer mapped.
			ranges = ranges[1:]
		default:
			return
		}
	}
}
