package standard

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"pgregory.net/rapid"

	"dormouse.dev/dormouse/internal/flow/value"
	"dormouse.dev/dormouse/internal/netutil/egress"
)

// This asks the guard itself, and opens no connection.
func TestLinkLocalAddressesAreRefused(t *testing.T) {
	guard := egressSettings{}.dialer().Control
	for address, refused := range map[string]bool{
		"169.254.0.1:80": true, "[::ffff:169.254.9.9]:80": true, "[fe80::1%eth0]:80": true, "[fd00:ec2::254]:80": true,
		"192.0.2.1:80": false, "[2001:db8::1]:443": false,
	} {
		if err := guard("tcp", address, nil); errors.Is(err, egress.ErrForbidden) != refused || !refused && err != nil {
			t.Errorf("%s gave %v", address, err)
		}
	}
	if (egressSettings{AllowLinkLocal: true}).dialer().Control != nil {
		t.Error("allowLinkLocal leaves the guard on")
	}
}

func TestAConditionCountsOnlyForTheLatestGeneration(t *testing.T) {
	for observed, want := range map[string]bool{"1": false, "2": true, "null": true} {
		object, err := value.Parse(
			[]byte(`{"metadata":{"generation":2},"status":{"conditions":[{"type":"Ready","status":"True","observedGeneration":` +
				observed + `}]}}`),
		)
		if err != nil || hasCondition(object, "Ready") != want {
			t.Errorf("observed at %s, want %t: %v", observed, want, err)
		}
	}
}

func berlin(t rapid.TB, schedule string) *timetable {
	table, err := newTimetable(cronSettings{Schedule: schedule, TimeZone: "Europe/Berlin", StartingDeadlineSeconds: 3600})
	if err != nil {
		t.Fatal(err)
	}
	return table
}

func TestTicksWhenClocksChange(t *testing.T) {
	for _, c := range [][3]string{
		{"30 2 * * *", "2026-10-24T12:00:00Z", "[25 02:30+02 26 02:30+01 27 02:30+01]"},
		{"30 * * * *", "2026-10-25T00:00:00Z", "[25 02:30+02 25 02:30+01 25 03:30+01]"},
		{"30 2 * * *", "2026-03-28T00:00:00Z", "[28 02:30+01 30 02:30+02 31 02:30+02]"},
	} {
		at, _ := time.Parse(time.RFC3339, c[1])
		var ticks []string
		for range 3 {
			at = berlin(t, c[0]).next(at)
			ticks = append(ticks, at.Format("02 15:04-07"))
		}
		if got := fmt.Sprint(ticks); got != c[2] {
			t.Errorf("%s from %s gave %s, want %s", c[0], c[1], got, c[2])
		}
	}
}

func TestNoTickIsDueTwiceHoweverTheClockJumps(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		table := berlin(t, rapid.SampledFrom([]string{"*/7 * * * *", "30 2 * * *", "@every 90s"}).Draw(t, "schedule"))
		now := time.Date(2026, 10, 24, 22, 0, 0, 0, time.UTC)
		last := now
		for _, jump := range rapid.SliceOf(rapid.IntRange(-3000, 9000)).Draw(t, "jumps") {
			now = now.Add(time.Duration(jump) * time.Second)
			if tick := table.due(last, now); !tick.IsZero() {
				if !tick.After(last) || tick.After(now) || now.Sub(tick) > table.deadline || !table.next(tick).After(now) {
					t.Fatalf("after %s, at %s, %s is due", last, now, tick)
				}
				last = tick
			}
		}
	})
}
