// Package store keeps the steps of durable flows in NATS JetStream.
//
// A stream contains the steps that are waiting. When a step has run, it is first written to a ledger, together with the
// steps that follow it. Those are then added to the stream, and only then is the step acknowledged. So after a crash at
// any point, either the step runs again with the same key, or its ledger record is replayed.
package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/engine"
)

const (
	// version is the version of the stored format. It is part of the name of every stream, bucket and subject.
	version = "v1"

	// These are how long a step may wait before it counts as failed, and how long ledger records and failed steps are
	// kept.
	waitingLife = 7 * 24 * time.Hour
	ledgerLife  = 24 * time.Hour
	failedLife  = 30 * 24 * time.Hour
	// repeatWindow is how long the stream deduplicates a step. A later duplicate is caught by the ledger.
	repeatWindow = 10 * time.Minute
	// callTimeout limits one request, and putTimeout limits all the attempts at storing one step.
	callTimeout = 3 * time.Second
	putTimeout  = 20 * time.Second
)

// Store is a connection to the steps of one namespace.
type Store struct {
	conn           *nats.Conn
	js             jetstream.JetStream
	stream         jetstream.Stream
	ledger, failed jetstream.KeyValue
	prefix         string
	now            func() time.Time
}

// Open connects to NATS, and creates the stream and the buckets if they are missing.
func Open(ctx context.Context, url, namespace string, replicas int, options ...nats.Option) (_ *Store, err error) {
	options = append(options,
		nats.Name("dormouse"),
		nats.MaxReconnects(-1),
		nats.ReconnectWait(200*time.Millisecond),
		nats.ReconnectJitter(50*time.Millisecond, 50*time.Millisecond),
		nats.ReconnectBufSize(-1),
		nats.PingInterval(5*time.Second),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			if err != nil {
				slog.Warn("the connection to the store is lost", "error", err)
			}
		}),
		nats.ReconnectHandler(func(*nats.Conn) { slog.Info("the connection to the store is back") }),
	)
	conn, err := nats.Connect(url, options...)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			conn.Close()
		}
	}()
	s := &Store{conn: conn, prefix: "dormouse." + version + "." + namespace, now: time.Now}
	s.js, err = jetstream.New(conn, jetstream.WithDefaultTimeout(callTimeout))
	if err != nil {
		return nil, err
	}
	maxBytes, err := s.shareOfAccount(ctx, replicas)
	if err != nil {
		return nil, err
	}
	name := strings.ReplaceAll(s.prefix, ".", "_")
	s.stream, err = s.js.CreateOrUpdateStream(ctx, jetstream.StreamConfig{
		Name:      name + "_steps",
		Subjects:  []string{s.prefix + ".>"},
		Retention: jetstream.WorkQueuePolicy,
		Discard:   jetstream.DiscardNew,
		// A step that no module takes stays in the stream, and is listed as failed for as long as any other.
		MaxAge:     waitingLife + failedLife,
		Duplicates: repeatWindow,
		Replicas:   replicas,
		MaxBytes:   maxBytes,
	})
	if err != nil {
		return nil, err
	}
	s.ledger, err = s.js.CreateOrUpdateKeyValue(ctx, jetstream.KeyValueConfig{
		Bucket:   name + "_ledger",
		TTL:      ledgerLife,
		Replicas: replicas,
		MaxBytes: maxBytes,
	})
	if err != nil {
		return nil, err
	}
	s.failed, err = s.js.CreateOrUpdateKeyValue(ctx, jetstream.KeyValueConfig{
		Bucket:   name + "_failed",
		TTL:      failedLife,
		Replicas: replicas,
		MaxBytes: maxBytes,
	})
	return s, err
}

// shareOfAccount returns the size to give the stream and each bucket. It is zero, for no limit, unless the NATS account
// insists on one, as hosted services do. They then share its storage.
func (s *Store) shareOfAccount(ctx context.Context, replicas int) (int64, error) {
	const streams, whenUnlimited = 3, 1 << 30
	account, err := s.js.AccountInfo(ctx)
	if err != nil {
		return 0, err
	}
	limits := account.Limits
	if tier, isTiered := account.Tiers[fmt.Sprint("R", replicas)]; isTiered {
		limits = tier.Limits
	}
	if !limits.MaxBytesRequired {
		return 0, nil
	}
	share := int64(whenUnlimited)
	if limits.MaxStore > 0 {
		share = limits.MaxStore / int64(streams*replicas)
	}
	if limits.StoreMaxStreamBytes > 0 {
		share = min(share, limits.StoreMaxStreamBytes)
	}
	return share, nil
}

// Close closes the connection, which makes every call to Work return.
func (s *Store) Close() { s.conn.Close() }

func (s *Store) subject(flowID, module string) string {
	return s.prefix + "." + flowID + "." + module
}

// Put returns once the steps are stored. It retries through a short outage.
func (s *Store) Put(ctx context.Context, steps []engine.Step) error {
	for i := range steps {
		if err := s.publish(ctx, &steps[i], steps[i].Name()); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) publish(ctx context.Context, step *engine.Step, id string) error {
	data, err := s.encode(step)
	if err != nil {
		return component.Coded(component.CodeInvalidMessage, err)
	}
	err = persist(ctx, func(ctx context.Context) error {
		_, err := s.js.Publish(ctx, s.subject(step.FlowID, step.Module), data, jetstream.WithMsgID(id))
		return err
	})
	if err != nil {
		return component.Coded(component.CodeUnavailable, fmt.Errorf("storing the step: %w", err))
	}
	return nil
}

func (s *Store) encode(record component.Message) ([]byte, error) {
	// Leave room for headers, and for the failure record that wraps a step if it fails.
	const reserve = 8 << 10
	data, err := json.Marshal(record)
	if limit := s.conn.MaxPayload(); err == nil && int64(len(data)) > limit-reserve {
		err = fmt.Errorf("what the step emits is %d KiB, and the store takes %d; pass on less, or split it in two stages",
			len(data)>>10, limit>>10)
	}
	return data, err
}

// persist retries an idempotent call until it succeeds or putTimeout has passed.
func persist(ctx context.Context, call func(context.Context) error) error {
	for deadline := time.Now().Add(putTimeout); ; {
		attempt, cancel := context.WithTimeout(ctx, callTimeout)
		err := call(attempt)
		cancel()
		if err == nil ||
			errors.Is(err, nats.ErrConnectionClosed) ||
			time.Now().After(deadline) ||
			engine.Sleep(ctx, 50*time.Millisecond) != nil {
			return err
		}
	}
}

// Lost reports whether err means that the connection or the stream is gone, so that the store must be opened again.
func Lost(err error) bool {
	return errors.Is(err, jetstream.ErrStreamNotFound) || errors.Is(err, nats.ErrConnectionClosed)
}
