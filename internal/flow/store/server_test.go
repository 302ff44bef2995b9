package store

import (
	"context"
	"errors"
	"net"
	"testing"
	"time"
)

func freeAddress(t *testing.T) *net.TCPAddr {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr)
}

func TestASecondServerDoesNotStartOnTheSameFolder(t *testing.T) {
	dir := t.TempDir()
	address := freeAddress(t)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	ended := make(chan error)
	go func() { ended <- Server{Dir: dir, Host: "127.0.0.1", Port: address.Port}.Run(ctx) }()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		conn, err := net.Dial("tcp", address.String())
		if err == nil {
			conn.Close()
			break
		}
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}

	// A server that has started returns nil when its context ends.
	runSecond := func() error {
		brief, cancel := context.WithTimeout(t.Context(), 2*lockRetry)
		defer cancel()
		return Server{Dir: dir, Host: "127.0.0.1", Port: freeAddress(t).Port}.Run(brief)
	}
	if err := runSecond(); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("beside the first server, the second ended with: %v", err)
	}
	stop()
	must(t, <-ended)
	must(t, runSecond())
}
