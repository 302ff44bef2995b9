//go:build linux

// Package ramfile turns the state that QEMU saves into one that it can load on demand.
//
// QEMU writes a guest's memory as a stream of pages, and has to read all of that before the guest can run. Split takes the pages out
// of the stream, and puts each at its own address in a sparse file. QEMU maps that file privately, and loads the little that is left
// of the stream. So a restore takes the same time whatever the guest's size, and clones share the pages that they have not changed.
// A running guest never writes to the file, and so does not notice a full disk.
package ramfile

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// Block is QEMU's name for a guest's main memory.
const Block = "pc.ram"

const pageSize = 4096

// The first byte of each part of the stream.
const (
	sectionStart  = 0x01
	sectionPart   = 0x02
	sectionEnd    = 0x03
	configuration = 0x07
	command       = 0x08
	sectionFooter = 0x7e
)

// The low bits of a record in a section of memory. The others are an offset in a block.
const (
	zeroPage     = 0x02
	blockSizes   = 0x04
	wholePage    = 0x08
	endOfSection = 0x10
	sameBlock    = 0x20
)

var zeros = make([]byte, pageSize)

// Split reads the stream of a guest that has size bytes of memory. It writes that memory to ram, and all else to rest.
func Split(stream io.Reader, size int64, ram io.WriterAt, rest io.Writer) error {
	s := &splitter{
		from: bufio.NewReaderSize(stream, 1<<20),
		rest: bufio.NewWriter(rest),
		ram:  &pageWriter{to: ram},
		size: size,
	}
	if start := s.pass(8); s.err == nil && string(start) != "QEVM\x00\x00\x00\x03" {
		return errors.New("QEMU saves in a format that is not known")
	}
	s.passMemory()
	if s.err != nil {
		return s.err
	}
	// The devices come after the memory. Only QEMU can tell where each of those ends.
	_, err := s.from.WriteTo(s.rest)
	return errors.Join(err, s.rest.Flush(), s.ram.flush())
}

// splitter keeps its first error, after which everything that it reads is zero.
type splitter struct {
	from *bufio.Reader
	rest *bufio.Writer
	ram  *pageWriter
	size int64
	// block is the one that the latest page was of.
	block   string
	scratch [pageSize]byte
	err     error
}

// read returns the next count bytes, which are valid until it is called again.
func (s *splitter) read(count int) []byte {
	data := s.scratch[:count]
	if s.err == nil {
		_, s.err = io.ReadFull(s.from, data)
	}
	if s.err != nil {
		clear(data)
	}
	return data
}

// pass is like read, and keeps the bytes in the stream.
func (s *splitter) pass(count int) []byte {
	data := s.read(count)
	// A bufio.Writer repeats its error when it is flushed.
	_, _ = s.rest.Write(data)
	return data
}

func (s *splitter) passName() string { return string(s.pass(int(s.pass(1)[0]))) }

func (s *splitter) fail(format string, args ...any) {
	if s.err == nil {
		s.err = fmt.Errorf("QEMU's saved state has "+format, args...)
	}
}

// passMemory returns after the last section of memory.
func (s *splitter) passMemory() {
	for s.err == nil {
		switch kind := s.pass(1)[0]; kind {
		case configuration:
			// This is the name of the machine type.
			s.pass(min(int(binary.BigEndian.Uint32(s.pass(4))), pageSize))
		case command:
			s.pass(min(int(binary.BigEndian.Uint16(s.pass(4)[2:])), pageSize))
		case sectionFooter:
			s.pass(4)
		case sectionStart:
			s.pass(4)
			if name := s.passName(); name != "ram" {
				s.fail("the unknown section %q", name)
			}
			// These are its instance and its version.
			s.pass(8)
			s.passRecords()
		case sectionPart, sectionEnd:
			s.pass(4)
			s.passRecords()
			if kind == sectionEnd {
				return
			}
		default:
			s.fail("a part of the unknown kind %#x", kind)
		}
	}
}

// passRecords returns at the end of one section.
func (s *splitter) passRecords() {
	for s.err == nil {
		word := binary.BigEndian.Uint64(s.read(8))
		offset := word &^ (pageSize - 1)
		switch flags := word & (pageSize - 1); flags &^ sameBlock {
		case endOfSection:
			s.keep(word)
			return
		case blockSizes:
			s.keep(word)
			for left := offset; left > 0 && s.err == nil; {
				s.passName()
				left -= min(left, binary.BigEndian.Uint64(s.pass(8)))
			}
		case zeroPage:
			s.page(word, 1)
		case wholePage:
			s.page(word, pageSize)
		default:
			s.fail("a record with the unknown flags %#x", flags)
		}
	}
}

func (s *splitter) keep(word uint64) { _ = binary.Write(s.rest, binary.BigEndian, word) }

// page handles a record whose content has length bytes. A page of zeros has just one.
func (s *splitter) page(word uint64, length int) {
	isNamed := word&sameBlock == 0
	if isNamed {
		s.block = string(s.read(int(s.read(1)[0])))
	}
	if s.block != Block {
		s.keep(word)
		if isNamed {
			_ = s.rest.WriteByte(byte(len(s.block)))
			_, _ = s.rest.WriteString(s.block)
		}
		s.pass(length)
		return
	}
	offset := word &^ (pageSize - 1)
	content := s.read(length)
	switch {
	case s.err != nil:
	case offset >= uint64(s.size) || length == 1 && content[0] != 0:
		s.fail("a page that is not in the guest's memory, or is damaged")
	case length == 1:
		s.err = s.ram.write(int64(offset), zeros)
	default:
		s.err = s.ram.write(int64(offset), content)
	}
}

// pageWriter joins neighbouring pages into large writes, and leaves holes for pages of zeros.
type pageWriter struct {
	to io.WriterAt
	// run has the pages that have yet to be written, from start on.
	run   []byte
	start int64
	// untouched is the offset from which on nothing has been written.
	untouched int64
}

func (w *pageWriter) write(offset int64, page []byte) error {
	// QEMU may send a page again, and zeros must then replace what it was.
	if offset >= w.untouched && bytes.Equal(page, zeros) {
		return nil
	}
	if offset != w.start+int64(len(w.run)) || len(w.run) >= 1<<20 {
		if err := w.flush(); err != nil {
			return err
		}
		w.start = offset
	}
	w.run = append(w.run, page...)
	w.untouched = max(w.untouched, offset+pageSize)
	return nil
}

func (w *pageWriter) flush() error {
	_, err := w.to.WriteAt(w.run, w.start)
	w.run = w.run[:0]
	return err
}
