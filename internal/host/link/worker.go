package link

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"time"

	"github.com/hashicorp/yamux"
)

// nameWidth is the length of the pod name that starts each connection, padded with spaces.
const nameWidth = 64

// Worker is the end of the link that runs on a worker.
type Worker struct {
	sessions
	// DialKubelet connects to the worker's kubelet. It may wait for one that is starting.
	DialKubelet func(context.Context) (net.Conn, error)
}

// Serve accepts connections from the control plane, and from nobody else, until ctx ends.
func (w *Worker) Serve(ctx context.Context, listener net.Listener, own WorkerConfig) error {
	config, err := tlsConfig(own.LinkAuthority, own.Identity)
	if err != nil {
		return err
	}
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if state.PeerCertificates[0].Subject.CommonName != ControlPlaneName {
			return errors.New("only the control plane may connect")
		}
		return nil
	}
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	for {
		plain, err := listener.Accept()
		if err != nil {
			return errors.Join(context.Cause(ctx), err)
		}
		go func() {
			defer plain.Close()
			conn := tls.Server(plain, config)
			peer := make([]byte, nameWidth)
			_ = conn.SetDeadline(time.Now().Add(timeout))
			if _, err := io.ReadFull(conn, peer); err != nil {
				return
			}
			if err := conn.SetDeadline(time.Time{}); err != nil {
				return
			}
			if connected, err := yamux.Server(conn, yamuxConfig()); err == nil {
				w.serve(ctx, session{connected, string(peer)}, w.answer)
			}
		}()
	}
}

func (w *Worker) answer(ctx context.Context, purpose string) (io.ReadWriteCloser, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if purpose == forKubelet {
		return w.DialKubelet(ctx)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", purpose)
}

// DialAPI opens a connection to an API server.
func (w *Worker) DialAPI(ctx context.Context) (io.ReadWriteCloser, error) {
	return w.open(ctx, "", forAPI)
}

// Token returns a new bootstrap token, which is good for a few minutes.
func (w *Worker) Token(ctx context.Context) (string, error) {
	answer, err := w.open(ctx, "", forToken)
	if err != nil {
		return "", err
	}
	defer answer.Close()
	token, err := io.ReadAll(io.LimitReader(answer, 64))
	return string(token), err
}
