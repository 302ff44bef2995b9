//go:build linux

package gateway

import (
	"context"
	"errors"
	"net"
	"time"

	"dormouse.dev/dormouse/internal/gateway/gate"
	"dormouse.dev/dormouse/internal/gateway/relay"
)

const (
	// A backend that is starting is tried again after a fiftieth of the time that it has had, within these bounds.
	minRetry, maxRetry = 5 * time.Millisecond, 100 * time.Millisecond
	// closedPortGrace is how long a ready pod may refuse connections before status says so.
	closedPortGrace = 10 * time.Second
)

// hold keeps a client waiting, with its bytes unread in the kernel, until a backend answers.
//
// The waiters of a port take turns. The first asks for the wake and does the polling, and the
// rest follow it in order. So a crowd causes one wake, and does not all hit a new pod at once.
func (c *connection) hold(ctx context.Context, client net.Conn, join joiner, arrived time.Time) refusal {
	ctx, leave, ok := c.takePlace(ctx, client)
	if !ok {
		return refusedHeldLimit
	}
	defer leave()
	if state, _ := c.target.gate.State(); state == gate.Closed {
		if !c.waking.join(c.target, c.Limits.WakesPerNamespace) {
			return refusedWakeLimit
		}
		defer c.waking.part(c.target)
	}
	c.metrics.held.Inc()
	c.target.gate.Hold(&c.session)

	turn := c.target.turn(c.port.Port)
	select {
	case turn <- struct{}{}:
	case <-ctx.Done():
		return outOfTime(ctx)
	}
	defer func() { <-turn }()
	return c.awaitBackend(ctx, func(backend net.Conn, epoch int64) (refusal, bool) {
		// The watch on the client may be a moment behind.
		if c.hasLeft(relay.PresenceOf(client)) {
			_ = backend.Close()
			return refusedClientLeft, true
		}
		return join(backend, epoch)
	}, arrived)
}

// progress is when a waiter first saw each stage.
type progress struct {
	asked, granted, addressed, refused time.Time
}

func mark(instant *time.Time) {
	if instant.IsZero() {
		*instant = time.Now()
	}
}

func (c *connection) awaitBackend(ctx context.Context, join joiner, arrived time.Time) refusal {
	var seen progress
	for {
		routeChanged := c.target.changed.Next()
		podsChanged := c.directory.Changed.Next()
		retry := wakeResend
		switch state, epoch := c.target.gate.State(); state {
		case gate.Stopped:
			return refusedStopped
		case gate.Closed:
			mark(&seen.asked)
			c.requestWake(c.alive, c.target, epoch, c.session.Source)
		case gate.Open:
			mark(&seen.granted)
			why, err := c.attempt(ctx, join, epoch)
			if !errors.Is(err, errNoBackend) {
				mark(&seen.addressed)
				retry = min(max(time.Since(seen.addressed)/50, minRetry), maxRetry)
			}
			if err == nil {
				c.observeWake(arrived, seen)
				return why
			}
			if c.hopeless(ctx, err, &seen) {
				return refusedStartFailed
			}
		}
		select {
		case <-routeChanged:
		case <-podsChanged:
		case <-time.After(retry):
		case <-ctx.Done():
			why := outOfTime(ctx)
			if why == refusedHoldTimeout && !seen.refused.IsZero() {
				c.target.outwaited.Store(true)
				c.reportClosedPort(c.alive, c.target, c.port.TargetPort)
			}
			return why
		}
	}
}

// hopeless reports whether waiting any longer is pointless, after an attempt that failed with err.
func (c *connection) hopeless(ctx context.Context, err error, seen *progress) bool {
	view := c.target.view.Load()
	if !errors.Is(err, errPortClosed) {
		if ctx.Err() == nil {
			seen.refused = time.Time{}
		}
		return view.Spec.Failure != ""
	}
	// A pod with no probe is ready at once, and may just be slow. Only a full wait proves otherwise.
	mark(&seen.refused)
	if time.Since(seen.refused) > closedPortGrace {
		c.reportClosedPort(ctx, c.target, c.port.TargetPort)
	}
	return view.Status.ClosedPort == c.port.TargetPort && c.target.outwaited.Load()
}

func (c *connection) observeWake(arrived time.Time, seen progress) {
	// A wake that only called a drain off found its backend waiting, and would flatter the figures.
	wake := c.target.view.Load().Spec.LastWake
	if seen.asked.IsZero() || wake == nil || wake.Time.Time.Before(arrived.Add(-2*time.Second)) {
		return
	}
	for stage, took := range map[string]time.Duration{
		"request": seen.granted.Sub(arrived),
		"start":   seen.addressed.Sub(seen.granted),
		"ready":   time.Since(seen.addressed),
		"total":   time.Since(arrived),
	} {
		c.metrics.wakeStage.WithLabelValues(stage).Observe(took.Seconds())
	}
}
