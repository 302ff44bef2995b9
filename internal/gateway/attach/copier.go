package attach

import (
	"io"
	"net"

	"dormouse.dev/dormouse/internal/gateway/adb"
)

// smallMessage is the largest message that is read whole and sent in one write. The rest of a larger one is spliced as
// it arrives.
const smallMessage = 4096

// copier forwards the messages of one direction. It never buffers a large payload.
type copier struct {
	from   net.Conn
	buffer [smallMessage]byte
}

func newCopier(from net.Conn) *copier { return &copier{from: from} }

// next reads a header. The caller must then call forward.
func (c *copier) next(limit uint32) (adb.Header, error) {
	if _, err := io.ReadFull(c.from, c.buffer[:adb.HeaderSize]); err != nil {
		return adb.Header{}, err
	}
	return adb.ParseHeader(c.buffer[:], limit)
}

func (c *copier) forward(header adb.Header, to io.Writer) error {
	whole := adb.HeaderSize + int(header.Length)
	start := c.buffer[:min(whole, smallMessage)]
	if _, err := io.ReadFull(c.from, start[adb.HeaderSize:]); err != nil {
		return err
	}
	if _, err := to.Write(start); err != nil || len(start) == whole {
		return err
	}
	_, err := io.CopyN(to, c.from, int64(whole-len(start)))
	return err
}
