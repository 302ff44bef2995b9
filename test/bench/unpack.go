//go:build linux

package main

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
)

// unpack copies a program in small writes, as a container runtime does, and returns the copy. Straight from the
// linker it may be cached in pages of 2 MiB, each of which counts as resident in full once a byte of it has run.
func unpack(program string) (string, error) {
	dir := filepath.Join(filepath.Dir(program), "unpacked")
	content, err := os.ReadFile(program)
	if err := errors.Join(err, os.RemoveAll(dir), os.Mkdir(dir, 0o755)); err != nil {
		return "", err
	}
	file, err := os.OpenFile(filepath.Join(dir, filepath.Base(program)), os.O_CREATE|os.O_WRONLY, 0o755)
	if err != nil {
		return "", err
	}
	for piece := range slices.Chunk(content, 32<<10) {
		_, err = file.Write(piece)
		if err != nil {
			break
		}
	}
	return file.Name(), errors.Join(err, file.Close())
}
