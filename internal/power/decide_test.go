package power

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// noon is a Wednesday.
var noon = time.Date(2026, 3, 4, 12, 0, 0, 0, time.UTC)

func overrideBy(actor string, length time.Duration) []v1alpha1.Override {
	return []v1alpha1.Override{{Actor: actor, Until: Until(noon, length)}}
}

// Each rule is switched on or off at random, and the first that is on must win.
func TestDecideFollowsTheFirstRuleThatMatches(t *testing.T) {
	rules := []struct {
		mode       Mode
		reason     string
		needsSleep bool
		apply      func(*Inputs)
	}{
		{Awake, v1alpha1.ReasonWoken, false, func(in *Inputs) {
			in.Status.Woken = append(in.Status.Woken, overrideBy("a", time.Second)...)
		}},
		{Stopped, v1alpha1.ReasonSuspended, false, func(in *Inputs) { in.Spec.Suspend = true }},
		{Stopped, v1alpha1.ReasonSuspended, false, func(in *Inputs) {
			in.Status.Suspended = append(in.Status.Suspended, overrideBy("b", 0)...)
		}},
		{
			Awake,
			v1alpha1.ReasonAwakeWindow,
			true,
			func(in *Inputs) { in.Spec.Sleep.AwakeDuring = []v1alpha1.Window{{Start: "08:00", End: "18:00"}} },
		},
		{
			Awake,
			v1alpha1.ReasonKeepAwakeLease,
			true,
			func(in *Inputs) { in.Status.KeepAwake = append(in.Status.KeepAwake, overrideBy("c", time.Hour)...) },
		},
		{Awake, v1alpha1.ReasonNeeded, true, func(in *Inputs) { in.NeededBy = "d" }},
		{Asleep, v1alpha1.ReasonIdle, true, func(in *Inputs) { in.Sleep = &v1alpha1.Sleep{Reason: v1alpha1.ReasonIdle} }},
	}
	rapid.Check(t, func(t *rapid.T) {
		expired := func() []v1alpha1.Override {
			return []v1alpha1.Override{{Actor: "gone", Until: new(metav1.NewTime(noon))}}
		}
		in := Inputs{
			Now:    noon,
			Spec:   v1alpha1.PowerSpec{Sleep: &v1alpha1.SleepSpec{}},
			Status: v1alpha1.PowerStatus{Woken: expired(), Suspended: expired(), KeepAwake: expired()},
		}
		sleeps := rapid.Bool().Draw(t, "sleep")
		matched := false
		wantMode := Awake
		wantReason := v1alpha1.ReasonAlwaysOn
		if sleeps {
			wantReason = v1alpha1.ReasonUnused
		}
		for _, rule := range rules {
			if !rapid.Bool().Draw(t, rule.reason) {
				continue
			}
			rule.apply(&in)
			if !matched && (sleeps || !rule.needsSleep) {
				wantMode = rule.mode
				wantReason = rule.reason
				matched = true
			}
		}
		if !sleeps {
			in.Spec.Sleep = nil
		}
		if got := Decide(in); got.Mode != wantMode || got.Reason != wantReason || got.MaySleep != (sleeps && !matched) {
			t.Fatalf("got %+v, want mode %d for the reason %s", got, wantMode, wantReason)
		}
		in.LossOnStop = "its data would go"
		if got := Decide(in); got.Mode != Awake || got.MaySleep || got.StopRefused != (wantMode == Stopped) {
			t.Fatalf("with data to lose, got %+v", got)
		}
	})
}

func TestHoldersDoNotCancelEachOther(t *testing.T) {
	overrides := WithOverride(overrideBy("ci", 0), v1alpha1.Override{Actor: "qa"})
	overrides = WithOverride(overrides, v1alpha1.Override{Actor: "qa", Reason: "again"})
	if len(overrides) != 2 {
		t.Fatalf("got %v, want one entry for each actor", overrides)
	}
	if left := Release(overrides, "ci"); len(left) != 1 || left[0].Reason != "again" {
		t.Errorf("got %v, want qa's later entry alone", left)
	}
}

func TestUntilNeverShortensAHold(t *testing.T) {
	if got := Until(noon.Add(time.Millisecond), time.Second); !got.Time.Equal(noon.Add(2 * time.Second)) {
		t.Errorf("got %v, want the next whole second", got)
	}
}

func TestWindow(t *testing.T) {
	night := v1alpha1.Window{Days: []v1alpha1.Weekday{"Fri"}, Start: "22:00", End: "06:00"}
	berlin := v1alpha1.Window{Start: "01:00", End: "04:00", TimeZone: "Europe/Berlin"}
	for name, c := range map[string]struct {
		window v1alpha1.Window
		at     string
		open   bool
		edge   time.Duration
	}{
		"before it opens":       {night, "2026-03-06T21:00:00Z", false, time.Hour},
		"as it opens":           {night, "2026-03-06T22:00:00Z", true, 8 * time.Hour},
		"past midnight":         {night, "2026-03-07T05:00:00Z", true, time.Hour},
		"as it closes":          {night, "2026-03-07T06:00:00Z", false, 160 * time.Hour},
		"the clocks go forward": {berlin, "2026-03-29T00:00:00Z", true, 2 * time.Hour},
		"the clocks go back":    {berlin, "2026-10-24T23:00:00Z", true, 4 * time.Hour},
		"the same start and end": {
			v1alpha1.Window{Days: []v1alpha1.Weekday{"Wed"}, Start: "00:00", End: "00:00"},
			"2026-03-04T12:00:00Z",
			true,
			12 * time.Hour,
		},
		"an unknown zone is open": {
			v1alpha1.Window{Start: "01:00", End: "02:00", TimeZone: "Mars/Olympus"},
			"2026-03-04T12:00:00Z",
			true,
			0,
		},
	} {
		at, _ := time.Parse(time.RFC3339, c.at)
		if open, edge := windowAt(c.window, at); open != c.open || edge != c.edge {
			t.Errorf("%s: got open %v for %s, want %v for %s", name, open, edge, c.open, c.edge)
		}
	}
}

// A reconciler sleeps for UntilChange, so nothing may change sooner.
func TestNothingChangesBeforeUntilChange(t *testing.T) {
	clock := rapid.SampledFrom([]v1alpha1.TimeOfDay{"00:00", "01:30", "02:30", "03:00", "08:00", "23:59"})
	rapid.Check(t, func(t *rapid.T) {
		in := Inputs{
			Now:    noon.Add(time.Duration(rapid.IntRange(0, 400*24*4).Draw(t, "quarter hours")) * 15 * time.Minute),
			Status: v1alpha1.PowerStatus{Suspended: overrideBy("a", time.Duration(rapid.IntRange(1, 2000).Draw(t, "hours"))*time.Hour)},
			Spec: v1alpha1.PowerSpec{Sleep: &v1alpha1.SleepSpec{AwakeDuring: []v1alpha1.Window{{
				Days:  rapid.SliceOfN(rapid.SampledFrom([]v1alpha1.Weekday{"Mon", "Sat", "Sun"}), 0, 2).Draw(t, "days"),
				Start: clock.Draw(t, "start"), End: clock.Draw(t, "end"),
				TimeZone: rapid.SampledFrom([]string{"", "Europe/Berlin", "America/Santiago", "Pacific/Auckland"}).Draw(t, "zone"),
			}}}},
		}
		wait := UntilChange(in)
		before := Decide(in)
		if wait <= 0 {
			t.Fatalf("a window always has a next edge, but the wait is %s", wait)
		}
		in.Now = in.Now.Add(time.Duration(rapid.Int64Range(0, int64(wait)-1).Draw(t, "later")))
		if after := Decide(in); after.Reason != before.Reason {
			t.Fatalf("it went from %s to %s within %s", before.Reason, after.Reason, wait)
		}
	})
}

func TestSavingsAddUpAcrossSleeps(t *testing.T) {
	app := &v1alpha1.Application{}
	outcome := Outcome{
		State:    v1alpha1.StateRunning,
		Backend:  BackendGone,
		Requests: corev1.ResourceList{"cpu": resource.MustParse("250m"), "memory": resource.MustParse("1Gi")},
	}
	asleep := Verdict{Decision: Decision{Mode: Asleep}, Depth: DepthOff}
	awake := Verdict{Depth: DepthRunning}
	for minute, verdict := range []Verdict{asleep, asleep, awake, asleep} {
		Describe(app, verdict, outcome, nil, noon.Add(time.Duration(minute)*time.Minute))
	}
	want := v1alpha1.Savings{Seconds: 180, CPUMilliSeconds: 180 * 250, MemoryMiBSeconds: 180 * 1024}
	if got := Saved(&app.Status.PowerStatus, noon.Add(4*time.Minute)); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
