package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/engine"
)

const (
	// A step is redelivered to another replica if its worker sends no heartbeat for ackWait.
	ackWait   = 10 * time.Second
	heartbeat = 3 * time.Second
	// maxRunning is how many steps of one flow a replica runs at a time.
	maxRunning = 256
	fetchBatch = 64
	fetchWait  = 2 * time.Second
	// fullWait is how long to wait before asking again whether there is memory for more steps.
	fullWait = 50 * time.Millisecond
	// maxDeliveries is when to give up on a step that never finishes, such as one that keeps crashing its process.
	maxDeliveries = 50
)

// Worker runs the stored steps of one flow in one module.
type Worker struct {
	FlowID, Module string
	Perform        func(context.Context, engine.Step) ([]engine.Step, error)
	// Full, if set, reports that the process has no memory to spare. Steps then wait in the store.
	Full func() bool
	// When Abort is cancelled, the running steps are cancelled and redelivered to another replica.
	Abort context.Context

	// empty is set while the store is known to have no step for this worker.
	empty   atomic.Bool
	slots   chan struct{}
	running sync.WaitGroup
}

// ledgerRecord marks a step as done, and lists the steps that follow it. Its JSON is a stored format.
type ledgerRecord struct {
	Next []engine.Step `json:"next"`
}

// Wait returns when no step is running.
func (w *Worker) Wait() { w.running.Wait() }

// HasNoSteps reports whether the store has said that no step waits or runs. It is false while that is not known.
func (w *Worker) HasNoSteps() bool { return w.empty.Load() }

// Work fetches and runs steps until ctx is cancelled or the store fails. It calls ready once its consumer exists.
func (s *Store) Work(ctx context.Context, w *Worker, ready func()) error {
	consumer, err := s.stream.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{
		Durable:           w.Module + "_" + w.FlowID,
		FilterSubject:     s.subject(w.FlowID, w.Module),
		AckPolicy:         jetstream.AckExplicitPolicy,
		AckWait:           ackWait,
		MaxAckPending:     -1,
		InactiveThreshold: waitingLife,
	})
	if err != nil {
		return err
	}
	ready()
	defer w.empty.Store(false)
	if w.slots == nil {
		w.slots = make(chan struct{}, maxRunning)
	}
	for ctx.Err() == nil {
		// Wait until a slot is free.
		select {
		case w.slots <- struct{}{}:
			<-w.slots
		case <-ctx.Done():
			return nil
		}
		if w.Full != nil && w.Full() {
			_ = engine.Sleep(ctx, fullWait)
			continue
		}
		// Fetch only as many steps as can start now. A step that waited here would send no heartbeat, and be
		// redelivered.
		batch, err := consumer.Fetch(min(fetchBatch, cap(w.slots)-len(w.slots)), jetstream.FetchMaxWait(fetchWait))
		if err != nil {
			return err
		}
		taken := 0
		for message := range batch.Messages() {
			taken++
			w.empty.Store(false)
			if ctx.Err() != nil {
				_ = message.Nak()
				continue
			}
			w.slots <- struct{}{}
			w.running.Go(func() {
				defer func() { <-w.slots }()
				s.handle(w, message)
			})
		}
		// An empty batch may also mean that the store has lost its volume and the consumer with it, so check that it
		// exists.
		err = batch.Error()
		if err == nil && taken == 0 {
			var info *jetstream.ConsumerInfo
			info, err = consumer.Info(ctx)
			w.empty.Store(err == nil && info.NumPending == 0 && info.NumAckPending == 0)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// handle processes one message from the stream, sends heartbeats meanwhile, and acknowledges it.
func (s *Store) handle(w *Worker, message jetstream.Msg) {
	ctx, cancel := context.WithCancel(w.Abort)
	defer cancel()
	alive := time.AfterFunc(heartbeat, func() {
		for ctx.Err() == nil {
			_ = message.InProgress()
			_ = engine.Sleep(ctx, heartbeat)
		}
	})
	defer alive.Stop()
	var step engine.Step
	details, err := message.Metadata()
	if err == nil {
		err = json.Unmarshal(message.Data(), &step)
	}
	if err != nil {
		slog.Error("a stored step cannot be read, and is dropped", "subject", message.Subject(), "error", err)
		_ = message.Term()
		return
	}
	if err := s.process(ctx, s.unlessOverdue(w, details.Timestamp), &step, details.NumDelivered); err != nil {
		_ = message.NakWithDelay(time.Duration(min(details.NumDelivered, 60)) * time.Second)
		return
	}
	// If the acknowledgement is lost, the step is redelivered and found in the ledger, so it does not run twice.
	_ = message.Ack()
}

// process runs a step unless the ledger already has it, and queues the steps that follow. It returns an error if the
// step should be redelivered.
func (s *Store) process(ctx context.Context, w *Worker, step *engine.Step, deliveries uint64) error {
	record, err := s.lookUp(ctx, step, deliveries > 1)
	if err != nil {
		return err
	}
	if record == nil {
		record, err = s.perform(ctx, w, step, deliveries)
		if record == nil {
			return err
		}
	}
	if deliveries > 1 {
		// An earlier delivery may have recorded a failure and crashed before acknowledging. The step has now succeeded,
		// so delete that record.
		if _, err := s.failed.Get(ctx, failedKey(step)); err == nil {
			_ = s.failed.Delete(ctx, failedKey(step))
		}
	}
	return s.Put(ctx, record.Next)
}

// perform runs a step, and writes the result to the ledger. If the step fails, it records the failure and returns a nil
// record.
func (s *Store) perform(ctx context.Context, w *Worker, step *engine.Step, deliveries uint64) (*ledgerRecord, error) {
	giveUp := func(err error) error {
		return s.fail(ctx, step, &component.Failure{Node: engine.TargetOf(step.Edge), Edge: step.Edge, Message: err.Error()})
	}
	if deliveries > maxDeliveries {
		return nil, giveUp(fmt.Errorf("it was begun %d times and never ended; see why its module stops, then retry the run", maxDeliveries))
	}
	next, err := w.Perform(ctx, *step)
	if failure, ok := errors.AsType[*component.Failure](err); ok && failure.Code != component.CodeCancelled {
		return nil, s.fail(ctx, step, failure)
	}
	if err != nil {
		return nil, err
	}
	record := &ledgerRecord{Next: next}
	data, err := s.encode(record)
	if err != nil {
		return nil, giveUp(err)
	}
	// The step has had its effects, so write its record even if this process is shutting down.
	err = persist(context.WithoutCancel(ctx), func(ctx context.Context) error {
		_, err := s.ledger.Update(ctx, step.Name(), data, 0)
		if !errors.Is(err, jetstream.ErrKeyExists) {
			return err
		}
		// The step was redelivered to another replica, which finished first. Use that replica's record.
		winner, err := s.lookUp(ctx, step, true)
		if winner == nil {
			return errors.Join(err, jetstream.ErrKeyNotFound)
		}
		record = winner
		return nil
	})
	if err != nil {
		return nil, err
	}
	return record, nil
}

// lookUp returns the ledger's record of a step, or nil if it has none. Any server of a cluster answers an ordinary read,
// and may lag behind. So if the step may just have been recorded, pass fromLeader.
func (s *Store) lookUp(ctx context.Context, step *engine.Step, fromLeader bool) (*ledgerRecord, error) {
	read := s.readLedger
	if fromLeader {
		read = s.readLedgerAtLeader
	}
	data, err := read(ctx, step.Name())
	if errors.Is(err, jetstream.ErrKeyNotFound) || errors.Is(err, nats.ErrMsgNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	record := &ledgerRecord{}
	return record, json.Unmarshal(data, record)
}

func (s *Store) readLedger(ctx context.Context, key string) ([]byte, error) {
	entry, err := s.ledger.Get(ctx, key)
	if err != nil {
		return nil, err
	}
	return entry.Value(), nil
}

// readLedgerAtLeader reads the bucket's stream with the client's older interface, since the newer always reads directly.
func (s *Store) readLedgerAtLeader(ctx context.Context, key string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	streams, err := s.conn.JetStream()
	if err != nil {
		return nil, err
	}
	bucket := s.ledger.Bucket()
	message, err := streams.GetLastMsg("KV_"+bucket, "$KV."+bucket+"."+key, nats.Context(ctx))
	if err != nil {
		return nil, err
	}
	return message.Data, nil
}
