package engine

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"dormouse.dev/dormouse/api/v1alpha1"
)

type retryPolicy struct {
	attempts                        int
	initialDelay, maxDelay, timeout time.Duration
	growth                          float64
	nonRetryableCodes               []string
}

func newRetryPolicy(spec *v1alpha1.RetryPolicy) retryPolicy {
	spec = cmp.Or(spec, &v1alpha1.RetryPolicy{})
	growth, _ := strconv.ParseFloat(spec.BackoffCoefficient, 64)
	return retryPolicy{
		attempts:          int(cmp.Or(spec.MaxAttempts, 3)),
		growth:            cmp.Or(growth, 2),
		nonRetryableCodes: spec.NonRetryableErrorCodes,
		initialDelay:      time.Duration(cmp.Or(spec.InitialDelayMs, 1000)) * time.Millisecond,
		maxDelay:          time.Duration(cmp.Or(spec.MaxDelayMs, 30000)) * time.Millisecond,
		timeout:           time.Duration(spec.TimeoutMs) * time.Millisecond,
	}
}

// again reports whether the policy allows another attempt, and waits for the backoff if it does. It waits longer if a
// server has asked for that, up to the policy's longest delay.
func (p *retryPolicy) again(ctx context.Context, attempt int, code string, atLeast time.Duration) bool {
	if attempt >= p.attempts || slices.Contains(p.nonRetryableCodes, code) {
		return false
	}
	const jitter = 0.2
	wait := min(float64(p.initialDelay)*math.Pow(p.growth, float64(attempt-1)), float64(p.maxDelay))
	return Sleep(ctx, max(time.Duration(wait*(1-jitter*rand.Float64())), min(atLeast, p.maxDelay))) == nil
}

// Sleep waits for the given time. If ctx is cancelled first, it returns the cause.
func Sleep(ctx context.Context, length time.Duration) error {
	timer := time.NewTimer(length)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
