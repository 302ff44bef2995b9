// Package redroid has the helpers that the dormouse binary runs inside the pods of an Android device.
package redroid

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
)

// The exit codes from which the controller learns why a device cannot start.
const (
	// ExitNoBinder is for ErrNoBinder.
	ExitNoBinder = 78
	// ExitNoOverlay is for a layer that overlayfs cannot write to.
	ExitNoOverlay = 79
	// ExitUnsupportedKernel is for ErrUnsupportedKernel.
	ExitUnsupportedKernel = 80
	// ExitBaseChanged is for ErrBaseChanged.
	ExitBaseChanged = 81
)

var (
	// ErrNoBinder means that the node cannot give a device binder devices of its own.
	ErrNoBinder = errors.New("this kernel has no binderfs")
	// ErrUnsupportedKernel means that the node lacks something else that Android needs.
	ErrUnsupportedKernel = errors.New("this kernel cannot run Android")
)

// androidPageSize is the only size of a memory page that redroid's images are built for.
const androidPageSize = 4096

// CheckKernel returns an error if Android cannot boot on the kernel that proc describes. A container shares that
// kernel with its node.
func CheckKernel(proc fs.FS, pageSize int) error {
	list, err := fs.ReadFile(proc, "filesystems")
	if err != nil {
		return err
	}
	if !slices.Contains(strings.Fields(string(list)), "binder") {
		return ErrNoBinder
	}
	// This file exists even if the pod has no IPv6 address, which Android does not need.
	if _, err := fs.Stat(proc, "net/if_inet6"); err != nil {
		return fmt.Errorf("%w: it has no IPv6", ErrUnsupportedKernel)
	}
	if pageSize != androidPageSize {
		return fmt.Errorf("%w: its memory pages have %d bytes, and not %d", ErrUnsupportedKernel, pageSize, androidPageSize)
	}
	return nil
}
