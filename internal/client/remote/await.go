package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

const (
	// PollInterval is how often a wait looks, at first.
	PollInterval = 100 * time.Millisecond
	// reminder is how often a wait says that it is still going.
	reminder = 10 * time.Second
)

// ErrGaveUp marks a wait that ran out of time.
var ErrGaveUp = errors.New("gave up")

// Await calls check until it has nothing pending, and shows what it says is pending as that changes.
func Await(ctx context.Context, progress io.Writer, timeout time.Duration, check func(context.Context) (pending string, err error)) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	// A wait that is over in a moment needs no commentary.
	started := time.Now()
	last := "no answer yet"
	shown := ""
	shownAt := time.Now()
	for {
		pending, err := check(ctx)
		switch {
		case errors.Is(ctx.Err(), context.DeadlineExceeded):
			return fmt.Errorf("%w after %s: %s", ErrGaveUp, timeout, last)
		case err != nil || pending == "":
			return err
		}
		last = health.Plain(pending)
		if last != shown && time.Since(shownAt) > 3*PollInterval || time.Since(shownAt) > reminder {
			fmt.Fprintf(progress, "%s (%.1fs)\n", last, time.Since(started).Seconds())
			shown = last
			shownAt = time.Now()
		}
		select {
		case <-ctx.Done():
		case <-time.After(min(PollInterval+time.Since(started)/20, time.Second)):
		}
	}
}

// AwaitTarget waits until done says so of target's status, and returns the target as it then is.
func (c *Cluster) AwaitTarget(
	ctx context.Context,
	target v1alpha1.Sleepable,
	timeout time.Duration,
	done func(v1alpha1.Sleepable) (bool, error),
) (v1alpha1.Sleepable, error) {
	err := Await(ctx, c.Progress, timeout, func(ctx context.Context) (string, error) {
		fresh, err := c.Reload(ctx, target)
		if err != nil {
			return "", err
		}
		target = fresh
		if target.GetCommonStatus().ObservedGeneration != target.GetGeneration() {
			return power.NameOf(target) + " has yet to be seen by the controller", nil
		}
		if finished, err := done(target); finished || err != nil {
			return "", err
		}
		return power.Summary(target), nil
	})
	return target, err
}
