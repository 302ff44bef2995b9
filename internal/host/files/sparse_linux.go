package files

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// EachExtent calls visit for each part of file that is not a hole, in order.
func EachExtent(file *os.File, visit func(offset, length int64) error) error {
	for end := int64(0); ; {
		start, err := file.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return nil
		}
		if err != nil {
			return err
		}
		end, err = file.Seek(start, unix.SEEK_HOLE)
		if err != nil {
			return err
		}
		if err := visit(start, end-start); err != nil {
			return err
		}
	}
}

// Copy replaces the file to with a copy of from that has the same holes. On XFS and Btrfs the two share their blocks, because
// io.CopyN leaves a copy between files to the kernel.
func Copy(to, from string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	return Replace(to, 0o600, func(copied *os.File) error {
		err := EachExtent(source, func(offset, length int64) error {
			if _, err := source.Seek(offset, io.SeekStart); err != nil {
				return err
			}
			if _, err := copied.Seek(offset, io.SeekStart); err != nil {
				return err
			}
			_, err := io.CopyN(copied, source, length)
			return err
		})
		return errors.Join(err, copied.Truncate(info.Size()))
	})
}

// Link makes to a hard link to the file from or, if that is a folder, a folder of such links. It does nothing if there is no from.
func Link(to, from string) error {
	info, err := os.Stat(from)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if !info.IsDir() {
		return os.Link(from, to)
	}
	entries, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	return CreateFolder(to, func(staged string) error {
		for _, entry := range entries {
			if err := os.Link(filepath.Join(from, entry.Name()), filepath.Join(staged, entry.Name())); err != nil {
				return err
			}
		}
		return nil
	})
}

// Stored returns the space that the files at or below paths take.
func Stored(paths ...string) (size int64) {
	const blockSize = 512
	for _, path := range paths {
		_ = filepath.Walk(path, func(_ string, info fs.FileInfo, err error) error {
			if err == nil {
				size += info.Sys().(*syscall.Stat_t).Blocks * blockSize
			}
			return nil
		})
	}
	return size
}
