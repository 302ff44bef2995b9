//go:build linux

// Package images fetches boot images into a host's cache.
//
// An image is a disk and, if it is to be booted without firmware, a kernel, an initrd and a cmdline.
package images

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"k8s.io/utils/keymutex"

	"dormouse.dev/dormouse/internal/host/files"
)

// unusedTTL is how long an image that no instance uses stays in the cache.
const unusedTTL = 7 * 24 * time.Hour

// Source says where an image is.
type Source struct {
	Reference, Checksum string
	DockerConfig        []byte
	// RootBytes is the size of the root disk that the image must fit in.
	RootBytes int64
}

// Cache stores each image in a folder that is named after the hash of its identity.
type Cache struct {
	dir, hostDir string
	locks        keymutex.KeyMutex
}

// NewCache returns the cache in dir. hostDir has the images that are called host:NAME.
func NewCache(dir, hostDir string) (*Cache, error) {
	leftovers, _ := filepath.Glob(filepath.Join(dir, "*"+files.StagedSuffix))
	for _, path := range leftovers {
		_ = os.RemoveAll(path)
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(hostDir, 0o755); err != nil {
		return nil, err
	}
	return &Cache{dir: dir, hostDir: hostDir, locks: keymutex.NewHashed(1024)}, nil
}

// origin is a resolved image that can be fetched. Images with the same identity have the same content.
type origin struct {
	identity string
	fetch    func(into folder) error
}

// Link creates the folder into with the image's files, fetching them if they are not cached. They are hard links, so
// the cache can drop its own at any time.
func (c *Cache) Link(ctx context.Context, source Source, into string) error {
	find := findInRegistry
	if name, ok := strings.CutPrefix(source.Reference, "host:"); ok && !strings.Contains(name, "/") {
		find = c.findOnHost
	} else if strings.HasPrefix(source.Reference, "http://") || strings.HasPrefix(source.Reference, "https://") {
		find = findAtURL
	}
	found, err := find(ctx, source)
	if err != nil {
		return err
	}
	sum := sha256.Sum256([]byte(found.identity))
	entry := filepath.Join(c.dir, hex.EncodeToString(sum[:]))
	c.locks.LockKey(entry)
	defer c.locks.UnlockKey(entry) //nolint:errcheck // It never fails.
	if _, err := os.Stat(entry); err != nil {
		err := files.CreateFolder(entry, func(staged string) error {
			if err := found.fetch(folder{staged, source.RootBytes}); err != nil {
				return err
			}
			_, err := FormatOf(staged)
			return err
		})
		if err != nil {
			return err
		}
	}
	_ = os.Chtimes(entry, time.Time{}, time.Now())
	return files.Link(into, entry)
}

// FormatOf inspects the disk of the image in dir.
func FormatOf(dir string) (Format, error) {
	disk, err := os.Open(filepath.Join(dir, Disk))
	if errors.Is(err, fs.ErrNotExist) {
		return Format{}, errors.New("it has no disk; an OCI image needs one file in /disk, and a folder needs a file called disk")
	}
	if err != nil {
		return Format{}, err
	}
	defer disk.Close()
	size, err := disk.Seek(0, io.SeekEnd)
	if err != nil {
		return Format{}, err
	}
	return Inspect(disk, size)
}

// Prune removes the images that no instance uses, and that none has asked for within unusedTTL.
func (c *Cache) Prune() {
	entries, _ := filepath.Glob(filepath.Join(c.dir, strings.Repeat("?", 2*sha256.Size)))
	for _, entry := range entries {
		c.pruneEntry(entry)
	}
}

func (c *Cache) pruneEntry(entry string) {
	c.locks.LockKey(entry)
	defer c.locks.UnlockKey(entry) //nolint:errcheck // It never fails.
	used, err := os.Stat(entry)
	if err != nil || time.Since(used.ModTime()) <= unusedTTL {
		return
	}
	// Each instance that uses the image has a hard link to its disk.
	disk, err := os.Stat(filepath.Join(entry, Disk))
	if err != nil || disk.Sys().(*syscall.Stat_t).Nlink != 1 {
		return
	}
	_ = files.RemoveFolder(entry)
}

// folder is the destination of an image that is being fetched.
type folder struct {
	path      string
	rootBytes int64
}

func (f folder) put(name string, content io.Reader) error {
	limit := limits[name]
	if name == Disk {
		disk, err := unwrap(content)
		if err != nil {
			return fmt.Errorf("its disk cannot be unpacked: %w", err)
		}
		defer disk.Close()
		content = disk
		// Quotas count the root disk's size, so limit the download by that too. The margin is for qcow2's metadata.
		limit = min(limit, f.rootBytes+f.rootBytes/16+1<<20)
	}
	err := files.Replace(filepath.Join(f.path, name), 0o444, func(file *os.File) error {
		_, err := files.CopySparse(file, io.TeeReader(content, &files.RoomGuard{Path: f.path}), limit)
		return err
	})
	switch {
	case !errors.Is(err, files.ErrTooLarge):
		return err
	case limit < limits[name]:
		return errors.New("its disk has more than rootDiskSize; raise that")
	}
	return fmt.Errorf("its %s is over the limit of %d bytes", name, limit)
}
