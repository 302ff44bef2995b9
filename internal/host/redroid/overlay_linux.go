package redroid

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// CheckOverlay mounts base under a scratch folder of layer, and writes through that. It leaves both as they were.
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
	// If it cannot use its work folder, overlayfs mounts all the same, but read-only.
	return errors.Join(os.WriteFile(filepath.Join(merged, ".dormouse-check"), nil, 0o600), unix.Unmount(merged, 0))
}
