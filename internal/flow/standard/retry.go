package standard

import (
	"context"
	"math"
	"math/rand/v2"
	"time"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/engine"
	"dormouse.dev/dormouse/internal/flow/value"
)

type retrySettings struct {
	MaxAttempts    int    `json:"maxAttempts" default:"5" minimum:"1" maximum:"100"`
	InitialDelayMs int64  `json:"initialDelayMs" default:"500" minimum:"0" maximum:"86400000"`
	MaxDelayMs     int64  `json:"maxDelayMs" default:"30000" minimum:"0" maximum:"86400000"`
	Backoff        string `json:"backoff" default:"exponential" enum:"exponential,linear,constant"`
	Jitter         bool   `json:"jitter" description:"Waits between half of the delay and all of it."`
}

type retryRequest struct {
	withContext
	Attempt   int    `json:"attempt" minimum:"0" description:"What this node last emitted as attempt, or nothing the first time."`
	Retryable bool   `json:"retryable" default:"true"`
	Error     string `json:"error"`
}

type retryAgain struct {
	withContext
	Attempt     int   `json:"attempt"`
	NextDelayMs int64 `json:"nextDelayMs"`
}

type retryEnd struct {
	withContext
	Attempt int    `json:"attempt"`
	Error   string `json:"error"`
	Reason  string `json:"reason" enum:"not_retryable,max_attempts"`
}

func retryLoop(n *component.Node, settings retrySettings) error {
	again := component.Output[retryAgain](n, "retry")
	failed := component.Output[retryEnd](n, "failed")
	component.Forward(n, "request", func(ctx context.Context, in retryRequest) (value.Value, error) {
		attempt := in.Attempt + 1
		if !in.Retryable {
			return failed.Emit(ctx, retryEnd{in.withContext, attempt, in.Error, "not_retryable"})
		}
		if attempt >= settings.MaxAttempts {
			return failed.Emit(ctx, retryEnd{in.withContext, attempt, in.Error, "max_attempts"})
		}
		growth := 1.0
		switch settings.Backoff {
		case "exponential":
			growth = math.Exp2(float64(in.Attempt))
		case "linear":
			growth = float64(attempt)
		}
		wait := int64(min(float64(settings.InitialDelayMs)*growth, float64(settings.MaxDelayMs)))
		if settings.Jitter {
			wait -= rand.Int64N(wait/2 + 1)
		}
		if err := engine.Sleep(ctx, time.Duration(wait)*time.Millisecond); err != nil {
			return value.Value{}, err
		}
		return again.Emit(ctx, retryAgain{in.withContext, attempt, wait})
	})
	return nil
}
