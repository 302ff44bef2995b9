// Package files writes files atomically, so that a crash leaves either the old content or the new, and sparsely, so
// that zeros take no space.
package files

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// StagedSuffix ends the name of a file that is still being written. One that is left over from a crash can be removed.
const StagedSuffix = ".staged"

// Replace atomically and durably replaces path with what fill writes. If fill fails, path is left as it was.
func Replace(path string, mode fs.FileMode, fill func(*os.File) error) error {
	file, err := os.OpenFile(path+StagedSuffix, os.O_RDWR|os.O_CREATE|os.O_TRUNC, mode)
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	// Undo the umask.
	err = file.Chmod(mode)
	if err == nil {
		err = fill(file)
	}
	if err == nil {
		err = file.Sync()
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return Rename(file.Name(), path)
}

// Rename renames durably.
func Rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return Sync(filepath.Dir(to))
}

// Write is Replace for content that is already in memory.
func Write(path string, mode fs.FileMode, content []byte) error {
	return Replace(path, mode, func(file *os.File) error {
		_, err := file.Write(content)
		return err
	})
}

// Remove removes path durably. It need not exist.
func Remove(path string) error {
	err := os.Remove(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return Sync(filepath.Dir(path))
}

// Sync makes a file's content or a folder's entries durable.
func Sync(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// ErrTooLarge is returned by CopySparse for input that is over its limit.
var ErrTooLarge = errors.New("it is too large")

// CopySparse fills an empty file with at most limit bytes, and leaves holes where they are zero.
func CopySparse(to *os.File, from io.Reader, limit int64) (size int64, err error) {
	const block = 64 << 10
	buffer := bytes.NewBuffer(make([]byte, 0, block+bytes.MinRead))
	zeros := make([]byte, block)
	for {
		// Do not use io.ReadFull. Its error for a short last block is the same as that of a truncated stream.
		buffer.Reset()
		count, err := buffer.ReadFrom(io.LimitReader(from, block))
		switch {
		case err != nil:
			return size, err
		case size+count > limit:
			return size, ErrTooLarge
		case !bytes.Equal(buffer.Bytes(), zeros[:count]):
			if _, err := to.WriteAt(buffer.Bytes(), size); err != nil {
				return size, err
			}
		}
		size += count
		if count < block {
			return size, to.Truncate(size)
		}
	}
}
