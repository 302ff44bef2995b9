package standard

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/engine"
	"dormouse.dev/dormouse/internal/flow/value"
)

func modify(n *component.Node, _ none) error {
	component.Relay[withContext](n, "in", "context", component.Output[value.Value](n, "out"))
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
	withContext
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
	component.Forward(n, "input", func(ctx context.Context, in routed) (value.Value, error) {
		for _, choice := range in.Conditions {
			out := outputs[strings.ToLower(choice.Route)]
			if out == nil {
				return value.Value{}, invalid(noSuchRoute(choice.Route))
			}
			if choice.Condition {
				return out.Emit(ctx, in.Context)
			}
		}
		return otherwise.Emit(ctx, in.Context)
	})
	node := component.InstanceOf(n)
	node.Ports[node.Find("input", true)].Vet = func(configuration value.Value) error {
		var problems []error
		for i, choice := range configuration.Get("conditions").Items() {
			route := choice.Get("route")
			if route.Kind() == value.String && outputs[strings.ToLower(route.Text())] == nil {
				problems = append(problems, fmt.Errorf("conditions[%d].route: %w", i, noSuchRoute(route.Text())))
			}
		}
		return errors.Join(problems...)
	}
	return nil
}

func noSuchRoute(name string) error {
	return fmt.Errorf("there is no route %q; add it to the setting routes", name)
}

type delayed struct {
	withContext
	Delay int64 `json:"delay" required:"true" minimum:"1" maximum:"86400000" description:"In milliseconds."`
}

func delay(n *component.Node, _ none) error {
	transform(n, "in", "out", func(ctx context.Context, in delayed) (value.Value, error) {
		return in.Context, engine.Sleep(ctx, time.Duration(in.Delay)*time.Millisecond)
	})
	return nil
}

// semaphore limits how many calls run at the same time.
type semaphore chan struct{}

// take waits for a free slot. It gives up with a retryable error after 30 seconds.
func (s semaphore) take(ctx context.Context) error {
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

func (s semaphore) release() { <-s }

type asyncSettings struct {
	MaxConcurrency int `json:"maxConcurrency" default:"100" minimum:"1" maximum:"10000" description:"Past this many in the background, senders wait or, on a cycle, do the work themselves."`
}

func async(n *component.Node, settings asyncSettings) error {
	out := component.Output[value.Value](n, "out")
	limit := make(semaphore, settings.MaxConcurrency)
	component.Input(n, "in", func(ctx context.Context, in withContext) (value.Value, error) {
		// A durable flow needs no goroutine, because Emit returns as soon as the step is stored. If storing fails, the
		// sender must get the error.
		if component.InstanceOf(n).Durable() {
			_, err := out.Emit(ctx, in.Context)
			return value.Value{}, err
		}
		select {
		case limit <- struct{}{}:
		default:
			// On a cycle, waiting could deadlock, because every run that has a slot may be waiting for another. Do the
			// work on the sender's goroutine instead.
			if component.InstanceOf(n).OnCycle() {
				_, _ = out.Emit(ctx, in.Context)
				return value.Value{}, nil
			}
			if err := limit.take(ctx); err != nil {
				return value.Value{}, err
			}
		}
		component.InstanceOf(n).Detach(ctx, func(ctx context.Context) {
			defer limit.release()
			// The sender has already returned, so a failure is only recorded in the run's trace.
			_, _ = out.Emit(ctx, in.Context)
		})
		return value.Value{}, nil
	})
	return nil
}
