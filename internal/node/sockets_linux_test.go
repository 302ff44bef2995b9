package node

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"
)

func TestTheKernelsAccountOfAConnectionIsReadRight(t *testing.T) {
	must := func(errs ...error) {
		t.Helper()
		if err := errors.Join(errs...); err != nil {
			t.Fatal(err)
		}
	}
	table, err := openSocketTable()
	must(err)
	defer table.Close()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(err)
	defer listener.Close()
	client, err := net.Dial("tcp", listener.Addr().String())
	must(err)
	defer client.Close()
	server, err := listener.Accept()
	must(err)
	defer server.Close()
	send := func(from, to net.Conn, text string) {
		_, writeErr := io.WriteString(from, text)
		_, readErr := io.ReadFull(to, make([]byte, len(text)))
		must(writeErr, readErr)
	}
	const pause = 100 * time.Millisecond
	send(server, client, "hello")
	time.Sleep(pause)
	send(client, server, "request")

	local := netip.MustParseAddrPort(server.LocalAddr().String())
	remote := netip.MustParseAddrPort(server.RemoteAddr().String())
	found, err := table.find(local, remote)
	must(err)
	isRight := found.sent == 5 && found.received == 7 && found.inode != 0 && found.sinceSent > pause/2 && found.sinceSent < time.Hour
	if !isRight || !found.awaitsAnswer() {
		t.Errorf("it is %+v", found)
	}
	all, err := table.connections()
	must(err)
	if !slices.ContainsFunc(all, func(one socket) bool { return one.local == local && one.remote == remote }) {
		t.Errorf("it is not among %+v", all)
	}
}
