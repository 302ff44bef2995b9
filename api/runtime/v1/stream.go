package runtimev1

import (
	"context"
	"errors"
	"io"
	"slices"
)

// maxChunk keeps a message well below gRPC's limit.
const maxChunk = 256 << 10

// Stream is either end of an Open call, as a stream of bytes that can be half closed.
type Stream struct {
	receive    func() (data []byte, end bool, err error)
	send       func(data []byte) error
	closeWrite func() error
	close      func()
	unread     []byte
	ended      bool
}

// OpenStream calls Open, and returns once the runtime has opened target.
func OpenStream(ctx context.Context, runtime RuntimeClient, target *Target) (*Stream, error) {
	ctx, cancel := context.WithCancel(ctx)
	call, err := runtime.Open(ctx)
	if err == nil {
		// If this fails, Recv has the reason.
		_ = call.Send(&OpenRequest{Target: target})
		_, err = call.Recv()
	}
	if err != nil {
		cancel()
		return nil, err
	}
	return &Stream{
		receive: func() ([]byte, bool, error) {
			response, err := call.Recv()
			return response.GetData(), response.GetEnd(), err
		},
		send:       func(data []byte) error { return call.Send(&OpenRequest{Data: data}) },
		closeWrite: call.CloseSend, close: cancel,
	}, nil
}

// AcceptStream is for a runtime that has read the first request, and opened its target.
func AcceptStream(call Runtime_OpenServer) (*Stream, error) {
	return &Stream{
		receive: func() ([]byte, bool, error) {
			request, err := call.Recv()
			return request.GetData(), false, err
		},
		send:       func(data []byte) error { return call.Send(&OpenResponse{Data: data}) },
		closeWrite: func() error { return call.Send(&OpenResponse{End: true}) }, close: func() {},
	}, call.Send(&OpenResponse{})
}

func (s *Stream) Read(into []byte) (int, error) {
	for len(s.unread) == 0 {
		if s.ended {
			return 0, io.EOF
		}
		var err error
		s.unread, s.ended, err = s.receive()
		if err != nil {
			return 0, err
		}
	}
	count := copy(into, s.unread)
	s.unread = s.unread[count:]
	return count, nil
}

func (s *Stream) Write(data []byte) (written int, err error) {
	for chunk := range slices.Chunk(data, maxChunk) {
		if err := s.send(chunk); err != nil {
			return written, err
		}
		written += len(chunk)
	}
	return written, nil
}

// CloseWrite ends the sending direction.
func (s *Stream) CloseWrite() error { return s.closeWrite() }

// Wait discards what is left to read, and returns how the call ended. It is for the client's end.
func (s *Stream) Wait() error {
	for {
		if _, _, err := s.receive(); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// Close cancels the call, at the client's end. At the runtime's, returning from Open does that.
func (s *Stream) Close() error {
	s.close()
	return nil
}
