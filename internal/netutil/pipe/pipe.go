// Package pipe copies between two streams with goroutines. It is for paths that do not need the gateway's event loops.
package pipe

import (
	"context"
	"io"
	"net"
	"sync"
)

// HalfCloser is a stream that can close its sending direction while it keeps receiving.
type HalfCloser interface {
	CloseWrite() error
}

// Join copies both ways until both have ended, then closes a and b.
// An end of file is passed on as a half-close; an error ends both directions.
func Join(a, b io.ReadWriteCloser) {
	closeBoth := func() {
		_ = a.Close()
		_ = b.Close()
	}
	forward := func(to, from io.ReadWriteCloser) {
		_, err := io.Copy(to, from)
		half, ok := to.(HalfCloser)
		if err != nil || !ok {
			closeBoth()
			return
		}
		if err := half.CloseWrite(); err != nil {
			closeBoth()
		}
	}
	var reverse sync.WaitGroup
	reverse.Go(func() { forward(a, b) })
	forward(b, a)
	reverse.Wait()
	closeBoth()
}

// Forward joins each connection that listener accepts to one from dial, until ctx ends.
// A client for which dial fails is closed; dial reports its own errors.
func Forward(ctx context.Context, listener net.Listener, dial func(context.Context) (io.ReadWriteCloser, error)) error {
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	for {
		client, err := listener.Accept()
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return err
		}
		go func() {
			server, err := dial(ctx)
			if err != nil {
				_ = client.Close()
				return
			}
			Join(client, server)
		}()
	}
}
