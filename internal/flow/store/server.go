package store

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"
)

// maxRecord is the largest message that the embedded server accepts, in bytes.
const maxRecord = 8 << 20

const lockRetry = 50 * time.Millisecond

// Server is the embedded NATS server that a namespace uses unless it has an external one.
type Server struct {
	Dir, Host string
	Port      int
	// Identity, if set, enables mutual TLS, so that only clients with the same identity can connect.
	Identity *tls.Config
}

// Run serves until ctx ends.
func (s Server) Run(ctx context.Context) error {
	lock, err := s.lockDir(ctx)
	if err != nil {
		return err
	}
	defer lock.Close()

	embedded, err := server.NewServer(&server.Options{
		Host: s.Host, Port: s.Port, NoSigs: true, MaxPayload: maxRecord,
		JetStream: true, StoreDir: s.Dir, SyncInterval: time.Second,
		TLSConfig: s.Identity, TLSVerify: s.Identity != nil, TLSTimeout: 10,
	})
	if err != nil {
		return fmt.Errorf("setting up the store: %w", err)
	}
	embedded.ConfigureLogger()
	embedded.Start()
	defer embedded.WaitForShutdown()
	defer embedded.Shutdown()
	if !embedded.ReadyForConnections(time.Minute) {
		return errors.New("the store did not start; its log says why")
	}
	<-ctx.Done()
	return nil
}

// lockDir waits until no other server uses the folder. When the store's pod is deleted, Kubernetes starts the next one
// while the old one still runs, and two servers on one folder overwrite each other's steps. NATS has no lock of its own.
func (s Server) lockDir(ctx context.Context) (*flock.Flock, error) {
	if err := os.MkdirAll(s.Dir, 0o750); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(s.Dir, "lock"))
	locked, err := lock.TryLock()
	if err == nil && !locked {
		slog.Info("waiting for an earlier store to end", "dir", s.Dir)
		_, err = lock.TryLockContext(ctx, lockRetry)
	}
	if err != nil {
		return nil, fmt.Errorf("locking %s: %w", s.Dir, err)
	}
	return lock, nil
}
