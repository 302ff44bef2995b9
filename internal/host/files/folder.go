package files

import (
	"errors"
	"io/fs"
	"os"
)

// CreateFolder creates the folder path atomically and durably, with what fill puts in it. Any user may enter it.
func CreateFolder(path string, fill func(staged string) error) error {
	staged := path + StagedSuffix
	defer os.RemoveAll(staged)
	if err := os.RemoveAll(staged); err != nil {
		return err
	}
	if err := os.Mkdir(staged, 0o711); err != nil {
		return err
	}
	// Undo the umask.
	if err := os.Chmod(staged, 0o711); err != nil {
		return err
	}
	if err := fill(staged); err != nil {
		return err
	}
	if err := Sync(staged); err != nil {
		return err
	}
	return Rename(staged, path)
}

// RemoveFolder removes the folder path, which need not exist. A crash cannot leave half of it under that name.
func RemoveFolder(path string) error {
	staged := path + StagedSuffix
	if err := os.RemoveAll(staged); err != nil {
		return err
	}
	if err := Rename(path, staged); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.RemoveAll(staged)
}
