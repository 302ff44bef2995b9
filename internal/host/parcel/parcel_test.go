//go:build linux

package parcel

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"dormouse.dev/dormouse/internal/host/files"
)

func anyName(string) bool { return true }

func sample(t testing.TB, name string) []byte {
	t.Helper()
	file, err := os.Create(filepath.Join(t.TempDir(), "sparse"))
	if err != nil {
		t.Fatal(err)
	}
	_, first := file.WriteAt([]byte("first"), 1<<20)
	_, second := file.WriteAt([]byte("second"), 4<<20)
	var packed bytes.Buffer
	if err := errors.Join(first, second, file.Truncate(8<<20), file.Close(), Write(&packed, map[string]string{name: file.Name()})); err != nil {
		t.Fatal(err)
	}
	return packed.Bytes()
}

func TestAFileArrivesWithItsHoles(t *testing.T) {
	packed := sample(t, "layers/one")
	dir := t.TempDir()
	if err := Read(bytes.NewReader(packed), dir, anyName); err != nil {
		t.Fatal(err)
	}
	want := make([]byte, 8<<20)
	copy(want[1<<20:], "first")
	copy(want[4<<20:], "second")
	if got, err := os.ReadFile(dir + "/layers/one"); !bytes.Equal(got, want) {
		t.Errorf("its content differs: %v", err)
	}
	if stored := files.Stored(dir + "/layers/one"); stored > 1<<20 || len(packed) > 1<<20 {
		t.Errorf("it takes %d bytes, and its parcel %d", stored, len(packed))
	}
}

func TestWhatIsCutShortOrMisnamedIsRefused(t *testing.T) {
	packed := sample(t, "disk")
	// The last entry is followed by two empty blocks.
	for length := 0; length < len(packed)-1024; length += 512 {
		if Read(bytes.NewReader(packed[:length]), t.TempDir(), anyName) == nil {
			t.Fatalf("the first %d of %d bytes were accepted", length, len(packed))
		}
	}
	if Read(bytes.NewReader(packed), t.TempDir(), func(string) bool { return false }) == nil {
		t.Error("a name that is not known was accepted")
	}
	if Read(bytes.NewReader(sample(t, "../disk")), t.TempDir(), anyName) == nil {
		t.Error("a name outside the folder was accepted")
	}
}

func FuzzRead(f *testing.F) {
	f.Add(sample(f, "disk"))
	f.Fuzz(func(t *testing.T, packed []byte) {
		parent := t.TempDir()
		_ = Read(bytes.NewReader(packed), filepath.Join(parent, "in"), anyName)
		if entries, _ := os.ReadDir(parent); len(entries) > 1 || len(entries) == 1 && entries[0].Name() != "in" {
			t.Errorf("it has written outside its folder: %v", entries)
		}
	})
}
