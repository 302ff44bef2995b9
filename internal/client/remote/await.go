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
	// PollInterval is the initial interval between polls. It grows to one second as a wait goes on.
	PollInterval = 100 * time.Millisecond
	// repeatInterval is how often a wait repeats a message that has not changed.
	repeatInterval = 10 * time.Second
)

// ErrTimeout is wrapped by the error of a wait that timed out.
var ErrTimeout = errors.New("gave up")

// Await polls check until it returns an empty pending message or an error. It writes the message to progress whenever
// that changes.
func Await(ctx context.Context, progress io.Writer, timeout time.Duration, check func(context.Context) (pending string, err error)) error {
	return AwaitChanges(ctx, progress, timeout, nil, check)
}

// AwaitChanges is like Await, but also calls check whenever changed is signalled.
func AwaitChanges(
	ctx context.Context,
	progress io.Writer,
	timeout time.Duration,
	changed <-chan struct{},
	check func(context.Context) (pending string, err error),
) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	// shownAt starts at the current time, so that a very short wait prints nothing.
	started := time.Now()
	last := "no answer yet"
	shown := ""
	shownAt := time.Now()
	for {
		pending, err := check(ctx)
		switch {
		case errors.Is(ctx.Err(), context.DeadlineExceeded):
			return fmt.Errorf("%w after %s: %s", ErrTimeout, timeout, last)
		case err != nil || pending == "":
			return err
		case ctx.Err() != nil:
			return ctx.Err()
		}
		last = health.Plain(pending)
		if last != shown && time.Since(shownAt) > 3*PollInterval || time.Since(shownAt) > repeatInterval {
			fmt.Fprintf(progress, "%s (%.1fs)\n", last, time.Since(started).Seconds())
			shown = last
			shownAt = time.Now()
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-time.After(min(PollInterval+time.Since(started)/20, time.Second)):
		}
	}
}

// AwaitTarget polls target until the controller has observed its generation and done returns true. It returns the
// latest version of target.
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
