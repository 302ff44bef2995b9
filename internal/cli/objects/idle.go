package objects

import (
	"context"
	"io"
	"sync"
	"time"

	"dormouse.dev/dormouse/internal/client/remote"
	"dormouse.dev/dormouse/internal/netutil/pipe"
)

// idleDialer is a Dialer that calls a function once it has had no open connection for a given time.
type idleDialer struct {
	remote.Dialer
	limit time.Duration
	timer *time.Timer

	mu   sync.Mutex
	open int
}

func whenIdle(inner remote.Dialer, limit time.Duration, call func()) remote.Dialer {
	return &idleDialer{Dialer: inner, limit: limit, timer: time.AfterFunc(limit, call)}
}

func (d *idleDialer) count(change int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.timer.Stop()
	d.open += change
	if d.open == 0 {
		d.timer.Reset(d.limit)
	}
}

func (d *idleDialer) Dial(ctx context.Context, port int32) (io.ReadWriteCloser, error) {
	d.count(1)
	stream, err := d.Dialer.Dial(ctx, port)
	if err != nil {
		d.count(-1)
		return nil, err
	}
	return countedStream{stream, sync.OnceFunc(func() { d.count(-1) })}, nil
}

type countedStream struct {
	io.ReadWriteCloser
	closed func()
}

func (s countedStream) CloseWrite() error {
	if half, ok := s.ReadWriteCloser.(pipe.HalfCloser); ok {
		return half.CloseWrite()
	}
	return s.Close()
}

func (s countedStream) Close() error {
	s.closed()
	return s.ReadWriteCloser.Close()
}
