package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
)

const (
	pollInterval = 100 * time.Millisecond
	// reminder is how often a wait says that it is still going.
	reminder = 10 * time.Second
)

// await calls check until it has nothing pending, and shows what it says is pending as that changes.
func (s *session) await(ctx context.Context, timeout time.Duration, check func(context.Context) (pending string, err error)) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	// A wait that is over in a moment needs no commentary.
	started, last, shown, shownAt := time.Now(), "no answer yet", "", time.Now()
	for {
		pending, err := check(ctx)
		switch {
		case errors.Is(ctx.Err(), context.DeadlineExceeded):
			return fmt.Errorf("gave up after %s: %s; it carries on without this command, and --timeout waits longer", timeout, last)
		case err != nil || pending == "":
			return err
		}
		if last = plain(pending); last != shown && time.Since(shownAt) > 3*pollInterval || time.Since(shownAt) > reminder {
			fmt.Fprintf(s.err, "%s (%s)\n", last, seconds(time.Since(started)))
			shown, shownAt = last, time.Now()
		}
		select {
		case <-ctx.Done():
		case <-time.After(min(pollInterval+time.Since(started)/20, time.Second)):
		}
	}
}

// awaitTarget waits until done says so of target's status, and returns the target as it then is.
func (s *session) awaitTarget(ctx context.Context, c *cluster, target v1alpha1.Sleeper, timeout time.Duration, done func(v1alpha1.Sleeper) (bool, error)) (v1alpha1.Sleeper, error) {
	err := s.await(ctx, timeout, func(ctx context.Context) (string, error) {
		fresh, err := c.reload(ctx, target)
		if err != nil {
			return "", err
		}
		target = fresh
		if target.GetCommonStatus().ObservedGeneration != target.GetGeneration() {
			return nameOf(target) + " has yet to be seen by the controller", nil
		}
		if finished, err := done(target); finished || err != nil {
			return "", err
		}
		return summary(target), nil
	})
	return target, err
}

// awaitReady shows each stage that target passes through, and fails on one that needs a person.
func (s *session) awaitReady(ctx context.Context, c *cluster, target v1alpha1.Sleeper, timeout time.Duration) error {
	if timeout == 0 {
		fmt.Fprintln(s.out, nameOf(target))
		return nil
	}
	started, result := time.Now(), ""
	err := s.await(ctx, timeout, func(ctx context.Context) (string, error) {
		fresh, err := c.reload(ctx, target)
		conditions := fresh.GetCommonStatus().Conditions
		switch ready := meta.FindStatusCondition(conditions, v1alpha1.ConditionReady); {
		case err != nil || ready == nil || ready.ObservedGeneration != fresh.GetGeneration():
			return notSeen, err
		case meta.IsStatusConditionTrue(conditions, v1alpha1.ConditionStalled):
			return "", fmt.Errorf("%s: %s", nameOf(target), plain(ready.Message))
		case ready.Status != metav1.ConditionTrue:
			return ready.Message, nil
		default:
			result = ready.Message
			return "", nil
		}
	})
	if err == nil {
		fmt.Fprintf(s.out, "%s ready: %s (%s)\n", nameOf(target), plain(result), seconds(time.Since(started)))
	}
	return err
}

// awaitGone waits for the end of a target that has been deleted, unless timeout is zero.
func (s *session) awaitGone(ctx context.Context, c *cluster, target v1alpha1.Sleeper, timeout time.Duration, pending func(v1alpha1.Sleeper) string) error {
	if timeout == 0 {
		return nil
	}
	err := s.await(ctx, timeout, func(ctx context.Context) (string, error) {
		fresh, err := c.reload(ctx, target)
		if apierrors.IsNotFound(err) || err == nil && fresh.GetUID() != target.GetUID() {
			return "", nil
		}
		return pending(fresh), err
	})
	if err == nil {
		fmt.Fprintln(s.out, nameOf(target), "deleted")
	}
	return err
}

// summary is one line on how target stands.
func summary(target v1alpha1.Sleeper) string {
	status := target.GetPowerStatus()
	return plain(fmt.Sprintf("%s is %s: %s", nameOf(target), status.State, status.Why))
}

func seconds(elapsed time.Duration) string { return fmt.Sprintf("%.1fs", elapsed.Seconds()) }
