package standard

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/robfig/cron/v3"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/engine"
	"dormouse.dev/dormouse/internal/flow/value"
	"dormouse.dev/dormouse/internal/power"
)

// Keys of status.metadata.
const (
	stoppedKey  = "stopped"
	lastTickKey = "lastTick"
)

func (c carried) or(fallback carried) value.Value {
	if c.Context.IsNull() {
		return fallback.Context
	}
	return c.Context
}

func signal(n *component.Node, settings carried) error {
	transform(n, component.ControlPort, "out", func(_ context.Context, in carried) (value.Value, error) { return in.or(settings), nil })
	return nil
}

type switched struct {
	carried
	Start bool `json:"start"`
	Stop  bool `json:"stop" description:"Stops it until a start. With neither, it fires once now."`
}

// clockwork declares the ports of a node that fires by itself.
func clockwork(n *component.Node, settings carried) *component.Out[value.Value] {
	out := component.Output[value.Value](n, "out")
	component.Input(n, component.ControlPort, func(ctx context.Context, in switched) (value.Value, error) {
		if !in.Start && !in.Stop {
			return out.Emit(ctx, in.or(settings))
		}
		return value.Value{}, n.UpdateMetadata(ctx, func(metadata map[string]string) error {
			delete(metadata, stoppedKey)
			if in.Stop {
				metadata[stoppedKey] = "true"
			}
			return nil
		})
	})
	return out
}

type tickerSettings struct {
	carried
	Delay int64 `json:"delay" default:"1000" minimum:"1" maximum:"86400000" description:"The pause, in milliseconds."`
}

func ticker(n *component.Node, settings tickerSettings) error {
	out := clockwork(n, settings.carried)
	n.Lead(func(ctx context.Context) error {
		for {
			if err := engine.Sleep(ctx, time.Duration(settings.Delay)*time.Millisecond); err != nil {
				return err
			}
			if n.Metadata()[stoppedKey] == "" {
				// A run records its own failure, which is no reason to stop ticking.
				_, _ = out.Emit(ctx, settings.Context)
			}
		}
	})
	return nil
}

type cronSettings struct {
	carried
	Schedule                string `json:"schedule" description:"Five fields, as in crontab, or a name such as @hourly or @every 90s."`
	TimeZone                string `json:"timeZone" default:"UTC"`
	StartingDeadlineSeconds int64  `json:"startingDeadlineSeconds" default:"300" minimum:"1" maximum:"604800" description:"How late a tick may still fire."`
}

// timetable decides when a cron node fires.
type timetable struct {
	schedule cron.Schedule
	zone     *time.Location
	deadline time.Duration
}

func newTimetable(settings cronSettings) (*timetable, error) {
	zone, problem := power.LoadZone("timeZone", settings.TimeZone)
	if problem != nil {
		return nil, problem
	}
	if strings.Contains(settings.Schedule, "TZ=") {
		return nil, errors.New("schedule: give the zone as timeZone")
	}
	schedule, err := cron.ParseStandard(settings.Schedule)
	if err != nil {
		return nil, fmt.Errorf(`schedule: %w; write five fields, such as "0 2 * * *"`, err)
	}
	if schedule.Next(time.Now()).IsZero() {
		return nil, errors.New("schedule: that day never comes; check the day and the month")
	}
	return &timetable{schedule, zone, time.Duration(settings.StartingDeadlineSeconds) * time.Second}, nil
}

// next returns the first tick after a time. Where clocks go back, a time of day that comes twice counts once, unless every hour has it.
func (t *timetable) next(after time.Time) time.Time {
	if every, ok := t.schedule.(cron.ConstantDelaySchedule); ok {
		return after.Truncate(every.Delay).Add(every.Delay)
	}
	const everyHour = 1<<24 - 1
	tick := t.schedule.Next(after.In(t.zone))
	if t.schedule.(*cron.SpecSchedule).Hour&everyHour == everyHour {
		return tick
	}
	start, _ := tick.ZoneBounds()
	_, before := start.Add(-time.Second).Zone()
	if _, offset := tick.Zone(); !start.IsZero() && tick.Sub(start) < time.Duration(before-offset)*time.Second {
		return t.next(tick)
	}
	return tick
}

// due returns the latest tick after last that has come and is within the deadline, or the zero time.
func (t *timetable) due(last, now time.Time) (tick time.Time) {
	if earliest := now.Add(-t.deadline); last.Before(earliest) {
		last = earliest
	}
	for last = t.next(last); !last.IsZero() && !last.After(now); last = t.next(last) {
		tick = last
	}
	return tick
}

func cronNode(n *component.Node, settings cronSettings) error {
	out := clockwork(n, settings.carried)
	table, err := newTimetable(settings)
	if err != nil {
		return err
	}
	n.Lead(func(ctx context.Context) error {
		// The first record is where a later leader looks for missed ticks from.
		last, _, err := claimTick(ctx, n, time.Now(), true)
		for err == nil {
			if tick := table.due(last, time.Now()); !tick.IsZero() {
				last, err = fireTick(ctx, n, out, settings.Context, tick)
				continue
			}
			// Timers do not follow a clock that is set, so none is long.
			err = engine.Sleep(ctx, min(time.Until(table.next(time.Now())), time.Minute))
		}
		return err
	})
	return nil
}

// claimTick records tick, unless a later one, or with onlyFirst any, has been. It returns the record.
func claimTick(ctx context.Context, n *component.Node, tick time.Time, onlyFirst bool) (last time.Time, won bool, err error) {
	err = n.UpdateMetadata(ctx, func(metadata map[string]string) error {
		last, _ = time.Parse(time.RFC3339, metadata[lastTickKey])
		won = last.IsZero() || !onlyFirst && tick.After(last)
		if won {
			last = tick
			metadata[lastTickKey] = tick.UTC().Format(time.RFC3339)
		}
		return nil
	})
	return last, won, err
}

// notTaken reports whether a run is to be begun again. One that failed on its own account is recorded, and would only fail again.
func notTaken(ctx context.Context, err error) bool {
	failure, ok := errors.AsType[*component.Failure](err)
	return ok && (ctx.Err() != nil || failure.Code == component.CodeUnavailable || failure.Code == component.CodeOverloaded)
}

// fireTick records the tick before it fires, so that no other leader fires it too. A durable flow fires
// first, since the store takes the same run only once, and so not even a crash in between loses it.
func fireTick(
	ctx context.Context,
	n *component.Node,
	out *component.Out[value.Value],
	message value.Value,
	tick time.Time,
) (time.Time, error) {
	node := component.InstanceOf(n)
	durable := node.Durable()
	named := component.NameRun(ctx, node.Name()+"@"+tick.UTC().Format(time.RFC3339))
	stopped := n.Metadata()[stoppedKey] != ""
	if durable && !stopped {
		if _, err := out.Emit(named, message); notTaken(ctx, err) {
			return tick, err
		}
	}
	last, won, err := claimTick(ctx, n, tick, false)
	if err == nil && won && !durable && !stopped {
		_, _ = out.Emit(named, message)
	}
	return last, err
}
