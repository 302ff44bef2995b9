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

// These are the keys that ticker and cron nodes use in status.metadata.
const (
	stoppedKey  = "stopped"
	lastTickKey = "lastTick"
)

// or returns the context of c, or that of fallback if it is null.
func (c withContext) or(fallback withContext) value.Value {
	if c.Context.IsNull() {
		return fallback.Context
	}
	return c.Context
}

func signal(n *component.Node, settings withContext) error {
	transform(n, component.ControlPort, "out", func(_ context.Context, in withContext) (value.Value, error) { return in.or(settings), nil })
	return nil
}

type timerControl struct {
	withContext
	Start bool `json:"start"`
	Stop  bool `json:"stop" description:"Stops it until a start. With neither, it fires once now."`
}

// timerPorts declares the ports that ticker and cron nodes share: an output, and a control input that starts the node,
// stops it, or fires it once.
func timerPorts(n *component.Node, settings withContext) *component.Out[value.Value] {
	out := component.Output[value.Value](n, "out")
	component.Input(n, component.ControlPort, func(ctx context.Context, in timerControl) (value.Value, error) {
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

// dueUnlessStopped tells the module when a timer needs it to be awake.
func dueUnlessStopped(n *component.Node, due func(now time.Time) time.Time) {
	component.InstanceOf(n).Due = func(now time.Time) time.Time {
		if n.Metadata()[stoppedKey] != "" {
			return time.Time{}
		}
		return due(now)
	}
}

type tickerSettings struct {
	withContext
	Delay int64 `json:"delay" default:"1000" minimum:"1" maximum:"86400000" description:"The pause, in milliseconds."`
}

func ticker(n *component.Node, settings tickerSettings) error {
	out := timerPorts(n, settings.withContext)
	dueUnlessStopped(n, func(now time.Time) time.Time { return now })
	n.Lead(func(ctx context.Context) error {
		for {
			if err := engine.Sleep(ctx, time.Duration(settings.Delay)*time.Millisecond); err != nil {
				return err
			}
			if n.Metadata()[stoppedKey] == "" {
				// Keep ticking if the run fails. The failure is recorded in its trace.
				_, _ = out.Emit(ctx, settings.Context)
			}
		}
	})
	return nil
}

type cronSettings struct {
	withContext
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

// next returns the first tick after the given time. When daylight saving time ends and an hour repeats, a schedule
// fires only in the first of the two, unless it fires in every hour.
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
	_, offset := tick.Zone()
	repeated := time.Duration(before-offset) * time.Second
	if !start.IsZero() && tick.Sub(start) < repeated {
		return t.next(tick)
	}
	return tick
}

// due returns the latest tick that is after last, not after now, and within the starting deadline. It returns the zero
// time if there is none.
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
	out := timerPorts(n, settings.withContext)
	table, err := newTimetable(settings)
	if err != nil {
		return err
	}
	dueUnlessStopped(n, func(now time.Time) time.Time {
		// A tick stays due until it has been claimed.
		last, _ := time.Parse(time.RFC3339, n.Metadata()[lastTickKey])
		if tick := table.due(last, now); !last.IsZero() && !tick.IsZero() {
			return tick
		}
		return table.next(now)
	})
	n.Lead(func(ctx context.Context) error {
		// Record the current time if no tick has been recorded yet, so that a later leader knows from when to look for
		// missed ticks.
		last, _, err := claimTick(ctx, n, time.Now(), true)
		for err == nil {
			if tick := table.due(last, time.Now()); !tick.IsZero() {
				last, err = fireTick(ctx, n, out, settings.Context, tick)
				continue
			}
			// Sleep for a minute at most, because a timer does not notice when the wall clock is changed.
			err = engine.Sleep(ctx, min(time.Until(table.next(time.Now())), time.Minute))
		}
		return err
	})
	return nil
}

// claimTick records tick as the node's last tick, unless the same or a later one is recorded already. With onlyFirst,
// it records tick only if none is. It returns the recorded tick, and whether this call wrote it.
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

// notAccepted reports whether a run should be started again, because it was cancelled, or the flow was unavailable or
// overloaded. Any other failure is in the run's trace, and would only happen again.
func notAccepted(ctx context.Context, err error) bool {
	failure, ok := errors.AsType[*component.Failure](err)
	return ok && (ctx.Err() != nil || failure.Code == component.CodeUnavailable || failure.Code == component.CodeOverloaded)
}

// fireTick starts the run for a tick. It normally records the tick first, so that no other leader fires it too. A
// durable flow fires first instead: the store deduplicates the run, and a crash between the two cannot lose the tick.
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
		if _, err := out.Emit(named, message); notAccepted(ctx, err) {
			return tick, err
		}
	}
	last, won, err := claimTick(ctx, n, tick, false)
	if err == nil && won && !durable && !stopped {
		_, _ = out.Emit(named, message)
	}
	return last, err
}
