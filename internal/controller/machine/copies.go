package machine

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/types"
)

// maxCopies is how many moves copy their files at once.
const maxCopies = 4

// copies runs the copies of moves, which take longer than a reconcile may. A new leader starts them again.
type copies struct {
	lifetime context.Context
	turns    chan struct{}
	// jobs maps the UID of what moves to its copyJob.
	jobs sync.Map
}

type copyJob struct {
	cancel context.CancelFunc
	done   chan struct{}
	err    error
}

func newCopies(lifetime context.Context) *copies {
	return &copies{lifetime: lifetime, turns: make(chan struct{}, maxCopies)}
}

// run starts work, unless it has done so for this object before, and returns its result so far.
func (c *copies) run(object types.UID, work func(context.Context) error) (isDone bool, _ error) {
	if found, ok := c.jobs.Load(object); ok {
		select {
		case <-found.(*copyJob).done:
			return true, found.(*copyJob).err
		default:
			return false, nil
		}
	}
	ctx, cancel := context.WithCancel(c.lifetime)
	job := &copyJob{cancel: cancel, done: make(chan struct{})}
	c.jobs.Store(object, job)
	go func() {
		defer close(job.done)
		select {
		case c.turns <- struct{}{}:
			job.err = work(ctx)
			<-c.turns
		case <-ctx.Done():
			job.err = ctx.Err()
		}
	}()
	return false, nil
}

// forget returns once the object's work has ended, so that its result can never be taken for that of a later move.
func (c *copies) forget(object types.UID) {
	if found, ok := c.jobs.LoadAndDelete(object); ok {
		found.(*copyJob).cancel()
		<-found.(*copyJob).done
	}
}
