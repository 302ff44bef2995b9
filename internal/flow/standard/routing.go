package standard

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"regexp"
	"strings"
	"time"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/engine"
	"dormouse.dev/dormouse/internal/flow/value"
)

func modify(n *component.Node, _ none) error {
	component.Relay[carried](n, "in", "context", component.Output[value.Value](n, "out"))
	return nil
}

var routeName = regexp.MustCompile(`^[-_a-z0-9]{1,63}$`)

// routePort declares the output of a route.
func routePort[T component.Message](n *component.Node, prefix, route string) (*component.Out[T], error) {
	route = strings.ToLower(route)
	if !routeName.MatchString(route) || component.InstanceOf(n).Find(prefix+route, false) >= 0 {
		return nil, fmt.Errorf("routes: %q must be a name of letters, digits, - and _ that no other route has", route)
	}
	return component.Output[T](n, prefix+route), nil
}

type routerSettings struct {
	Routes []string `json:"routes" default:"[\"A\",\"B\"]" description:"Each has an output, out_ and its name in lower case."`
}

type routed struct {
	carried
	Conditions []struct {
		Route     string `json:"route" required:"true"`
		Condition bool   `json:"condition"`
	} `json:"conditions"`
}

func router(n *component.Node, settings routerSettings) (err error) {
	outputs := map[string]*component.Out[value.Value]{}
	otherwise := component.Output[value.Value](n, "default")
	for _, route := range settings.Routes {
		outputs[strings.ToLower(route)], err = routePort[value.Value](n, "out_", route)
		if err != nil {
			return err
		}
	}
	component.Input(n, "input", func(ctx context.Context, in routed) (value.Value, error) {
		for _, choice := range in.Conditions {
			out := outputs[strings.ToLower(choice.Route)]
			if out == nil {
				return value.Value{}, invalid(fmt.Errorf("there is no route %q; add it to the setting routes", choice.Route))
			}
			if choice.Condition {
				return out.Emit(ctx, in.Context)
			}
		}
		return otherwise.Emit(ctx, in.Context)
	})
	return nil
}

type delayed struct {
	carried
	Delay int64 `json:"delay" required:"true" minimum:"1" maximum:"86400000" description:"In milliseconds."`
}

func delay(n *component.Node, _ none) error {
	transform(n, "in", "out", func(ctx context.Context, in delayed) (value.Value, error) {
		return in.Context, engine.Sleep(ctx, time.Duration(in.Delay)*time.Millisecond)
	})
	return nil
}

// slots bounds how many calls do something at once.
type slots chan struct{}

// take waits for a slot, but not for ever.
func (s slots) take(ctx context.Context) error {
	const timeout = 30 * time.Second
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(timeout):
		return component.Retryable(component.Coded(component.CodeOverloaded,
			fmt.Errorf("all of its %d places stayed taken for %s; send fewer messages, or raise maxConcurrency", cap(s), timeout)))
	}
}

func (s slots) release() { <-s }

type asyncSettings struct {
	MaxConcurrency int `json:"maxConcurrency" default:"100" minimum:"1" maximum:"10000" description:"Past this many in the background, senders wait or, on a cycle, do the work themselves."`
}

func async(n *component.Node, settings asyncSettings) error {
	out := component.Output[value.Value](n, "out")
	room := make(slots, settings.MaxConcurrency)
	component.Input(n, "in", func(ctx context.Context, in carried) (value.Value, error) {
		// The store is a durable flow's background, and a failure to reach it is the sender's business.
		if component.InstanceOf(n).Durable() {
			_, err := out.Emit(ctx, in.Context)
			return value.Value{}, err
		}
		select {
		case room <- struct{}{}:
		default:
			// On a cycle, those who hold the places may all be waiting for one.
			if component.InstanceOf(n).OnCycle() {
				_, _ = out.Emit(ctx, in.Context)
				return value.Value{}, nil
			}
			if err := room.take(ctx); err != nil {
				return value.Value{}, err
			}
		}
		component.InstanceOf(n).Detach(ctx, func(ctx context.Context) {
			defer room.release()
			// The run records a failure, and nobody is left to tell.
			_, _ = out.Emit(ctx, in.Context)
		})
		return value.Value{}, nil
	})
	return nil
}

type retrySettings struct {
	MaxAttempts    int    `json:"maxAttempts" default:"5" minimum:"1" maximum:"100"`
	InitialDelayMs int64  `json:"initialDelayMs" default:"500" minimum:"0" maximum:"86400000"`
	MaxDelayMs     int64  `json:"maxDelayMs" default:"30000" minimum:"0" maximum:"86400000"`
	Backoff        string `json:"backoff" default:"exponential" enum:"exponential,linear,constant"`
	Jitter         bool   `json:"jitter" description:"Waits between half of the delay and all of it."`
}

type retryRequest struct {
	carried
	Attempt   int    `json:"attempt" minimum:"0" description:"What this node last emitted as attempt, or nothing the first time."`
	Retryable bool   `json:"retryable" default:"true"`
	Error     string `json:"error"`
}

type retryAgain struct {
	carried
	Attempt     int   `json:"attempt"`
	NextDelayMs int64 `json:"nextDelayMs"`
}

type retryEnd struct {
	carried
	Attempt int    `json:"attempt"`
	Error   string `json:"error"`
	Reason  string `json:"reason" enum:"not_retryable,max_attempts"`
}

func retryLoop(n *component.Node, settings retrySettings) error {
	again := component.Output[retryAgain](n, "retry")
	failed := component.Output[retryEnd](n, "failed")
	component.Input(n, "request", func(ctx context.Context, in retryRequest) (value.Value, error) {
		attempt := in.Attempt + 1
		if !in.Retryable {
			return failed.Emit(ctx, retryEnd{in.carried, attempt, in.Error, "not_retryable"})
		} else if attempt >= settings.MaxAttempts {
			return failed.Emit(ctx, retryEnd{in.carried, attempt, in.Error, "max_attempts"})
		}
		growth := map[string]float64{
			"exponential": math.Exp2(float64(in.Attempt)),
			"linear":      float64(attempt),
			"constant":    1,
		}[settings.Backoff]
		wait := int64(min(float64(settings.InitialDelayMs)*growth, float64(settings.MaxDelayMs)))
		if settings.Jitter {
			wait -= rand.Int64N(wait/2 + 1)
		}
		if err := engine.Sleep(ctx, time.Duration(wait)*time.Millisecond); err != nil {
			return value.Value{}, err
		}
		return again.Emit(ctx, retryAgain{in.carried, attempt, wait})
	})
	return nil
}

func debug(n *component.Node, _ none) error {
	component.Input(n, "in", func(ctx context.Context, message value.Value) (value.Value, error) {
		component.InstanceOf(n).Show(ctx, message)
		return value.Value{}, nil
	})
	return nil
}

type displayed struct {
	Text string `json:"text" required:"true"`
}

func display(n *component.Node, _ none) error {
	component.Input(n, "in", func(ctx context.Context, in displayed) (value.Value, error) {
		return value.Value{}, n.UpdateMetadata(ctx, func(metadata map[string]string) error {
			metadata["text"] = in.Text
			return nil
		})
	})
	return nil
}
