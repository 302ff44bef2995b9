// Package image builds container images from files on this machine, without a container engine.
package image

import (
	"archive/tar"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// NonRoot is the user that images run as, so that they pass the restricted Pod Security level.
const NonRoot = "65532:65532"

// Authorities is the path of the CA certificate bundle on Debian, where Go programs look for it.
const Authorities = "/etc/ssl/certs/ca-certificates.crt"

// Builder collects the files of an image with one layer. The same files always give the same image.
type Builder struct {
	Entrypoint []string
	// User defaults to NonRoot.
	User string
	// Env is the environment in which a program finds its libraries on this machine. It defaults to this process's.
	Env []string
	// Roots are the folders that packages were unpacked into. A library below one of them is added at the path where
	// its package would install it.
	Roots []string
	// Arch is the image's architecture. AddProgram sets it from the program that it adds.
	Arch string
	// Compress makes the layer smaller and the build slower. Registries want it.
	Compress bool

	files       map[string][]byte
	libraryDirs []string
}

// AddBytes puts a file at the absolute path dest.
func (b *Builder) AddBytes(dest string, content []byte) {
	if b.files == nil {
		b.files = map[string][]byte{}
	}
	b.files[path.Clean(dest)] = content
}

// AddFile copies the file source to dest, following links.
func (b *Builder) AddFile(dest, source string) error {
	content, err := os.ReadFile(source)
	if err != nil {
		return err
	}
	b.AddBytes(dest, content)
	return nil
}

// AddTree copies each file below source to the same place below dest.
func (b *Builder) AddTree(dest, source string) error {
	return fs.WalkDir(os.DirFS(source), ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		file := filepath.Join(source, name)
		if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() {
			return b.AddFile(path.Join(dest, name), file)
		}
		return nil
	})
}

// Extract writes the files below dir.
func (b *Builder) Extract(dir string) error {
	for name, content := range b.files {
		if err := os.MkdirAll(filepath.Join(dir, path.Dir(name)), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o755); err != nil {
			return err
		}
	}
	return nil
}

// Layer returns the files as a layer.
func (b *Builder) Layer() (v1.Layer, error) {
	archive, err := b.archive()
	if err != nil {
		return nil, fmt.Errorf("packing the layer: %w", err)
	}
	if !b.Compress {
		return static.NewLayer(archive, types.DockerUncompressedLayer), nil
	}
	return tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(archive)), nil
	}, tarball.WithCompressedCaching)
}

// Build returns the image.
func (b *Builder) Build() (v1.Image, error) {
	layer, err := b.Layer()
	if err != nil {
		return nil, err
	}
	config := v1.Config{Entrypoint: b.Entrypoint, User: cmp.Or(b.User, NonRoot), Env: []string{"PATH=/usr/bin:/bin"}}
	if len(b.libraryDirs) > 0 {
		config.Env = append(config.Env, "LD_LIBRARY_PATH="+strings.Join(b.libraryDirs, ":"))
	}
	base, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: b.Arch, Config: config, RootFS: v1.RootFS{Type: "layers"},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

func (b *Builder) archive() ([]byte, error) {
	entries := map[string]*tar.Header{"/tmp": {Typeflag: tar.TypeDir, Mode: 0o1777}}
	size := 0
	for name, content := range b.files {
		entries[name] = &tar.Header{Typeflag: tar.TypeReg, Mode: 0o755, Size: int64(len(content))}
		size += len(content)
		for dir := path.Dir(name); dir != "/" && entries[dir] == nil; dir = path.Dir(dir) {
			entries[dir] = &tar.Header{Typeflag: tar.TypeDir, Mode: 0o755}
		}
	}
	archive := bytes.NewBuffer(make([]byte, 0, size+len(entries)<<11))
	writer := tar.NewWriter(archive)
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		entries[name].Name = name[1:]
		if err := writer.WriteHeader(entries[name]); err != nil {
			return nil, err
		}
		if _, err := writer.Write(b.files[name]); err != nil {
			return nil, err
		}
	}
	err := writer.Close()
	return archive.Bytes(), err
}
