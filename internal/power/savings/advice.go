package savings

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
)

const (
	// adviceWindow is how far back the advice looks.
	adviceWindow = 7 * Day
	// awakeTooLong is how long something must have been awake without a break.
	awakeTooLong = Day
	// A sleep is short if it ends within shortSleep, and it takes manyShortSleeps to be worth a mention.
	shortSleep      = 10 * time.Minute
	manyShortSleeps = 3
	unusedTooLong   = 14 * Day
)

// Advice lists where more could be saved. Each list has its worst case first.
type Advice struct {
	NeverSleeps []Finding `json:"neverSleeps"`
	WokenSoon   []Finding `json:"wokenSoon"`
	Unused      []Finding `json:"unused"`
}

// Finding is one object in a list of advice.
type Finding struct {
	Namespace string `json:"namespace"`
	Kind      string `json:"kind"`
	Name      string `json:"name"`
	Owner     string `json:"owner,omitempty"`
	// What is the observation, and Why names who or what causes it.
	What string `json:"what"`
	Why  string `json:"why"`

	weight int64
}

// ReadAdvice looks at the last week of the objects that still exist. sees, if set, says which of them count.
func ReadAdvice(ctx context.Context, api client.Reader, now time.Time, sees func(*Track) bool) (*Advice, error) {
	timeline, err := ReadTimeline(ctx, api, now.Add(-adviceWindow), now)
	if err != nil {
		return nil, err
	}
	advice := &Advice{NeverSleeps: []Finding{}, WokenSoon: []Finding{}, Unused: []Finding{}}
	for _, track := range timeline {
		if track.Last().State != StateDeleted && (sees == nil || sees(track)) {
			advice.consider(track, now)
		}
	}
	for _, list := range [][]Finding{advice.NeverSleeps, advice.WokenSoon, advice.Unused} {
		slices.SortFunc(list, func(a, b Finding) int {
			return cmp.Or(cmp.Compare(b.weight, a.weight), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
		})
	}
	return advice, nil
}

func rests(state v1alpha1.State) bool {
	return state == v1alpha1.StateAsleep || state == v1alpha1.StateDozing || state == v1alpha1.StateStopped
}

func (a *Advice) consider(track *Track, now time.Time) {
	finding := func(weight int64, why, what string, args ...any) Finding {
		return Finding{track.Namespace, track.Kind, track.Name, track.Owner, fmt.Sprintf(what, args...), why, weight}
	}
	days := func(since int64) int64 { return (now.Unix() - since) / int64(Day.Seconds()) }
	state := track.Last().State
	if rests(state) && now.Sub(time.Unix(track.Since, 0)) >= unusedTooLong {
		a.Unused = append(a.Unused, finding(-track.Since, track.Why, "%s for %d days", state, days(track.Since)))
	}

	week := track.Between(now.Add(-adviceWindow).Unix(), now.Unix()+1)
	hasRested := slices.ContainsFunc(week, func(change Change) bool { return rests(change.State) })
	if state == v1alpha1.StateRunning && !hasRested && len(week) > 0 && now.Sub(time.Unix(week[0].At, 0)) >= awakeTooLong {
		a.NeverSleeps = append(a.NeverSleeps, finding(-week[0].At, track.Why, "awake since %s", DayName(time.Unix(week[0].At, 0))))
	}

	if count, by := shortSleeps(week); count >= manyShortSleeps {
		a.WokenSoon = append(a.WokenSoon,
			finding(int64(count), "mostly: "+by, "woken within %.0f minutes, %d times this week", shortSleep.Minutes(), count))
	}
}

// shortSleeps counts the sleeps that soon ended, and returns their most frequent cause.
func shortSleeps(changes []Change) (count int, mostlyBy string) {
	causes := map[string]int{}
	var asleepSince int64
	for _, change := range changes {
		switch {
		case change.State == v1alpha1.StateAsleep || change.State == v1alpha1.StateFallingAsleep:
			asleepSince = cmp.Or(asleepSince, change.At)
			continue
		case asleepSince != 0 && change.By != "" && change.At-asleepSince <= int64(shortSleep.Seconds()):
			count++
			causes[change.By]++
			if causes[change.By] >= causes[mostlyBy] {
				mostlyBy = change.By
			}
		}
		asleepSince = 0
	}
	return count, mostlyBy
}
