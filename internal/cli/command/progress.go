package command

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/client/remote"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// Await polls check until it reports nothing pending, and prints its progress to standard error. If it times out, the
// error mentions --timeout.
func (s *Session) Await(ctx context.Context, timeout time.Duration, check func(context.Context) (pending string, err error)) error {
	return suggestTimeoutFlag(remote.Await(ctx, s.Err, timeout, check))
}

// AwaitTarget polls target until done returns true, and returns the latest version of it. If it times out, the error
// mentions --timeout.
func (*Session) AwaitTarget(
	ctx context.Context,
	c *Cluster,
	target v1alpha1.Sleepable,
	timeout time.Duration,
	done func(v1alpha1.Sleepable) (bool, error),
) (v1alpha1.Sleepable, error) {
	target, err := c.AwaitTarget(ctx, target, timeout, done)
	return target, suggestTimeoutFlag(err)
}

func suggestTimeoutFlag(err error) error {
	if errors.Is(err, remote.ErrTimeout) {
		return fmt.Errorf("%w; it carries on without this command, and --timeout waits longer", err)
	}
	return err
}

// AwaitReady waits until target is Ready, and prints the condition's message as it changes. It fails as soon as target
// is Stalled. With a timeout of zero it only prints target's name.
func (s *Session) AwaitReady(ctx context.Context, c *Cluster, target v1alpha1.Sleepable, timeout time.Duration) error {
	if timeout == 0 {
		fmt.Fprintln(s.Out, power.NameOf(target))
		return nil
	}
	started := time.Now()
	result := ""
	err := s.Await(ctx, timeout, func(ctx context.Context) (string, error) {
		fresh, err := c.Reload(ctx, target)
		conditions := fresh.GetCommonStatus().Conditions
		switch ready := meta.FindStatusCondition(conditions, v1alpha1.ConditionReady); {
		case err != nil || ready == nil || ready.ObservedGeneration != fresh.GetGeneration():
			return NotSeen, err
		case meta.IsStatusConditionTrue(conditions, v1alpha1.ConditionStalled):
			return "", fmt.Errorf("%s: %s", power.NameOf(target), health.Plain(ready.Message))
		case ready.Status != metav1.ConditionTrue:
			return ready.Message, nil
		default:
			result = ready.Message
			return "", nil
		}
	})
	if err == nil {
		fmt.Fprintf(s.Out, "%s ready: %s (%s)\n", power.NameOf(target), health.Plain(result), Seconds(time.Since(started)))
	}
	return err
}

// AwaitGone waits until a deleted target no longer exists, and prints what pending says meanwhile. With a timeout of
// zero it returns at once.
func (s *Session) AwaitGone(
	ctx context.Context,
	c *Cluster,
	target v1alpha1.Sleepable,
	timeout time.Duration,
	pending func(v1alpha1.Sleepable) string,
) error {
	if timeout == 0 {
		return nil
	}
	err := s.Await(ctx, timeout, func(ctx context.Context) (string, error) {
		fresh, err := c.Reload(ctx, target)
		if apierrors.IsNotFound(err) || err == nil && fresh.GetUID() != target.GetUID() {
			return "", nil
		}
		return pending(fresh), err
	})
	if err == nil {
		fmt.Fprintln(s.Out, power.NameOf(target), "deleted")
	}
	return err
}

// Seconds formats a duration to a tenth of a second, as in "1.5s".
func Seconds(elapsed time.Duration) string { return fmt.Sprintf("%.1fs", elapsed.Seconds()) }
