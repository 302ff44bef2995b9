package images

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/bzip2"
	"errors"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

// unwrap returns the disk in content, which may be compressed, and may be the first file of a tar archive.
func unwrap(content io.Reader) (io.ReadCloser, error) {
	unpacked, err := decompress(bufio.NewReaderSize(content, 1<<20))
	if err != nil {
		return nil, err
	}
	disk, err := firstFile(bufio.NewReader(unpacked))
	if err != nil {
		return nil, errors.Join(err, unpacked.Close())
	}
	return struct {
		io.Reader
		io.Closer
	}{disk, unpacked}, nil
}

func decompress(content *bufio.Reader) (io.ReadCloser, error) {
	start, _ := content.Peek(8)
	switch Container(start) {
	case "gzip":
		return gzip.NewReader(content)
	case "bzip2":
		return io.NopCloser(bzip2.NewReader(content)), nil
	case "xz":
		unpacked, err := xz.NewReader(content)
		return io.NopCloser(unpacked), err
	case "zstd":
		unpacked, err := zstd.NewReader(content)
		if err != nil {
			return nil, err
		}
		return unpacked.IOReadCloser(), nil
	}
	return io.NopCloser(content), nil
}

// firstFile returns content itself if that is not a tar archive.
func firstFile(content *bufio.Reader) (io.Reader, error) {
	const magicOffset, magic = 257, "ustar"
	if start, _ := content.Peek(magicOffset + len(magic)); !bytes.HasSuffix(start, []byte(magic)) {
		return content, nil
	}
	archive := tar.NewReader(content)
	for {
		header, err := archive.Next()
		if err != nil || header.FileInfo().Mode().IsRegular() {
			return archive, err
		}
	}
}
