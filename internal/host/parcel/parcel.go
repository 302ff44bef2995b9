//go:build linux

// Package parcel carries a folder of sparse files from one host to another.
//
// A parcel is a tar archive. Each file has an empty entry that gives its size, followed by an entry for each of its extents. A last
// entry gives the format's version, and shows that nothing was cut off.
package parcel

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"dormouse.dev/dormouse/internal/host/files"
)

const (
	sizeRecord, offsetRecord = "DORMOUSE.size", "DORMOUSE.offset"
	lastEntry                = "end of parcel, version 1"
)

// Write sends the files at the values of paths, under the names that are its keys.
func Write(to io.Writer, paths map[string]string) error {
	archive := tar.NewWriter(to)
	for _, name := range slices.Sorted(maps.Keys(paths)) {
		if err := writeFile(archive, name, paths[name]); err != nil {
			return err
		}
	}
	if err := archive.WriteHeader(&tar.Header{Name: lastEntry}); err != nil {
		return err
	}
	return archive.Close()
}

func writeFile(archive *tar.Writer, name, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if err := archive.WriteHeader(&tar.Header{Name: name, PAXRecords: record(sizeRecord, info.Size())}); err != nil {
		return err
	}
	buffer := make([]byte, 256<<10)
	return files.EachExtent(file, func(offset, length int64) error {
		if err := archive.WriteHeader(&tar.Header{Name: name, Size: length, PAXRecords: record(offsetRecord, offset)}); err != nil {
			return err
		}
		_, err := io.CopyBuffer(archive, io.NewSectionReader(file, offset, length), buffer)
		return err
	})
}

func record(key string, value int64) map[string]string {
	return map[string]string{key: strconv.FormatInt(value, 10)}
}

// Read stores a parcel's files durably in the folder dir, for root alone. It fails at a name that accepts refuses.
func Read(from io.Reader, dir string, accepts func(name string) bool) error {
	archive := tar.NewReader(from)
	content := io.TeeReader(archive, &files.RoomGuard{Path: dir})
	buffer := make([]byte, 256<<10)
	header, err := archive.Next()
	for err == nil && header.Name != lastEntry {
		name := header.Name
		size, sizeErr := strconv.ParseInt(header.PAXRecords[sizeRecord], 10, 64)
		if sizeErr != nil || !filepath.IsLocal(name) || !accepts(name) {
			return fmt.Errorf("the other host has sent %.64q, which this one does not know; upgrade both to the same version", name)
		}
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o711); err != nil {
			return err
		}
		err = files.Replace(path, 0o600, func(file *os.File) (err error) {
			for header, err = archive.Next(); err == nil && header.Name == name; header, err = archive.Next() {
				offset, err := strconv.ParseInt(header.PAXRecords[offsetRecord], 10, 64)
				if err != nil {
					return err
				}
				if _, err := io.CopyBuffer(io.NewOffsetWriter(file, offset), content, buffer); err != nil {
					return err
				}
			}
			return errors.Join(err, file.Truncate(size))
		})
	}
	if errors.Is(err, io.EOF) {
		return errors.New("the other host's data was cut short")
	}
	return err
}
