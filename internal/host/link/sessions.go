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

// sessions is the connections of one end, the newest last.
type sessions struct {
	mu      sync.Mutex
	all     []session
	changed notify.Signal
}

// serve joins each stream that the peer opens to what answer gives for its purpose, until the connection ends.
func (s *sessions) serve(ctx context.Context, next session, answer func(ctx context.Context, purpose string) (io.ReadWriteCloser, error)) {
	defer context.AfterFunc(ctx, func() { _ = next.Close() })()
	s.mu.Lock()
	// A peer that is here again has lost its earlier connection, which may not have noticed.
	s.all = append(slices.DeleteFunc(s.all, func(old session) bool {
		return old.IsClosed() || old.peer == next.peer && old.Close() == nil
	}), next)
	s.mu.Unlock()
	s.changed.Broadcast()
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

// open waits for a connection to peer or, if that is empty, to any.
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
			if opened, err := open(candidate.Session, purpose); err == nil {
				return opened, nil
			} else if !candidate.IsClosed() {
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
