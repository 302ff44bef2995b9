package adbd

import (
	"encoding/binary"
	"io"
	"os"
	"path/filepath"
	"strings"
)

const maxChunk = 64 << 10

func frame(id string, words ...uint32) []byte {
	bytes := []byte(id)
	for _, word := range words {
		bytes = binary.LittleEndian.AppendUint32(bytes, word)
	}
	return bytes
}

func (s *stream) readFrame() (id string, word uint32) {
	header := make([]byte, 8)
	if _, err := io.ReadFull(s, header); err != nil {
		return "", 0
	}
	return string(header[:4]), binary.LittleEndian.Uint32(header[4:])
}

// sync serves adb push and adb pull.
func (s *stream) sync() {
	for {
		id, length := s.readFrame()
		path := make([]byte, min(length, 1024))
		_, err := io.ReadFull(s, path)
		switch {
		case err != nil:
			return
		case id == "STAT":
			_, err = s.Write(stat(string(path)))
		case id == "SEND":
			err = s.receiveFile(string(path[:max(0, strings.LastIndexByte(string(path), ','))]))
		case id == "RECV":
			err = s.sendFile(string(path))
		default:
			return
		}
		if err != nil {
			_, _ = s.Write(append(frame("FAIL", uint32(len(err.Error()))), err.Error()...))
			return
		}
	}
}

func stat(path string) []byte {
	const folder, regular = 0o040000, 0o100000
	info, err := os.Stat(path)
	if err != nil {
		return frame("STAT", 0, 0, 0)
	}
	mode := uint32(regular)
	if info.IsDir() {
		mode = folder
	}
	return frame("STAT", mode|uint32(info.Mode().Perm()), uint32(info.Size()), uint32(info.ModTime().Unix()))
}

func (s *stream) receiveFile(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer file.Close()
	chunk := make([]byte, maxChunk)
	for id, length := s.readFrame(); id == "DATA"; id, length = s.readFrame() {
		count, err := io.ReadFull(s, chunk[:min(length, maxChunk)])
		if err == nil {
			_, err = file.Write(chunk[:count])
		}
		if err != nil {
			return err
		}
	}
	_, err = s.Write(frame("OKAY", 0))
	return err
}

func (s *stream) sendFile(path string) error {
	content, err := os.ReadFile(path)
	for ; err == nil && len(content) > 0; content = content[min(len(content), maxChunk):] {
		chunk := content[:min(len(content), maxChunk)]
		_, err = s.Write(append(frame("DATA", uint32(len(chunk))), chunk...))
	}
	if err == nil {
		_, err = s.Write(frame("DONE", 0))
	}
	return err
}
