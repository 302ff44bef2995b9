package images

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// Format is how QEMU is told to read a disk. It is never left to guess, since a guest could then choose.
type Format struct {
	// Driver is raw or qcow2.
	Driver string
	// Size is the size that a guest sees.
	Size int64
}

var magics = map[string]string{
	"QFI\xfb":          "qcow2",
	"\x1f\x8b":         "gzip",
	"\xfd7zXZ":         "xz",
	"BZh":              "bzip2",
	"\x28\xb5\x2f\xfd": "zstd",
	"KDMV":             "VMDK",
	"vhdxfile":         "VHDX",
}

// Container names the format of a file by its first eight bytes, or returns "" for a raw disk.
func Container(start []byte) string {
	for magic, name := range magics {
		if bytes.HasPrefix(start, []byte(magic)) {
			return name
		}
	}
	return ""
}

// Inspect reads the start of a disk of size bytes, and refuses one that would have QEMU open any other file.
func Inspect(disk io.ReaderAt, size int64) (Format, error) {
	header := make([]byte, 104)
	if _, err := disk.ReadAt(header, 0); err != nil {
		return Format{}, fmt.Errorf("its disk has only %d bytes", size)
	}
	if container := Container(header); container == "" {
		return Format{Driver: "raw", Size: size}, nil
	} else if container != "qcow2" {
		return Format{}, fmt.Errorf("its disk is in the %s format; unpack it, or convert it to raw or qcow2", container)
	}
	const dirty, corrupt, externalData = 1, 2, 4
	word := func(at int) uint32 { return binary.BigEndian.Uint32(header[at:]) }
	long := func(at int) uint64 { return binary.BigEndian.Uint64(header[at:]) }
	version := word(4)
	incompatible := uint64(0)
	if version == 3 {
		incompatible = long(72)
	}
	switch {
	case version != 2 && version != 3 ||
		long(24) == 0 ||
		long(24) > MaxDisk<<10 ||
		long(40)+8*uint64(word(36)) > uint64(size) ||
		incompatible&(dirty|corrupt) != 0:
		return Format{}, errors.New("its qcow2 disk is damaged or cut short; check it with qemu-img check")
	case long(8) != 0 || incompatible&externalData != 0:
		return Format{}, errors.New("its qcow2 disk refers to another file; make it whole with qemu-img convert")
	case word(32) != 0:
		return Format{}, errors.New("its qcow2 disk is encrypted; decrypt it with qemu-img convert")
	}
	return Format{Driver: "qcow2", Size: int64(long(24))}, nil
}
