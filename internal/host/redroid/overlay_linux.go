package redroid

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// CheckOverlay checks that overlayfs works with base as its lower and layer as its upper file system. It mounts them in
// a scratch folder of layer, writes a file, and leaves both as they were.
func CheckOverlay(base, layer string) (err error) {
	scratch := filepath.Join(layer, ".dormouse-check")
	upper := filepath.Join(scratch, "upper")
	work := filepath.Join(scratch, "work")
	merged := filepath.Join(scratch, "merged")
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	for _, folder := range []string{upper, work, merged} {
		if err := os.MkdirAll(folder, 0o700); err != nil {
			return err
		}
	}
	if err := unix.Mount("overlay", merged, "overlay", 0, "lowerdir="+base+",upperdir="+upper+",workdir="+work); err != nil {
		return fmt.Errorf("mounting an overlay on %s: %w", layer, err)
	}
	// Test a write, because overlayfs mounts read-only instead of failing if it cannot use its work folder.
	writeErr := os.WriteFile(filepath.Join(merged, ".dormouse-check"), nil, 0o600)
	return errors.Join(writeErr, unix.Unmount(merged, 0))
}
