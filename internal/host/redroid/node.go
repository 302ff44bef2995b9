// Package redroid is what Dormouse's own program does inside a device's pods.
package redroid

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// ExitNoBinder is the exit status for ErrNoBinder, by which the controller knows the cause.
const ExitNoBinder = 78

// ExitNoOverlay is the same for a layer that overlayfs cannot write to.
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

// Empty removes all that is in folder, which is a mount point and so stays.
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
