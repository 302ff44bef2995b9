//go:build linux

// Package relay moves bytes between pairs of sockets.
//
// A few event loops, each with its own epoll, accept, dial and copy. An open connection costs no goroutine and no
// buffer: a loop reads into its one buffer and writes that out at once, keeping only what the other side did not
// accept. Bulk streams are spliced. A client that has to wait is handed to its Owner as a net.Conn, and can be given
// back later with Join.
package relay

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"sync"
)

// Acceptor decides what to do with the clients of one port.
type Acceptor interface {
	// Accept runs on an event loop, and must not block.
	Accept(client netip.AddrPort, link *Link) Plan
}

// Plan is what to do with a client. The zero Plan resets it.
type Plan struct {
	Owner Owner
	// Backend is dialled at once. If it is not valid, the client goes to Owner.Detached.
	Backend netip.AddrPort
	// Preamble is sent to the backend ahead of the client's bytes.
	Preamble []byte
}

// Owner is told how a link ends. Exactly one of its methods is called.
type Owner interface {
	// Detached runs in a goroutine of its own, for a client that has no backend, or
	// whose backend refused or was too slow. None of the client's bytes have been read.
	// It also runs for a link that was parked, in which case none of the next request's have.
	Detached(client net.Conn)
	// Closed runs on an event loop, once both sockets are closed.
	Closed()
}

// Relay is a set of event loops.
type Relay struct {
	loops   []*loop
	running sync.WaitGroup
}

// Start starts a relay with the given number of event loops.
func Start(loops int) (*Relay, error) {
	// A busy loop never yields its processor, so the rest of the program needs at least one more.
	if runtime.GOMAXPROCS(0) <= loops {
		runtime.GOMAXPROCS(loops + 1)
	}
	relay := &Relay{}
	for range loops {
		l, err := newLoop(relay)
		if err != nil {
			return nil, fmt.Errorf("creating an event loop: %w", err)
		}
		relay.loops = append(relay.loops, l)
	}
	for _, l := range relay.loops {
		relay.running.Go(l.run)
	}
	return relay, nil
}

// Stop closes every listener and resets every link.
func (r *Relay) Stop() {
	for _, l := range r.loops {
		l.post(func() { l.stopping = true })
	}
	r.running.Wait()
}

func (r *Relay) leastBusy() *loop {
	return slices.MinFunc(r.loops, func(a, b *loop) int { return cmp.Compare(a.load.Load(), b.load.Load()) })
}

// Join takes over two connections, and relays between them as link. If it fails it closes both, and does not call owner.
func (r *Relay) Join(link *Link, client, backend net.Conn, preamble []byte, owner Owner) error {
	clientFD, clientErr := takeDescriptor(client)
	backendFD, backendErr := takeDescriptor(backend)
	link.prepare(clientFD, preamble, owner)
	link.backend.fd = backendFD
	link.connected = true
	l := r.leastBusy()
	err := errors.Join(clientErr, backendErr)
	if err == nil && !l.post(func() { l.adopt(link) }) {
		err = net.ErrClosed
	}
	if err != nil {
		reset(clientFD)
		reset(backendFD)
	}
	return err
}
