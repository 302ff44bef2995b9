//go:build linux

package main

import (
	"archive/tar"
	"archive/zip"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing/fstest"
	"time"

	"dormouse.dev/dormouse/internal/host/files"
)

func (r *release) compile(ctx context.Context, target platform, path string) error {
	ldflags := "-ldflags=-s -w -X dormouse.dev/dormouse/internal/version.release=" + r.version
	build := exec.CommandContext(ctx, "go", "build", "-trimpath", ldflags, "-o", path, "./cmd/dormouse")
	build.Env = append(os.Environ(), "GOOS="+target.os, "GOARCH="+target.arch, "CGO_ENABLED=0")
	build.Stderr = os.Stderr
	if err := build.Run(); err != nil {
		return fmt.Errorf("compiling for %s/%s: %w", target.os, target.arch, err)
	}
	return nil
}

func (p platform) program() string {
	if p.os == "windows" {
		return "dormouse.exe"
	}
	return "dormouse"
}

func (r *release) archiveName(target platform) string {
	name := fmt.Sprintf("dormouse_%s_%s_%s", r.version, target.os, target.arch)
	if target.os == "windows" {
		return name + ".zip"
	}
	return name + ".tar.gz"
}

func (r *release) writeArchive(target platform, path string) error {
	program, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	licence, err := os.ReadFile("LICENSE")
	if err != nil {
		return err
	}
	// Use a fixed time, so that one commit always gives the same archive. This is the earliest that zip can store.
	made := time.Date(1980, 1, 1, 0, 0, 0, 0, time.UTC)
	content := fstest.MapFS{
		target.program(): {Data: program, Mode: 0o755, ModTime: made},
		"LICENSE":        {Data: licence, Mode: 0o644, ModTime: made},
	}
	return files.Replace(r.path(r.archiveName(target)), 0o644, func(file *os.File) error {
		if target.os == "windows" {
			archive := zip.NewWriter(file)
			if err := archive.AddFS(content); err != nil {
				return err
			}
			return archive.Close()
		}
		compressed := gzip.NewWriter(file)
		archive := tar.NewWriter(compressed)
		if err := archive.AddFS(content); err != nil {
			return err
		}
		if err := archive.Close(); err != nil {
			return err
		}
		return compressed.Close()
	})
}

func (r *release) checksum(name string) (string, error) {
	file, err := os.Open(r.path(name))
	if err != nil {
		return "", err
	}
	defer file.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, file)
	return fmt.Sprintf("%x", sum.Sum(nil)), err
}

func (r *release) writeChecksums() error {
	entries, err := os.ReadDir(r.dir)
	if err != nil {
		return err
	}
	var lines strings.Builder
	for _, entry := range entries {
		sum, err := r.checksum(entry.Name())
		if err != nil {
			return err
		}
		fmt.Fprintf(&lines, "%s  %s\n", sum, entry.Name())
	}
	return os.WriteFile(r.path("checksums.txt"), []byte(lines.String()), 0o644)
}
