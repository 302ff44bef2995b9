//go:build linux

package images

import (
	"archive/tar"
	"bytes"
	"encoding/binary"
	"os"
	"testing"
)

func FuzzInspect(f *testing.F) {
	header := append([]byte("QFI\xfb\x00\x00\x00\x03"), make([]byte, 120)...)
	binary.BigEndian.PutUint64(header[24:], 1<<20)
	f.Add(header)
	for _, at := range []int{15, 35, 40, 79} {
		changed := bytes.Clone(header)
		changed[at] = 4
		f.Add(changed)
	}
	f.Add(make([]byte, 512))
	f.Fuzz(func(t *testing.T, disk []byte) {
		format, err := Inspect(bytes.NewReader(disk), int64(len(disk)))
		if err != nil {
			return
		}
		isQCOW2 := bytes.HasPrefix(disk, header[:4])
		if format.Size <= 0 ||
			isQCOW2 != (format.Driver == "qcow2") ||
			isQCOW2 && (binary.BigEndian.Uint64(disk[8:]) != 0 || disk[7] == 3 && disk[79]&4 != 0) {
			t.Fatalf("it took % x as %+v", disk[:104], format)
		}
	})
}

func TestALayerPutsNothingOutsideItsFolder(t *testing.T) {
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	for _, header := range []tar.Header{
		{Name: "kernel", Typeflag: tar.TypeSymlink, Linkname: "/etc/passwd"},
		{Name: "initrd", Typeflag: tar.TypeLink, Linkname: "../outside"},
		{Name: "../../outside", Typeflag: tar.TypeReg},
		{Name: "../disk/any name.qcow2", Typeflag: tar.TypeReg},
	} {
		if err := archive.WriteHeader(&header); err != nil {
			t.Fatal(err)
		}
	}
	into := t.TempDir()
	err := unpack(tar.NewReader(&layer), folder{path: into})
	if left, _ := os.ReadDir(into); err != nil || len(left) != 1 || left[0].Name() != Disk {
		t.Errorf("got %v, %v", left, err)
	}
}

func TestImagesAreNotFetchedFromTheHostItself(t *testing.T) {
	for address, allowed := range map[string]bool{
		"127.0.0.1:80":          false,
		"[::1]:80":              false,
		"169.254.0.9:80":        false,
		"[::ffff:127.0.0.1]:80": false,
		"0.0.0.0:80":            false,
		"10.1.2.3:5000":         true,
	} {
		if err := refuseLocal("tcp", address, nil); (err == nil) != allowed {
			t.Errorf("%s: %v", address, err)
		}
	}
}
