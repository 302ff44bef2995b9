// Package redroid has the helpers that the dormouse binary runs inside the pods of an Android device.
package redroid

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// ExitNoBinder is the exit code for ErrNoBinder, from which the controller learns the cause.
const ExitNoBinder = 78

// ExitNoOverlay is the exit code for a layer that overlayfs cannot write to.
const ExitNoOverlay = 79

// ErrNoBinder means that the node cannot run Android.
var ErrNoBinder = errors.New("this kernel has no binderfs")

// CheckBinder looks for binderfs in the kernel's list of file systems, which a container shares with its node.
func CheckBinder(filesystems string) error {
	list, err := os.ReadFile(filesystems)
	if err != nil {
		return err
	}
	if !slices.Contains(strings.Fields(string(list)), "binder") {
		return ErrNoBinder
	}
	return nil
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
