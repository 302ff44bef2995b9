package remote

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// EditStatus applies edit to the latest version of target and patches its status, retrying on conflict. It returns the
// patched object.
func (c *Cluster) EditStatus(
	ctx context.Context,
	target v1alpha1.Sleepable,
	edit func(v1alpha1.Sleepable, time.Time) error,
) (v1alpha1.Sleepable, error) {
	err := retry.RetryOnConflict(wait.Backoff{Steps: 12, Duration: 5 * time.Millisecond, Factor: 1.5, Jitter: 1}, func() error {
		before, err := c.Reload(ctx, target)
		if err != nil {
			return err
		}
		target = before.DeepCopyObject().(v1alpha1.Sleepable)
		if err := edit(target, time.Now()); err != nil {
			return err
		}
		return c.Status().Patch(ctx, target, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
	})
	return target, err
}

// CheckNotStopped fails if target is suspended, in which case no connection can wake it.
func CheckNotStopped(target v1alpha1.Sleepable) error {
	decision := power.Decide(power.Inputs{Now: time.Now(), Spec: target.GetPowerSpec(), Status: *target.GetPowerStatus()})
	if decision.Mode == power.Stopped {
		return fmt.Errorf("%s is %s; to start it, run: dormouse wake %[1]s", power.NameOf(target), health.Plain(decision.Message))
	}
	return nil
}

// KeepAwake keeps target awake until release is called. It is for uses that the gateway does not see, such as a serial
// console. It adds a short override to status.woken and keeps renewing it, so the override expires if this program is
// killed.
func (c *Cluster) KeepAwake(ctx context.Context, target v1alpha1.Sleepable, reason string) (release func()) {
	const length = time.Minute
	if target.GetPowerSpec().Sleep == nil {
		return func() {}
	}
	// Each use has an entry of its own, so that ending it leaves the user's other overrides alone.
	user, _ := kube.WhoAmI(ctx, c)
	actor := fmt.Sprintf("%.200s/%04x", cmp.Or(user, reason), rand.N(1<<16))
	setOverride := func(ctx context.Context, keep bool) error {
		_, err := c.EditStatus(ctx, target, func(target v1alpha1.Sleepable, now time.Time) error {
			status := target.GetPowerStatus()
			// Do not renew the override if the target has been suspended meanwhile, because it would take precedence
			// over the suspension.
			status.Woken = power.Release(status.Woken, actor)
			if keep && CheckNotStopped(target) == nil {
				status.Woken = power.WithOverride(status.Woken, v1alpha1.Override{
					Actor:  actor,
					Reason: reason,
					Until:  power.Until(now, length),
				})
			}
			return nil
		})
		return err
	}
	if err := setOverride(ctx, true); err != nil {
		fmt.Fprintf(c.Progress, "%s cannot be woken or kept awake for this: %v\n", power.NameOf(target), err)
		return func() {}
	}
	ended := make(chan struct{})
	released := make(chan struct{})
	go func() {
		defer close(released)
		for {
			select {
			case <-time.After(length / 3):
				_ = setOverride(ctx, true)
			case <-ended:
				ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
				_ = setOverride(ctx, false)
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
