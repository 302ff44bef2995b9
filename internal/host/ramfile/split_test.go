//go:build linux

package ramfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
)

const testSize = 16 * pageSize

type memory []byte

func (m memory) WriteAt(data []byte, offset int64) (int, error) {
	if offset+int64(len(data)) > int64(len(m)) {
		panic("a write past the end of memory")
	}
	return copy(m[offset:], data), nil
}

// randomStream returns a stream whose pages come in any order and more than once, what is to be left of it, and its memory.
func randomStream(random *rand.Rand) (stream, rest []byte, ram memory) {
	ram = make(memory, testSize)
	both := func(data ...byte) {
		stream = append(stream, data...)
		rest = append(rest, data...)
	}
	word := func(value uint64) []byte { return binary.BigEndian.AppendUint64(nil, value) }
	both([]byte("QEVM\x00\x00\x00\x03\x07\x00\x00\x00\x02pc\x01\x00\x00\x00\x02\x03ram\x00\x00\x00\x00\x00\x00\x00\x04")...)
	both(word(2*testSize | blockSizes)...)
	for _, name := range []string{Block, "vga"} {
		both(append(append([]byte{byte(len(name))}, name...), word(testSize)...)...)
	}
	last := ""
	for _, section := range []byte{sectionPart, sectionPart, sectionEnd} {
		both(word(endOfSection)...)
		both(sectionFooter, 0, 0, 0, 2, section, 0, 0, 0, 2)
		for range random.IntN(20) {
			block := []string{Block, Block, "vga"}[random.IntN(3)]
			offset := uint64(random.IntN(testSize/pageSize) * pageSize)
			page, flags, content := zeros, uint64(zeroPage), []byte{0}
			if random.IntN(3) > 0 {
				page = bytes.Repeat([]byte{byte(random.IntN(3))}, pageSize)
				flags, content = wholePage, page
			}
			record := word(offset | flags | sameBlock)
			if block != last {
				record = append(append(word(offset|flags), byte(len(block))), block...)
			}
			last = block
			record = append(record, content...)
			if block == Block {
				stream = append(stream, record...)
				copy(ram[offset:], page)
			} else {
				both(record...)
			}
		}
	}
	both(word(endOfSection)...)
	both([]byte("\x7e\x00\x00\x00\x02\x04 the devices")...)
	return stream, rest, ram
}

func TestSplitKeepsEveryPageAndAllElse(t *testing.T) {
	for seed := range uint64(200) {
		stream, wantRest, wantRAM := randomStream(rand.New(rand.NewPCG(seed, 0)))
		ram := make(memory, testSize)
		var rest bytes.Buffer
		if err := Split(bytes.NewReader(stream), testSize, ram, &rest); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		if !bytes.Equal(ram, wantRAM) || !bytes.Equal(rest.Bytes(), wantRest) {
			t.Fatalf("seed %d: the memory or the rest differs", seed)
		}
		if Split(bytes.NewReader(stream[:len(stream)/2]), testSize, ram, io.Discard) == nil {
			t.Fatalf("seed %d: half of the stream was accepted", seed)
		}
	}
}

func FuzzSplit(f *testing.F) {
	stream, _, _ := randomStream(rand.New(rand.NewPCG(1, 0)))
	f.Add(stream)
	f.Fuzz(func(t *testing.T, stream []byte) {
		var rest bytes.Buffer
		if err := Split(bytes.NewReader(stream), testSize, make(memory, testSize), &rest); err == nil && rest.Len() > len(stream) {
			t.Errorf("%d bytes became %d", len(stream), rest.Len())
		}
	})
}

func TestTheChecksumIgnoresHolesButNotPlaces(t *testing.T) {
	sumOf := func(content []byte, offset int64) uint32 {
		file, err := os.Create(filepath.Join(t.TempDir(), "ram"))
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		_, writeErr := file.WriteAt(content, offset)
		truncateErr := file.Truncate(testSize)
		sum, err := Checksum(t.Context(), file)
		if err := errors.Join(writeErr, truncateErr, err); err != nil {
			t.Fatal(err)
		}
		return sum
	}
	sparse := sumOf([]byte{1}, 3*pageSize)
	if filled := sumOf(append(make([]byte, 3*pageSize), 1), 0); filled != sparse {
		t.Errorf("the sum is %d with holes, and %d without", sparse, filled)
	}
	if sumOf([]byte{1}, 4*pageSize) == sparse || sumOf([]byte{2}, 3*pageSize) == sparse {
		t.Error("another memory has the same sum")
	}
}
