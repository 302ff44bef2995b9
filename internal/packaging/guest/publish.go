//go:build linux

package guest

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"dormouse.dev/dormouse/internal/host/files"
	"dormouse.dev/dormouse/internal/host/images"
	"dormouse.dev/dormouse/internal/packaging/image"
)

var parts = []string{images.Kernel, images.Initrd, images.Cmdline, images.Disk}

// Install puts the image into a host's image folder, under Name.
func Install(ctx context.Context, progress io.Writer, folder string) error {
	built, err := Build(ctx, progress)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Join(folder, Name), 0o755); err != nil {
		return err
	}
	for _, part := range parts {
		if err := copyPart(filepath.Join(folder, Name, part), filepath.Join(built, part)); err != nil {
			return err
		}
	}
	return nil
}

// copyPart copies one file of the image, unless it is up to date. It keeps the modification time, by which a host
// recognises an image that it has cached.
func copyPart(to, from string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	if have, err := os.Stat(to); err == nil && have.ModTime().Equal(info.ModTime()) {
		return nil
	}
	return files.Replace(to, 0o644, func(file *os.File) error {
		if _, err := files.CopySparse(file, source, images.MaxDisk); err != nil {
			return err
		}
		return os.Chtimes(file.Name(), time.Time{}, info.ModTime())
	})
}

// Pack wraps the boot image in the folder built as a container image, so that it can be pushed to a registry.
func Pack(built string) (v1.Image, error) {
	builder := image.Builder{Compress: true, Arch: "amd64"}
	for _, part := range parts {
		dest := "/" + part
		if part == images.Disk {
			dest += "/root.img"
		}
		if err := builder.AddFile(dest, filepath.Join(built, part)); err != nil {
			return nil, err
		}
	}
	return builder.Build()
}
