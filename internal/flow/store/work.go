package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/engine"
)

const (
	// A step whose process has been silent for ackWait goes to another.
	ackWait, heartbeat = 10 * time.Second, 3 * time.Second
	// maxRunning is how many steps of one flow a replica runs at a time.
	maxRunning, fetchBatch = 256, 64
	fetchWait              = 2 * time.Second
	// maxDeliveries ends a step that keeps taking its process down with it.
	maxDeliveries = 50
)

// Worker runs the stored steps of one flow in one module.
type Worker struct {
	FlowID, Module string
	Perform        func(context.Context, engine.Step) ([]engine.Step, error)
	// Abort cancels the steps that are running, which then go to another replica.
	Abort context.Context

	room    chan struct{}
	running sync.WaitGroup
}

// done is the ledger's record of a step.
type done struct {
	Next []engine.Step `json:"next"`
}

// Wait returns when no step is running.
func (w *Worker) Wait() { w.running.Wait() }

// Work takes steps until ctx ends or the store fails. It calls ready once it has begun.
func (s *Store) Work(ctx context.Context, w *Worker, ready func()) error {
	consumer, err := s.stream.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{
		Durable: w.Module + "_" + w.FlowID, FilterSubject: s.subject(w.FlowID, w.Module),
		AckPolicy: jetstream.AckExplicitPolicy, AckWait: ackWait, MaxAckPending: -1, InactiveThreshold: waitingLife,
	})
	if err != nil {
		return err
	}
	ready()
	if w.room == nil {
		w.room = make(chan struct{}, maxRunning)
	}
	for ctx.Err() == nil {
		select {
		case w.room <- struct{}{}:
			<-w.room
		case <-ctx.Done():
			return nil
		}
		// It asks for no more than it can start, since a step that waited here would seem abandoned.
		batch, err := consumer.Fetch(min(fetchBatch, cap(w.room)-len(w.room)), jetstream.FetchMaxWait(fetchWait))
		if err != nil {
			return err
		}
		taken := 0
		for message := range batch.Messages() {
			taken++
			if ctx.Err() != nil {
				_ = message.Nak()
				continue
			}
			w.room <- struct{}{}
			w.running.Go(func() {
				defer func() { <-w.room }()
				s.take(w, message)
			})
		}
		// Silence may also mean that the store has lost its volume, and the consumer with it.
		err = batch.Error()
		if err == nil && taken == 0 {
			_, err = consumer.Info(ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) take(w *Worker, message jetstream.Msg) {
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
	if err := errors.Join(err, json.Unmarshal(message.Data(), &step)); err != nil {
		slog.Error("a stored step cannot be read, and is dropped", "subject", message.Subject(), "error", err)
		_ = message.Term()
		return
	}
	if err := s.carryOut(ctx, w, &step, details.NumDelivered); err != nil {
		_ = message.NakWithDelay(time.Duration(min(details.NumDelivered, 60)) * time.Second)
		return
	}
	// If this is lost the step comes again, and the ledger has it.
	_ = message.Ack()
}

// carryOut returns an error if the step is to come again.
func (s *Store) carryOut(ctx context.Context, w *Worker, step *engine.Step, deliveries uint64) error {
	record, err := s.lookUp(ctx, step)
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
		// An earlier delivery may have failed, and crashed before it could say so to the stream.
		if _, err := s.failed.Get(ctx, failedKey(step)); err == nil {
			_ = s.failed.Delete(ctx, failedKey(step))
		}
	}
	return s.Put(ctx, record.Next)
}

// perform runs the step and records how it ended. It returns no record for one that failed.
func (s *Store) perform(ctx context.Context, w *Worker, step *engine.Step, deliveries uint64) (*done, error) {
	giveUp := func(err error) error {
		return s.fail(ctx, step, &component.Failure{Node: engine.TargetOf(step.Edge), Edge: step.Edge, Message: err.Error()})
	}
	if deliveries > maxDeliveries {
		return nil, giveUp(fmt.Errorf("it was begun %d times and never ended; see why its module stops, then retry the run", maxDeliveries))
	}
	next, err := w.Perform(ctx, *step)
	if failure, ok := errors.AsType[*component.Failure](err); ok && failure.Code != component.CodeCancelled {
		return nil, s.fail(ctx, step, failure)
	} else if err != nil {
		return nil, err
	}
	record := &done{Next: next}
	data, err := s.encode(record)
	if err != nil {
		return nil, giveUp(err)
	}
	// Once the step has run, its record is worth writing even while this process shuts down.
	err = persist(context.WithoutCancel(ctx), func(ctx context.Context) error {
		_, err := s.ledger.Update(ctx, step.Name(), data, 0)
		if !errors.Is(err, jetstream.ErrKeyExists) {
			return err
		}
		// Another replica took this one for dead, and ended first. Its record is the one that counts.
		winner, err := s.lookUp(ctx, step)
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

func (s *Store) lookUp(ctx context.Context, step *engine.Step) (*done, error) {
	entry, err := s.ledger.Get(ctx, step.Name())
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	record := &done{}
	return record, json.Unmarshal(entry.Value(), record)
}
