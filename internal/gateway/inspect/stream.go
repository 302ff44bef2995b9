package inspect

import (
	"bytes"
	"strconv"
)

// maxLine is how much of a line is looked at. The rest of a longer one passes unseen, so memory is bounded, and yet no
// message is too large.
const maxLine = 512

// place is where in an HTTP/1 message the next byte of a stream belongs.
type place uint8

const (
	atStartLine place = iota
	inHeaders
	inBody
	atChunkSize
	inChunk
	afterChunk
	inTrailers
)

// stream follows the framing of the messages that flow one way.
type stream struct {
	place place
	// remaining is how many bytes are left of the body or of the chunk.
	remaining int64
	// partial is the start of a line whose end has not arrived.
	partial []byte

	// These are from the headers of the current message.
	hasLength, chunked bool
}

// betweenMessages reports whether the stream has no message under way.
func (s *stream) betweenMessages() bool { return s.place == atStartLine && len(s.partial) == 0 }

// inContent reports whether the next bytes are content, which only needs counting.
func (s *stream) inContent() bool { return s.place == inBody || s.place == inChunk }

// skipContent passes up to count bytes of content, and returns how many it passed.
func (s *stream) skipContent(count int) int {
	count = int(min(int64(count), s.remaining))
	s.remaining -= int64(count)
	switch {
	case s.remaining > 0:
	case s.place == inChunk:
		s.place = afterChunk
	default:
		s.place = atStartLine
	}
	return count
}

// nextLine takes a line from data, and returns it without its line ending. If data ends before the line does, the stream
// remembers its start, and complete is false.
func (s *stream) nextLine(data []byte) (line, rest []byte, complete bool) {
	end := bytes.IndexByte(data, '\n')
	if end < 0 {
		s.partial = append(s.partial, data[:min(len(data), maxLine-len(s.partial))]...)
		return nil, nil, false
	}
	line = data[:min(end, maxLine-len(s.partial))]
	if len(s.partial) > 0 {
		line = append(s.partial, line...)
		s.partial = nil
	}
	if last := len(line) - 1; last >= 0 && line[last] == '\r' {
		line = line[:last]
	}
	return line, data[end+1:], true
}

func (s *stream) beginHeaders() { *s = stream{place: inHeaders} }

// framingHeader notes a header that says where the body ends. It reports false if a server might read that otherwise.
func (s *stream) framingHeader(name, value []byte) bool {
	switch {
	case isNamed(name, "content-length"):
		length, err := strconv.ParseUint(string(bytes.TrimSpace(value)), 10, 63)
		if err != nil || s.hasLength || s.chunked {
			return false
		}
		s.hasLength = true
		s.remaining = int64(length)
	case isNamed(name, "transfer-encoding"):
		if !isNamed(bytes.TrimSpace(value), "chunked") || s.hasLength || s.chunked {
			return false
		}
		s.chunked = true
	}
	return true
}

// beginBody moves on from the headers, to the body or, if there is none, to the next message.
func (s *stream) beginBody() {
	switch {
	case s.chunked:
		s.place = atChunkSize
	case s.remaining > 0:
		s.place = inBody
	default:
		s.place = atStartLine
	}
}

// chunkLine follows a line of a chunked body. It reports false if the line is malformed.
func (s *stream) chunkLine(line []byte) bool {
	if s.place == afterChunk {
		s.place = atChunkSize
		return len(line) == 0
	}
	if s.place == inTrailers {
		if len(line) == 0 {
			s.place = atStartLine
		}
		return true
	}
	digits, _, _ := bytes.Cut(line, []byte(";"))
	size, err := strconv.ParseUint(string(bytes.TrimSpace(digits)), 16, 63)
	s.remaining = int64(size)
	s.place = inChunk
	if size == 0 {
		s.place = inTrailers
	}
	return err == nil && len(line) < maxLine-1
}

// isNamed reports whether text is lower, in any case.
func isNamed(text []byte, lower string) bool {
	return len(text) == len(lower) && bytes.EqualFold(text, []byte(lower))
}
