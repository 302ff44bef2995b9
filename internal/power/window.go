package power

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"
	_ "time/tzdata" // Our image has no zone files.

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// zones caches time zones by name, so that a reconcile need not parse a zone file.
var zones sync.Map

// LoadZone returns the zone with an IANA name, or a problem that names field. An empty name is UTC.
func LoadZone(field, name string) (*time.Location, *health.Problem) {
	if zone, ok := zones.Load(name); ok {
		return zone.(*time.Location), nil
	}
	zone, err := time.LoadLocation(name)
	if err != nil || zone == time.Local {
		return nil, health.Stalled(v1alpha1.ReasonInvalidTimeZone, "%s: %q is not a time zone; use an IANA name such as Europe/Berlin",
			field, name)
	}
	zones.Store(name, zone)
	return zone, nil
}

// windowAt reports whether window is open at now, and how long it is until it next opens or closes. A window with an
// unknown time zone is always open, because a needless wake costs less than a missed one.
func windowAt(window v1alpha1.Window, now time.Time) (open bool, untilEdge time.Duration) {
	zone, problem := LoadZone("", window.TimeZone)
	if problem != nil {
		return true, 0
	}
	year, month, today := now.In(zone).Date()
	at := func(day int, clock v1alpha1.TimeOfDay) time.Time {
		parsed, _ := time.Parse("15:04", string(clock))
		return time.Date(year, month, day, parsed.Hour(), parsed.Minute(), 0, 0, zone)
	}
	// Yesterday's window may run past midnight, and the next may be a week away.
	for day := today - 1; day <= today+7; day++ {
		weekday := v1alpha1.Weekday(at(day, "12:00").Weekday().String()[:3])
		if len(window.Days) > 0 && !slices.Contains(window.Days, weekday) {
			continue
		}
		start := at(day, window.Start)
		end := at(day, window.End)
		if window.End <= window.Start {
			end = at(day+1, window.End)
		}
		if now.Before(start) {
			return false, start.Sub(now)
		}
		if now.Before(end) {
			return true, end.Sub(now)
		}
	}
	return false, 0
}

func describeWindow(window v1alpha1.Window) string {
	return fmt.Sprintf("%s to %s %s", window.Start, window.End, cmp.Or(window.TimeZone, "UTC"))
}
