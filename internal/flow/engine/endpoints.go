package engine

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"
)

const (
	headerTimeout, idleTimeout = 10 * time.Second, 2 * time.Minute
	maxHeaderBytes             = 64 << 10
	// closeTimeout is how long in-flight requests may take after their node has been removed.
	closeTimeout = time.Minute
)

// Endpoints keeps a port open for each node that serves HTTP. The port and its connections stay open when the flow is
// edited.
type Endpoints struct {
	Engine *Engine
	// Host is the address to listen on, or empty for all.
	Host string

	mu   sync.Mutex
	open map[endpointKey]*endpoint
	// closed is set by Close, so that an edit during the shutdown opens no port again.
	closed bool
}

type endpointKey struct{ flow, node string }

type endpoint struct {
	server  *http.Server
	port    int32
	address net.Addr
}

// Sync opens the given ports, keyed by node name, and closes the flow's other ports. Port zero means any free port. It
// returns an error for each node whose port could not be opened.
func (e *Endpoints) Sync(ctx context.Context, flow string, ports map[string]int32) (failures map[string]error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed {
		return nil
	}
	if e.open == nil {
		e.open = map[endpointKey]*endpoint{}
	}
	for key, open := range e.open {
		if port, wanted := ports[key.node]; key.flow == flow && (!wanted || port != open.port) {
			delete(e.open, key)
			go func() {
				ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
				defer cancel()
				open.close(ctx)
			}()
		}
	}
	failures = map[string]error{}
	for node, port := range ports {
		if e.open[endpointKey{flow, node}] != nil {
			continue
		}
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(e.Host, strconv.Itoa(int(port))))
		if err != nil {
			failures[node] = fmt.Errorf("opening its port: %w", errors.Unwrap(err))
			continue
		}
		server := &http.Server{
			Handler:           e.Engine.handler(flow, node),
			ReadHeaderTimeout: headerTimeout,
			IdleTimeout:       idleTimeout,
			MaxHeaderBytes:    maxHeaderBytes,
		}
		e.open[endpointKey{flow, node}] = &endpoint{server: server, port: port, address: listener.Addr()}
		go func() { _ = server.Serve(listener) }()
	}
	return failures
}

func (e *endpoint) close(ctx context.Context) {
	if e.server.Shutdown(ctx) != nil {
		_ = e.server.Close()
	}
}

// Address returns where a node listens, or nil.
func (e *Endpoints) Address(flow, node string) net.Addr {
	e.mu.Lock()
	defer e.mu.Unlock()
	if open := e.open[endpointKey{flow, node}]; open != nil {
		return open.address
	}
	return nil
}

// Close closes every port, and waits for in-flight requests until ctx is cancelled.
func (e *Endpoints) Close(ctx context.Context) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.closed = true
	var closing sync.WaitGroup
	for _, open := range e.open {
		closing.Go(func() { open.close(ctx) })
	}
	closing.Wait()
	clear(e.open)
}
