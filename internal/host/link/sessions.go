package link

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/yamux"

	"dormouse.dev/dormouse/internal/netutil/notify"
	"dormouse.dev/dormouse/internal/netutil/pipe"
)

type session struct {
	*yamux.Session
	peer string
}

// sessions lists the connections of one end of the link, oldest first.
type sessions struct {
	mu      sync.Mutex
	all     []session
	changed notify.Signal
}

// add registers a new connection, and forgets those that are closed.
func (s *sessions) add(next session) {
	defer s.changed.Broadcast()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, old := range s.all {
		// A peer that connects again has lost its earlier connection, even if this end has not noticed yet.
		if old.peer == next.peer {
			_ = old.Close()
		}
	}
	s.all = slices.DeleteFunc(s.all, func(old session) bool { return old.IsClosed() })
	s.all = append(s.all, next)
}

// serve accepts the peer's streams until the connection ends. It joins each to what answer returns for its purpose.
func (s *sessions) serve(ctx context.Context, next session, answer func(ctx context.Context, purpose string) (io.ReadWriteCloser, error)) {
	defer context.AfterFunc(ctx, func() { _ = next.Close() })()
	s.add(next)
	for {
		accepted, err := next.AcceptStream()
		if err != nil {
			return
		}
		go func() {
			asking := stream{accepted}
			defer asking.Close()
			purpose, err := asking.readLine()
			var other io.ReadWriteCloser
			if err == nil {
				other, err = answer(ctx, purpose)
			}
			if err != nil {
				fmt.Fprintln(asking, strings.ReplaceAll(err.Error(), "\n", " "))
				return
			}
			fmt.Fprintln(asking)
			pipe.Join(asking, other)
		}()
	}
}

// open opens a stream to peer or, if that is empty, to any peer. It prefers the newest connection, and waits if there
// is none.
func (s *sessions) open(ctx context.Context, peer, purpose string) (io.ReadWriteCloser, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for {
		changed := s.changed.Next()
		s.mu.Lock()
		all := slices.Clone(s.all)
		s.mu.Unlock()
		var refusal error
		for _, candidate := range slices.Backward(all) {
			if peer != "" && candidate.peer != peer {
				continue
			}
			opened, err := open(candidate.Session, purpose)
			if err == nil {
				return opened, nil
			}
			if !candidate.IsClosed() {
				refusal = err
			}
		}
		if refusal != nil {
			return nil, refusal
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, errors.New("the other end of the link is not connected")
		}
	}
}
