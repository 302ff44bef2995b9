package images

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

func TestADiskIsTheSameHoweverItIsWrapped(t *testing.T) {
	disk := bytes.Repeat([]byte("a disk "), 1000)
	var archive bytes.Buffer
	entries := tar.NewWriter(&archive)
	headerErr := errors.Join(
		entries.WriteHeader(&tar.Header{Name: "folder/", Typeflag: tar.TypeDir}),
		entries.WriteHeader(&tar.Header{Name: "folder/disk.raw", Size: int64(len(disk))}),
	)
	_, err := entries.Write(disk)
	if err := errors.Join(headerErr, err, entries.Close()); err != nil {
		t.Fatal(err)
	}
	for name, compress := range map[string]func(io.Writer) (io.WriteCloser, error){
		"gzip": func(to io.Writer) (io.WriteCloser, error) { return gzip.NewWriter(to), nil },
		"xz":   func(to io.Writer) (io.WriteCloser, error) { return xz.NewWriter(to) },
		"zstd": func(to io.Writer) (io.WriteCloser, error) { return zstd.NewWriter(to) },
	} {
		for _, content := range [][]byte{disk, archive.Bytes()} {
			var packed bytes.Buffer
			writer, err := compress(&packed)
			if err != nil {
				t.Fatal(err)
			}
			_, err = writer.Write(content)
			if err := errors.Join(err, writer.Close()); err != nil {
				t.Fatal(err)
			}
			for _, wrapped := range [][]byte{content, packed.Bytes()} {
				if got, err := readAll(wrapped); err != nil || !bytes.Equal(got, disk) {
					t.Errorf("%s: got %d bytes, %v", name, len(got), err)
				}
			}
			if got, err := readAll(packed.Bytes()[:packed.Len()/2]); err == nil {
				t.Errorf("%s: half of it gave %d bytes, and no error", name, len(got))
			}
		}
	}
}

func readAll(wrapped []byte) ([]byte, error) {
	disk, err := unwrap(bytes.NewReader(wrapped))
	if err != nil {
		return nil, err
	}
	defer disk.Close()
	return io.ReadAll(disk)
}
