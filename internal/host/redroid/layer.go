package redroid

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// versionFile holds a random text. A base gets a new one whenever Android is about to write to it, and a layer has that
// of the base on which it was last used. Unlike the times of files, this survives a backup and restore.
const versionFile = ".dormouse-base-version"

// ErrBaseChanged means that a layer was written on top of another version of its base. The layer's copies of files,
// such as Android's list of packages, would hide the base's newer ones.
var ErrBaseChanged = errors.New("the base has changed since this layer was written")

// MarkBaseChanged gives base a new version.
func MarkBaseChanged(base string) error { return writeVersion(base, []byte(rand.Text())) }

// MatchBase records that layer is used on the present version of base. If it was last used on another, MatchBase
// returns ErrBaseChanged instead, unless allowChange is set. A layer with no record fits any base.
func MatchBase(base, layer string, allowChange bool) error {
	present, err := os.ReadFile(filepath.Join(base, versionFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	recorded, err := os.ReadFile(filepath.Join(layer, versionFile))
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case bytes.Equal(recorded, present):
		return nil
	case !allowChange:
		return ErrBaseChanged
	}
	return writeVersion(layer, present)
}

// writeVersion replaces the file in one step, so that a crash cannot leave half a version.
func writeVersion(folder string, version []byte) error {
	path := filepath.Join(folder, versionFile)
	if err := os.WriteFile(path+".new", version, 0o644); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// Empty removes the contents of folder. It keeps the folder itself, which is a mount point.
func Empty(folder string) error {
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		err = errors.Join(err, os.RemoveAll(filepath.Join(folder, entry.Name())))
	}
	if err != nil {
		return fmt.Errorf("emptying %s: %w", folder, err)
	}
	return nil
}
