//go:build linux

package relay

import (
	"bytes"

	"golang.org/x/sys/unix"
)

const (
	// pumpTurn is how many reads one stream gets before the loop's other sockets get a turn.
	pumpTurn = 8
	// minSplice is the size below which copying is cheaper than splicing.
	minSplice = 8 << 10
)

// pump moves bytes from source to its peer, until one of them would block.
// Nothing is read while bytes are waiting, so a slow reader slows its writer.
func (l *loop) pump(source *end) {
	for range pumpTurn {
		if source.done || !l.flush(source) || !source.readable {
			return
		}
		limit := int64(pipeSize)
		if http := source.link.http; http != nil {
			if !l.mayRead(source) {
				return
			}
			limit = min(limit, http.conversation.Skippable(source.side()))
		}
		if source.bulk && limit >= minSplice {
			l.spliceIn(source, int(limit))
		} else {
			l.copy(source)
		}
	}
	l.unfinished = append(l.unfinished, source)
}

func (l *loop) copy(source *end) {
	count, errno := receive(source.fd, l.buffer)
	if source.link.http != nil {
		l.observe(source, l.buffer[:count])
	}
	switch {
	case errno != 0:
		l.readFailed(source, errno)
		return
	case count == 0:
		l.finish(source)
		return
	}
	l.recordActivity(source)
	// A short read has emptied the socket, so skip the extra read that would only return EAGAIN.
	source.readable = count == len(l.buffer) || source.readUntilEmpty
	source.bulk = count == len(l.buffer) && !source.readUntilEmpty

	source.pending = l.buffer[:count]
	if !l.flush(source) {
		source.pending = bytes.Clone(source.pending)
	}
}

func (l *loop) spliceIn(source *end, limit int) {
	source.pipe = l.pipes.get()
	if source.pipe == nil {
		l.copy(source)
		return
	}
	count, errno := splice(source.fd, source.pipe.in, limit)
	if count > 0 {
		source.pipe.filled = count
		source.bulk = count >= minSplice
		l.recordActivity(source)
		if http := source.link.http; http != nil {
			http.conversation.Skip(source.side(), count)
			l.publish(http, true)
		}
		return
	}
	l.discard(source)
	// A splice stops at urgent data just as it does at EOF. Fall back to a plain read, which tells them apart.
	if errno == 0 || errno == unix.EAGAIN && source.readUntilEmpty {
		source.bulk = false
		return
	}
	l.readFailed(source, errno)
}

// flush writes the pending bytes of source to its peer, and reports whether all were written.
func (l *loop) flush(source *end) bool {
	sink := source.peer
	for len(source.pending) > 0 || source.pipe != nil {
		if !sink.writable {
			return false
		}
		var count int
		var errno unix.Errno
		if source.pipe != nil {
			count, errno = splice(source.pipe.out, sink.fd, source.pipe.filled)
			source.pipe.filled -= count
			if source.pipe.filled == 0 {
				l.discard(source)
			}
		} else {
			count, errno = send(sink.fd, source.pending)
			source.pending = source.pending[count:]
			if len(source.pending) == 0 {
				source.pending = nil
			}
		}
		if errno == unix.EAGAIN {
			sink.writable = false
		} else if errno != 0 {
			l.writeFailed(source)
			return false
		}
	}
	return true
}

func (l *loop) recordActivity(source *end) {
	link := source.link
	link.lastActive.Store(int64(l.now))
	link.clientSent = link.clientSent || source == &link.client
}

func (l *loop) readFailed(source *end, errno unix.Errno) {
	if errno == unix.EAGAIN {
		source.readable = false
		return
	}
	l.detectPortCheck(source)
	l.abort(source.link)
}

// writeFailed ends only the direction that flows from source. A server may respond and close without reading the whole
// request, and its response must still be delivered in the other direction.
func (l *loop) writeFailed(source *end) {
	sink := source.peer
	l.detectPortCheck(sink)
	l.discard(source)
	source.done, source.link.broken = true, true
	if sink.done {
		l.abort(source.link)
		return
	}
	sink.readable, sink.readUntilEmpty = true, true
	l.unfinished = append(l.unfinished, sink)
}

// discard drops the pending bytes of source, and returns its pipe to the pool.
func (l *loop) discard(source *end) {
	if source.pipe != nil {
		l.pipes.put(source.pipe)
	}
	source.pending, source.pipe = nil, nil
}
