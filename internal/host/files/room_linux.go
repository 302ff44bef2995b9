package files

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// ErrNoRoom is returned by CheckRoom.
var ErrNoRoom = errors.New("its host has too little free space")

// CheckRoom fails unless size more bytes leave a reserve free on the file system of path. The reserve is for guests that run,
// which QEMU pauses when it cannot write. It is a twentieth of the file system, or 1 GiB if that is less.
func CheckRoom(path string, size int64) error {
	var system unix.Statfs_t
	if err := unix.Statfs(path, &system); err != nil {
		return err
	}
	reserve := min(int64(system.Blocks)*system.Bsize/20, 1<<30)
	if free := int64(system.Bavail) * system.Bsize; free-size < reserve {
		return fmt.Errorf("%w (%d MiB, of which %d are kept for guests that run)", ErrNoRoom, free>>20, reserve>>20)
	}
	return nil
}

// RoomGuard calls CheckRoom as something of unknown size is written.
type RoomGuard struct {
	Path    string
	checked int64
}

// Write implements io.Writer. It only counts the bytes.
func (g *RoomGuard) Write(data []byte) (int, error) {
	const step = 4 << 20
	if g.checked < int64(len(data)) {
		if err := CheckRoom(g.Path, step+int64(len(data))); err != nil {
			return 0, err
		}
		g.checked += step + int64(len(data))
	}
	g.checked -= int64(len(data))
	return len(data), nil
}
