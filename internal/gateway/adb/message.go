// Package adb reads and writes the protocol between adb's server and a device.
package adb

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// Command is the type of a message, which is four ASCII letters.
type Command uint32

// The commands.
const (
	Connect  Command = 'C' | 'N'<<8 | 'X'<<16 | 'N'<<24
	Auth     Command = 'A' | 'U'<<8 | 'T'<<16 | 'H'<<24
	StartTLS Command = 'S' | 'T'<<8 | 'L'<<16 | 'S'<<24
	Open     Command = 'O' | 'P'<<8 | 'E'<<16 | 'N'<<24
	Okay     Command = 'O' | 'K'<<8 | 'A'<<16 | 'Y'<<24
	Write    Command = 'W' | 'R'<<8 | 'T'<<16 | 'E'<<24
	Close    Command = 'C' | 'L'<<8 | 'S'<<16 | 'E'<<24
)

// Sizes, in bytes.
const (
	HeaderSize = 24
	// MaxGreeting limits a payload until the two sides have agreed on a size. MaxPayload is the largest that they can
	// agree on.
	MaxGreeting = 4096
	MaxPayload  = 1 << 20
)

// ErrMalformed marks bytes that are not ADB. The rest of the connection cannot be parsed.
var ErrMalformed = errors.New("malformed ADB message")

// Header starts each message. In the messages of a stream, Arg0 is the sender's id for it and Arg1 the receiver's.
type Header struct {
	Command    Command
	Arg0, Arg1 uint32
	Length     uint32
	Checksum   uint32
}

// ParseHeader reads the first HeaderSize bytes of raw, and refuses a payload longer than limit.
func ParseHeader(raw []byte, limit uint32) (Header, error) {
	word := func(i int) uint32 { return binary.LittleEndian.Uint32(raw[4*i:]) }
	header := Header{Command: Command(word(0)), Arg0: word(1), Arg1: word(2), Length: word(3), Checksum: word(4)}
	if word(5) != ^word(0) {
		return Header{}, fmt.Errorf("%w: its last word does not mirror its command", ErrMalformed)
	}
	if header.Length > limit {
		return Header{}, fmt.Errorf("%w: a payload of %d bytes is over the limit of %d", ErrMalformed, header.Length, limit)
	}
	switch header.Command {
	case Connect, Auth, StartTLS, Open, Okay, Write, Close:
		return header, nil
	}
	return Header{}, fmt.Errorf("%w: the command %q is unknown", ErrMalformed, raw[:4])
}

// Append appends the header as it is on the wire.
func (h Header) Append(to []byte) []byte {
	for _, word := range [...]uint32{uint32(h.Command), h.Arg0, h.Arg1, h.Length, h.Checksum, ^uint32(h.Command)} {
		to = binary.LittleEndian.AppendUint32(to, word)
	}
	return to
}

// Message is a whole message.
type Message struct {
	Command    Command
	Arg0, Arg1 uint32
	Payload    []byte
}

// Read reads exactly one message. Like adb since 2018, it does not verify the checksum, and relies on TCP's.
func Read(from io.Reader, limit uint32) (Message, error) {
	raw := make([]byte, HeaderSize)
	if _, err := io.ReadFull(from, raw); err != nil {
		return Message{}, err
	}
	header, err := ParseHeader(raw, limit)
	if err != nil {
		return Message{}, err
	}
	message := Message{Command: header.Command, Arg0: header.Arg0, Arg1: header.Arg1, Payload: make([]byte, header.Length)}
	_, err = io.ReadFull(from, message.Payload)
	return message, err
}

// Bytes returns the message as it is on the wire, with the checksum that old peers require.
func (m Message) Bytes() []byte {
	header := Header{Command: m.Command, Arg0: m.Arg0, Arg1: m.Arg1, Length: uint32(len(m.Payload))}
	for _, b := range m.Payload {
		header.Checksum += uint32(b)
	}
	return append(header.Append(make([]byte, 0, HeaderSize+len(m.Payload))), m.Payload...)
}
