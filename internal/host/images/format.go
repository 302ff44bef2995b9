package images

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// Format is the format that QEMU is told a disk has. QEMU must never probe for it, because a guest could then choose
// the format by writing a header.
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

// Inspect reads the header of a disk of size bytes. It rejects a disk that is corrupt, or that would make QEMU open
// another file.
func Inspect(disk io.ReaderAt, size int64) (Format, error) {
	header := make([]byte, 104)
	if _, err := disk.ReadAt(header, 0); err != nil {
		return Format{}, fmt.Errorf("its disk has only %d bytes", size)
	}
	switch container := Container(header); container {
	case "":
		return Format{Driver: "raw", Size: size}, nil
	case "qcow2":
		return inspectQcow2(header, size)
	default:
		return Format{}, fmt.Errorf("its disk is in the %s format; unpack it, or convert it to raw or qcow2", container)
	}
}

func inspectQcow2(header []byte, fileSize int64) (Format, error) {
	// These are bits of the header's incompatible features.
	const dirty, corrupt, externalData = 1, 2, 4
	var (
		version           = binary.BigEndian.Uint32(header[4:])
		backingFileOffset = binary.BigEndian.Uint64(header[8:])
		virtualSize       = binary.BigEndian.Uint64(header[24:])
		cryptMethod       = binary.BigEndian.Uint32(header[32:])
		l1Entries         = binary.BigEndian.Uint32(header[36:])
		l1Offset          = binary.BigEndian.Uint64(header[40:])
		incompatible      uint64
	)
	if version == 3 {
		incompatible = binary.BigEndian.Uint64(header[72:])
	}
	switch {
	case version != 2 && version != 3,
		virtualSize == 0 || virtualSize > MaxDisk<<10,
		l1Offset+8*uint64(l1Entries) > uint64(fileSize),
		incompatible&(dirty|corrupt) != 0:
		return Format{}, errors.New("its qcow2 disk is damaged or cut short; check it with qemu-img check")
	case backingFileOffset != 0 || incompatible&externalData != 0:
		return Format{}, errors.New("its qcow2 disk refers to another file; make it whole with qemu-img convert")
	case cryptMethod != 0:
		return Format{}, errors.New("its qcow2 disk is encrypted; decrypt it with qemu-img convert")
	}
	return Format{Driver: "qcow2", Size: int64(virtualSize)}, nil
}
