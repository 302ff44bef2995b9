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
	// A starting backend is retried after a fiftieth of the time since it got an address, within these bounds.
	minRetry, maxRetry = 5 * time.Millisecond, 100 * time.Millisecond
	// closedPortGrace is how long a ready pod may refuse connections before the WakeRoute's status reports it.
	closedPortGrace = 10 * time.Second
)

// hold keeps a client waiting until a backend accepts a connection. The client's bytes stay unread in the kernel.
//
// The held connections of a port take turns. The first requests the wake and polls the backend, and the others follow
// in order. Many clients therefore cause one wake, and do not all reach a new pod at once.
func (c *connection) hold(ctx context.Context, client net.Conn, join joiner, arrived time.Time) refusal {
	ctx, leave, ok := c.reserveHeldSlot(ctx, client)
	if !ok {
		return refusedHeldLimit
	}
	defer leave()
	if state, _ := c.target.gate.State(); state == gate.Closed {
		if !c.waking.acquireTarget(c.target, c.Limits.WakesPerNamespace) {
			return refusedWakeLimit
		}
		defer c.waking.releaseTarget(c.target)
	}
	c.metrics.held.Inc()
	c.target.gate.Hold(&c.session)

	turn := c.target.turn(c.port.Port)
	select {
	case turn <- struct{}{}:
	case <-ctx.Done():
		return refusalFromContext(ctx)
	}
	defer func() { <-turn }()
	return c.awaitBackend(ctx, func(backend net.Conn, epoch int64) (refusal, bool) {
		// Check once more that the client is there, because the goroutine that watches it may lag.
		if c.hasLeft(relay.PresenceOf(client)) {
			_ = backend.Close()
			return refusedClientLeft, true
		}
		return join(backend, epoch)
	}, arrived)
}

// progress records when a held connection first saw each stage of a wake: the gate closed (asked), the gate open
// (granted), a backend with an address (addressed), and a ready backend that refuses connections (refused).
type progress struct {
	asked, granted, addressed, refused time.Time
}

// mark sets instant to now, unless it is already set.
func mark(instant *time.Time) {
	if instant.IsZero() {
		*instant = time.Now()
	}
}

// awaitBackend requests a wake while the gate is closed and dials while it is open, until the connection is joined or
// refused.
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
			c.requestWake(c.lifetime, c.target, epoch, c.session.Name())
		case gate.Open:
			mark(&seen.granted)
			why, err := c.attempt(ctx, join, epoch)
			if errors.Is(err, errForbidden) {
				c.reportRefusal()
				return refusedDenied
			}
			if !errors.Is(err, errNoBackend) {
				mark(&seen.addressed)
				retry = min(max(time.Since(seen.addressed)/50, minRetry), maxRetry)
			}
			if err == nil {
				c.observeWake(arrived, seen)
				return why
			}
			if c.shouldGiveUp(ctx, err, &seen) {
				return refusedStartFailed
			}
		}
		select {
		case <-routeChanged:
		case <-podsChanged:
		case <-time.After(retry):
		case <-ctx.Done():
			why := refusalFromContext(ctx)
			if why == refusedHoldTimeout && !seen.refused.IsZero() {
				c.target.closedPortTimedOut.Store(true)
				c.reportClosedPort(c.lifetime, c.target, c.port.TargetPort)
			}
			return why
		}
	}
}

// shouldGiveUp reports whether to stop waiting after an attempt that failed with err. It also reports a port that has
// been refusing connections in the WakeRoute's status.
func (c *connection) shouldGiveUp(ctx context.Context, err error, seen *progress) bool {
	view := c.target.view.Load()
	if !errors.Is(err, errPortClosed) {
		if ctx.Err() == nil {
			seen.refused = time.Time{}
		}
		return view.hasFailed(c.port)
	}
	// A pod without a readiness probe is ready at once, and may only be slow to listen. So give up early only after
	// some client has waited out the whole hold timeout at this port.
	mark(&seen.refused)
	if time.Since(seen.refused) > closedPortGrace {
		c.reportClosedPort(ctx, c.target, c.port.TargetPort)
	}
	return view.Status.ClosedPort == c.port.TargetPort && c.target.closedPortTimedOut.Load()
}

func (c *connection) observeWake(arrived time.Time, seen progress) {
	// Skip a wake that only cancelled a drain. Its backend was still running, so it would make wakes look faster than
	// they are.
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
