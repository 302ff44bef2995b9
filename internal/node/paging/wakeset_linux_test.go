package paging

import (
	"os"
	"slices"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

func TestOnlyThePagesThatWereTouchedAreLearnt(t *testing.T) {
	size := os.Getpagesize()
	for _, sharing := range []int{unix.MAP_PRIVATE, unix.MAP_SHARED} {
		memory, err := unix.Mmap(-1, 0, 8*size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|sharing)
		if err != nil {
			t.Fatal(err)
		}
		for _, page := range []int{1, 2, 5} {
			memory[page*size] = 1
		}
		start := uintptr(unsafe.Pointer(&memory[0]))
		ranges, err := presentRanges(os.Getpid())
		ranges = slices.DeleteFunc(ranges, func(pages unix.RemoteIovec) bool { return pages.Base-start >= uintptr(len(memory)) })
		want := []unix.RemoteIovec{{Base: start + uintptr(size), Len: 2 * size}, {Base: start + uintptr(5*size), Len: size}}
		if err != nil || !slices.Equal(ranges, want) {
			t.Errorf("got %v, %v; want %v", ranges, err, want)
		}
	}
}

func FuzzSwappableRange(f *testing.F) {
	f.Add("7f00a000-7f00c000 rw-p 00000000 00:00 0   [heap]")
	f.Fuzz(func(t *testing.T, line string) {
		if start, end := swappableRange(line); end < start || end-start > maxMapping {
			t.Errorf("got %x to %x", start, end)
		}
	})
}
