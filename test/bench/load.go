//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"time"

	"dormouse.dev/dormouse/test/internal/kit"
)

const loadLength = 2 * time.Second

// wrk returns requests per second, and fails if any request did.
func wrk(ctx context.Context, tools *kit.Tools, address netip.AddrPort, more ...string) (rate float64, err error) {
	return wrkURL(ctx, tools, "http://"+address.String()+"/", more...)
}

func wrkURL(ctx context.Context, tools *kit.Tools, url string, more ...string) (rate float64, err error) {
	args := append([]string{"-t", strconv.Itoa(proxyThreads), "-c", "64", "-d", loadLength.String()}, append(more, url)...)
	said, err := kit.Output(tools.Command(ctx, kit.Wrk, args...))
	if err != nil {
		return 0, err
	}
	_, rest, found := strings.Cut(said, "Requests/sec:")
	if !found || strings.Contains(said, "Socket errors") || strings.Contains(said, "Non-2xx") {
		return 0, fmt.Errorf("requests to %s failed:\n%s", url, said)
	}
	_, err = fmt.Sscan(rest, &rate)
	return rate, err
}

// serveBulk sends bytes to each client until it leaves.
func serveBulk(ctx context.Context, address netip.AddrPort) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address.String())
	if err != nil {
		return err
	}
	chunk := make([]byte, 1<<20)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				for {
					if _, err := conn.Write(chunk); err != nil {
						return
					}
				}
			}()
		}
	}()
	return nil
}

// download returns the MiB per second of one stream.
func download(ctx context.Context, address netip.AddrPort) (float64, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address.String())
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	if err := conn.SetReadDeadline(time.Now().Add(loadLength)); err != nil {
		return 0, err
	}
	for total, buffer := 0, make([]byte, 1<<20); ; {
		count, err := conn.Read(buffer)
		total += count
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return float64(total) / (1 << 20) / loadLength.Seconds(), nil
		}
		if err != nil {
			return 0, err
		}
	}
}

// idleCost returns how many KiB the gateway's process grows by for each open connection that has been used once.
func idleCost(ctx context.Context, gateway *kit.Server, address netip.AddrPort) (float64, error) {
	before, err := kit.Memory(gateway.PID(), "RssAnon")
	if err != nil {
		return 0, err
	}
	answer := make([]byte, 1024)
	for range idleConnections {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address.String())
		if err != nil {
			return 0, err
		}
		defer conn.Close()
		if _, err := io.WriteString(conn, "GET / HTTP/1.1\r\nHost: bench\r\n\r\n"); err != nil {
			return 0, err
		}
		if _, err := conn.Read(answer); err != nil {
			return 0, err
		}
	}
	after, err := kit.Memory(gateway.PID(), "RssAnon")
	return (after - before) * 1024 / idleConnections, err
}
