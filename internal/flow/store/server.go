package store

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// maxRecord is the largest message that the embedded server accepts, in bytes.
const maxRecord = 8 << 20

// Server is the embedded NATS server that a namespace uses unless it has an external one.
type Server struct {
	Dir, Host string
	Port      int
	// Identity, if set, enables mutual TLS, so that only clients with the same identity can connect.
	Identity *tls.Config
}

// Run serves until ctx ends.
func (s Server) Run(ctx context.Context) error {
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
