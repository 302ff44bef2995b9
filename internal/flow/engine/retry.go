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
	attempts                int
	first, longest, timeout time.Duration
	growth                  float64
	never                   []string
}

func newRetryPolicy(spec *v1alpha1.RetryPolicy) retryPolicy {
	spec = cmp.Or(spec, &v1alpha1.RetryPolicy{})
	growth, _ := strconv.ParseFloat(spec.BackoffCoefficient, 64)
	return retryPolicy{
		attempts: int(cmp.Or(spec.MaxAttempts, 3)), growth: cmp.Or(growth, 2), never: spec.NonRetryableErrorCodes,
		first:   time.Duration(cmp.Or(spec.InitialDelayMs, 1000)) * time.Millisecond,
		longest: time.Duration(cmp.Or(spec.MaxDelayMs, 30000)) * time.Millisecond,
		timeout: time.Duration(spec.TimeoutMs) * time.Millisecond,
	}
}

// again waits for the next attempt, and reports whether there is to be one.
func (p *retryPolicy) again(ctx context.Context, attempt int, code string) bool {
	if attempt >= p.attempts || slices.Contains(p.never, code) {
		return false
	}
	const jitter = 0.2
	wait := min(float64(p.first)*math.Pow(p.growth, float64(attempt-1)), float64(p.longest))
	return Sleep(ctx, time.Duration(wait*(1-jitter*rand.Float64()))) == nil
}

// Sleep waits for length, or returns why ctx ended first.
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
