package remote

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
)

// Hold is who asks for a change of power, why, and for how long. Its methods edit the overrides in a status.
type Hold struct {
	Actor, Reason string
	// Length is zero for the verb's default.
	Length time.Duration
}

func (h *Hold) entry(now time.Time, length time.Duration) v1alpha1.Override {
	return v1alpha1.Override{Actor: h.Actor, Reason: h.Reason, Until: power.Until(now, length)}
}

// Wake holds target awake: by default for its idle time or, if it is suspended, until a Resume. It reports whether that took an entry.
func (h *Hold) Wake(target v1alpha1.Sleeper, now time.Time) (held bool) {
	spec, status := target.GetPowerSpec(), target.GetPowerStatus()
	others := power.Release(status.Suspended, h.Actor)
	stopped := spec.Suspend || len(power.Unexpired(others, now)) > 0
	length := h.Length
	if length == 0 && !stopped && spec.Sleep != nil {
		length = spec.Sleep.After.Or(0)
	}
	// An entry that nothing calls for would only get in the way of a later suspend.
	if status.Suspended, held = others, stopped || length > 0; held {
		status.Woken = power.Hold(status.Woken, h.entry(now, length))
	}
	return held
}

// Suspend holds target stopped.
func (h *Hold) Suspend(target v1alpha1.Sleeper, now time.Time) {
	status := target.GetPowerStatus()
	status.Woken, status.Suspended = power.Release(status.Woken, h.Actor), power.Hold(status.Suspended, h.entry(now, h.Length))
}

// Resume ends the actor's holds, or everyone's, and reports whether any of them was a wake.
func (h *Hold) Resume(target v1alpha1.Sleeper, everyone bool) (wasWoken bool) {
	status := target.GetPowerStatus()
	before := len(status.Woken)
	if status.Woken, status.Suspended = power.Release(status.Woken, h.Actor), power.Release(status.Suspended, h.Actor); everyone {
		status.Woken, status.Suspended = nil, nil
	}
	return len(status.Woken) < before
}

// Sleep asks for a sleep now, and fails if something rules that out.
func (h *Hold) Sleep(target v1alpha1.Sleeper, now time.Time) error {
	spec, status := target.GetPowerSpec(), target.GetPowerStatus()
	if spec.Sleep == nil {
		return fmt.Errorf("%s has no spec.sleep, so nothing would wake it; add that, or run: dormouse suspend %s", NameOf(target), target.GetName())
	}
	status.Woken, status.SleepRequest = power.Release(status.Woken, h.Actor), &v1alpha1.SleepRequest{Actor: h.Actor}
	if decision := power.Decide(power.Inputs{Now: now, Spec: spec, Status: *status}); !decision.MaySleep {
		return fmt.Errorf("%s cannot sleep now, as it is %s", NameOf(target), Plain(decision.Message))
	}
	return nil
}

// EditStatus applies edit to the latest status of target, as often as it loses a race, and returns the result.
func (c *Cluster) EditStatus(ctx context.Context, target v1alpha1.Sleeper, edit func(v1alpha1.Sleeper, time.Time) error) (v1alpha1.Sleeper, error) {
	err := retry.RetryOnConflict(wait.Backoff{Steps: 12, Duration: 5 * time.Millisecond, Factor: 1.5, Jitter: 1}, func() error {
		before, err := c.Reload(ctx, target)
		if err != nil {
			return err
		}
		target = before.DeepCopyObject().(v1alpha1.Sleeper)
		if err := edit(target, time.Now()); err != nil {
			return err
		}
		return c.Status().Patch(ctx, target, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
	})
	return target, err
}

// CheckNotStopped fails for a target that no connection can wake.
func CheckNotStopped(target v1alpha1.Sleeper) error {
	decision := power.Decide(power.Inputs{Now: time.Now(), Spec: target.GetPowerSpec(), Status: *target.GetPowerStatus()})
	if decision.Mode == power.Stopped {
		return fmt.Errorf("%s is %s; to start it, run: dormouse wake %[1]s", NameOf(target), Plain(decision.Message))
	}
	return nil
}

// KeepAwake holds target awake until release is called, for a use that the gateway does not see. If this program is killed, the hold runs out.
func (c *Cluster) KeepAwake(ctx context.Context, target v1alpha1.Sleeper, reason string) (release func()) {
	const length = time.Minute
	if target.GetPowerSpec().Sleep == nil {
		return func() {}
	}
	actor := fmt.Sprintf("%s/%x", reason, time.Now().UnixMilli())
	hold := func(ctx context.Context, keep bool) error {
		_, err := c.EditStatus(ctx, target, func(target v1alpha1.Sleeper, now time.Time) error {
			status := target.GetPowerStatus()
			// A hold would outrank a suspension that has come since.
			if status.Woken = power.Release(status.Woken, actor); keep && CheckNotStopped(target) == nil {
				status.Woken = power.Hold(status.Woken, v1alpha1.Override{Actor: actor, Reason: reason, Until: power.Until(now, length)})
			}
			return nil
		})
		return err
	}
	if err := hold(ctx, true); err != nil {
		fmt.Fprintf(c.Progress, "%s cannot be woken or kept awake for this: %v\n", NameOf(target), err)
		return func() {}
	}
	ended, released := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(released)
		for {
			select {
			case <-time.After(length / 3):
				_ = hold(ctx, true)
			case <-ended:
				ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
				_ = hold(ctx, false)
				cancel()
				return
			}
		}
	}()
	return func() {
		close(ended)
		<-released
	}
}
