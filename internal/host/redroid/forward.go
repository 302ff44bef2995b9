package redroid

import (
	"context"
	"io"
	"log/slog"
	"net"

	"dormouse.dev/dormouse/internal/netutil/pipe"
)

// LocalADB is the address at which the tools of a task with localADB find their device.
const LocalADB = "127.0.0.1:5555"

// ForwardADB forwards connections from LocalADB to device until ctx ends.
func ForwardADB(ctx context.Context, device string) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", LocalADB)
	if err != nil {
		return err
	}
	return pipe.Forward(ctx, listener, func(ctx context.Context) (io.ReadWriteCloser, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", device)
		if err != nil {
			slog.Warn("reaching the device failed", "error", err)
		}
		return conn, err
	})
}

// CheckForwarding returns an error unless ForwardADB is listening.
func CheckForwarding(ctx context.Context) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", LocalADB)
	if err != nil {
		return err
	}
	return conn.Close()
}
