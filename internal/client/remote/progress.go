package remote

import (
	"context"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/netutil/pipe"
	"dormouse.dev/dormouse/internal/power"
)

// quietWait is how long a connection may wait for its first response before progress is printed.
const quietWait = 2 * time.Second

type dialFunc = func(context.Context) (io.ReadWriteCloser, error)

// withWaitProgress wraps dial, so that target's state is printed while the first connection waits for a response. A program
// such as ssh would otherwise seem to hang.
func (c *Cluster) withWaitProgress(target v1alpha1.Sleepable, port int32, dial dialFunc) dialFunc {
	var begun atomic.Bool
	return func(ctx context.Context) (io.ReadWriteCloser, error) {
		stream, err := dial(ctx)
		if err != nil {
			return stream, err
		}
		if alreadyBegun := begun.Swap(true); alreadyBegun {
			return stream, nil
		}
		waiting, answered := context.WithCancel(ctx)
		go c.reportWait(waiting, target, port)
		return notifyingStream{stream, answered}, nil
	}
}

func (c *Cluster) reportWait(ctx context.Context, target v1alpha1.Sleepable, port int32) {
	select {
	case <-ctx.Done():
		return
	case <-time.After(quietWait):
	}
	// Ignore the error. The wait ends when ctx is cancelled, and the connection reports its own failure.
	_ = Await(ctx, c.Progress, time.Hour, func(ctx context.Context) (string, error) {
		now, err := c.Reload(ctx, target)
		if err != nil {
			return "", err
		}
		if now.GetPowerStatus().State.Serves() {
			return fmt.Sprintf("%s is running; waiting for its port %d to answer", power.NameOf(now), port), nil
		}
		return power.Summary(now), nil
	})
}

// notifyingStream calls answered when a read returns.
type notifyingStream struct {
	io.ReadWriteCloser
	answered func()
}

func (s notifyingStream) Read(into []byte) (int, error) {
	defer s.answered()
	return s.ReadWriteCloser.Read(into)
}

func (s notifyingStream) CloseWrite() error {
	if half, ok := s.ReadWriteCloser.(pipe.HalfCloser); ok {
		return half.CloseWrite()
	}
	return s.Close()
}
