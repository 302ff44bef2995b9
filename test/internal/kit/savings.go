//go:build linux

package kit

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/savings"
)

// RestoreSavings writes the record of the days from one up to another, as a restore from a backup would.
func RestoreSavings(ctx context.Context, api client.Client, timeline savings.Timeline, from, to time.Time) error {
	settings := savings.Settings{Prices: savings.DefaultPrices, Labels: []string{"team"}}
	for day := from; day.Before(to); day = day.Add(savings.Day) {
		records, err := savings.RecordsOf(timeline.Between(day, day.Add(savings.Day)), day, day.Add(savings.Day), 0, settings)
		if err != nil {
			return err
		}
		for _, record := range records {
			if record.Spec.Totals == nil && time.Since(day) > savings.TimelineKept {
				continue
			}
			if err := api.Create(ctx, record); err != nil {
				return err
			}
		}
	}
	return nil
}

// RestoreLastMonth gives each team a sleeper of one CPU more than the last, for the first ten days of last month. teams has pairs of
// a team and its namespace. The first team's then comes to $7.59, and the second's to $15.17.
func RestoreLastMonth(ctx context.Context, api client.Client, teams ...[2]string) error {
	month, err := savings.ParseQuery("last", "", "kind", time.Now())
	if err != nil {
		return err
	}
	timeline := savings.Timeline{}
	for i, team := range teams {
		track := &savings.Track{UID: types.UID(team[1]), Namespace: team[1], Kind: "Application", Name: "gone", Labels: map[string]string{"team": team[0]}}
		track.Add(savings.Change{At: month.From.Unix(), State: v1alpha1.StateAsleep, MilliCPU: int64(i+1) * 1000})
		timeline[track.UID] = track
	}
	return RestoreSavings(ctx, api, timeline, month.From, month.From.Add(10*savings.Day))
}
