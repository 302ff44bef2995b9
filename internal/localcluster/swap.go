//go:build linux

package localcluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"dormouse.dev/dormouse/internal/localcluster/state"
	"dormouse.dev/dormouse/internal/packaging/programs"
)

// MinSwap is the size of the smallest swap file.
const MinSwap = 64 << 20

// swapPath returns the path of the cluster's swap file. Swap belongs to the whole machine, so that file outlives the nodes'
// namespaces, and sweep removes it.
func swapPath(dir state.Dir) string { return dir.Path("swap") }

// HasSwap reports whether the cluster in dir was started with swap.
func HasSwap(dir state.Dir) bool { return exists(swapPath(dir)) }

// addSwap makes a swap file, and switches it on.
func addSwap(ctx context.Context, dir state.Dir, size int64) error {
	set, err := programs.Ensure(ctx, os.Stderr, programs.Mkswap)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(swapPath(dir), os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	// Btrfs swaps only to a file that it does not copy on write. Other file systems have no such flag, and need none.
	const noCopyOnWrite = 0x00800000
	if flags, err := unix.IoctlGetInt(int(file.Fd()), unix.FS_IOC_GETFLAGS); err == nil {
		_ = unix.IoctlSetPointerInt(int(file.Fd()), unix.FS_IOC_SETFLAGS, flags|noCopyOnWrite)
	}
	err = unix.Fallocate(int(file.Fd()), 0, 0, size)
	if err := errors.Join(err, file.Close()); err != nil {
		return fmt.Errorf("making the swap file %s: %w; pass a smaller --swap, or a --dir on another disk", swapPath(dir), err)
	}
	if output, err := set.Command(ctx, programs.Mkswap, swapPath(dir)).CombinedOutput(); err != nil {
		return fmt.Errorf("mkswap: %w: %s", err, output)
	}
	if err := callWithPath(unix.SYS_SWAPON, swapPath(dir)); err != nil {
		return fmt.Errorf("switching on the swap file %s: %w; it needs a --dir on ext4, XFS or Btrfs, outside a container",
			swapPath(dir), err)
	}
	return nil
}

// removeSwap undoes as much of addSwap as was done.
func removeSwap(dir state.Dir) error {
	if !HasSwap(dir) {
		return nil
	}
	offErr := callWithPath(unix.SYS_SWAPOFF, swapPath(dir))
	// The kernel refuses to remove a file that is in use as swap. So this succeeds whenever it was not switched on.
	if err := os.Remove(swapPath(dir)); err != nil {
		return fmt.Errorf("removing the swap file: %w", errors.Join(offErr, err))
	}
	return nil
}

func callWithPath(call uintptr, path string) error {
	pointer, err := unix.BytePtrFromString(path)
	if err != nil {
		return err
	}
	if _, _, errno := unix.Syscall(call, uintptr(unsafe.Pointer(pointer)), 0, 0); errno != 0 {
		return errno
	}
	return nil
}
