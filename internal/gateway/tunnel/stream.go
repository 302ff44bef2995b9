// Package tunnel carries a TCP connection from a user's machine to one target, by way of the API server.
//
// The API server's Service proxy reaches the gateway, but does not tell it who is calling. So the
// caller first creates a Tunnel, which admission lets through only if they have the right to connect
// to that target, and then proves to the gateway that the Tunnel is theirs by showing its key.
package tunnel

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"time"

	"github.com/coder/websocket"
	"github.com/klauspost/compress/gzip"
)

const (
	// KeyHeader carries the key. The API server would remove an Authorization header.
	KeyHeader = "Dormouse-Tunnel-Key"
	// QueryHeader carries the query for a host's agent. The API server drops the query of a request that it upgrades.
	QueryHeader = "Dormouse-Tunnel-Query"
	// Port is the port on which each replica serves tunnels.
	Port = 8443
	// PortName is the port of the gateway's Service that serves tunnels.
	PortName = "tunnel"
	// Pattern is the route of a tunnel's WebSocket.
	Pattern = "GET /v1/tunnels/{namespace}/{name}/{port}"
)

// Digest returns the hash of key that a Tunnel stores.
func Digest(key string) string {
	sum := sha256.Sum256([]byte(key))
	return hex.EncodeToString(sum[:])
}

// Stream is a byte stream over a WebSocket. Data goes in binary messages. WebSockets
// have no half-close, so a text message stands for the end of one direction.
type Stream struct {
	ctx     context.Context
	conn    *websocket.Conn
	message io.Reader
	ended   bool
}

// NewStream takes over conn until ctx ends.
func NewStream(ctx context.Context, conn *websocket.Conn) *Stream {
	conn.SetReadLimit(-1)
	return &Stream{ctx: ctx, conn: conn}
}

// keepAlive sends an empty message now and then until the stream is closed, because an HTTP proxy before the API server may
// cut a connection that is silent. A ping would not do: it fails, and closes the stream, if the other end is slow to read.
func (s *Stream) keepAlive() {
	for range time.Tick(10 * time.Second) {
		if _, err := s.Write(nil); err != nil {
			return
		}
	}
}

func (s *Stream) Read(into []byte) (int, error) {
	for !s.ended {
		if s.message == nil {
			kind, message, err := s.conn.Reader(s.ctx)
			if err != nil {
				// Do not wrap err. It may be io.EOF, and a lost tunnel would then look like a clean end.
				return 0, errors.New("the tunnel closed: " + err.Error())
			}
			s.message = message
			s.ended = kind == websocket.MessageText
			continue
		}
		count, err := s.message.Read(into)
		if err == io.EOF {
			s.message, err = nil, nil
		}
		if count > 0 || err != nil {
			return count, err
		}
	}
	return 0, io.EOF
}

func (s *Stream) Write(data []byte) (int, error) {
	if err := s.conn.Write(s.ctx, websocket.MessageBinary, data); err != nil {
		return 0, err
	}
	return len(data), nil
}

// WritePacked sends all of from compressed with gzip, and ends the sending direction. Disks are sent this way because
// gzip shrinks their zeros, and its trailer shows whether everything has arrived.
func (s *Stream) WritePacked(from io.Reader) error {
	buffered := bufio.NewWriterSize(s, 256<<10)
	packed, _ := gzip.NewWriterLevel(buffered, gzip.BestSpeed)
	if _, err := io.Copy(packed, from); err != nil {
		return err
	}
	if err := packed.Close(); err != nil {
		return err
	}
	if err := buffered.Flush(); err != nil {
		return err
	}
	return s.CloseWrite()
}

// CloseWrite ends the sending direction.
func (s *Stream) CloseWrite() error { return s.conn.Write(s.ctx, websocket.MessageText, nil) }

// Close ends both directions, after what has been written has arrived.
func (s *Stream) Close() error { return s.conn.Close(websocket.StatusNormalClosure, "") }
