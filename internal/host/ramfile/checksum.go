//go:build linux

package ramfile

import (
	"bytes"
	"context"
	"encoding/binary"
	"hash/crc32"
	"os"
	"slices"

	"dormouse.dev/dormouse/internal/host/files"
)

// Checksum returns the CRC-32C of each page that is not zero, after its offset. So it reads no holes, and is the same for a copy
// that has other holes.
func Checksum(ctx context.Context, ram *os.File) (uint32, error) {
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	buffer := make([]byte, 1<<20)
	var address [8]byte
	next := int64(0)
	err := files.EachExtent(ram, func(offset, length int64) error {
		// A file system's blocks may be smaller than a page.
		end := (offset + length + pageSize - 1) / pageSize * pageSize
		for next = max(next, offset/pageSize*pageSize); next < end && ctx.Err() == nil; {
			pages := buffer[:min(int64(len(buffer)), end-next)]
			if _, err := ram.ReadAt(pages, next); err != nil {
				return err
			}
			for page := range slices.Chunk(pages, pageSize) {
				if !bytes.Equal(page, zeros) {
					binary.BigEndian.PutUint64(address[:], uint64(next))
					sum.Write(address[:])
					sum.Write(page)
				}
				next += pageSize
			}
		}
		return ctx.Err()
	})
	return sum.Sum32(), err
}
