package savings

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"io"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// Each record has these labels, by which it is found. The values of LabelPart are PartTotals and PartTimeline.
const (
	LabelPart    = "dormouse.dev/part"
	LabelDay     = "dormouse.dev/day"
	PartTotals   = "totals"
	PartTimeline = "timeline"
)

const (
	formatVersion = 1

	// TotalsKept is how long a day's totals are kept.
	TotalsKept = 800 * Day
	// TimelineKept is how long a day's timeline is kept.
	TimelineKept = 35 * Day

	// shardWeight is how many changes a shard has at most, on average. That is about a tenth of the largest object.
	shardWeight = 10_000
	// trackWeight is how many changes take as much room as the rest of a track.
	trackWeight = 5
	// maxText is what a record may expand to.
	maxText  = 64 << 20
	pageSize = 100
)

// Settings are what the administrator has chosen.
type Settings struct {
	Prices v1alpha1.Prices
	// Labels are the keys whose values are recorded.
	Labels []string
}

// DayName returns the date of a time in UTC, which also names that day's totals.
func DayName(day time.Time) string { return day.UTC().Format(time.DateOnly) }

func shardName(day string, index int) string { return fmt.Sprintf("%s.%d", day, index) }

func shardOf(uid types.UID, shards int) int {
	digest := fnv.New32a()
	digest.Write([]byte(uid))
	return int(digest.Sum32() % uint32(shards))
}

func newRecord(name, day, part string, write func(io.Writer) error) (*v1alpha1.SavingsRecord, error) {
	var data bytes.Buffer
	packer := gzip.NewWriter(&data)
	if err := write(packer); err != nil {
		return nil, err
	}
	err := packer.Close()
	return &v1alpha1.SavingsRecord{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{LabelPart: part, LabelDay: day}},
		Spec:       v1alpha1.SavingsRecordSpec{FormatVersion: formatVersion, Day: day, Data: data.Bytes()},
	}, err
}

// RecordsOf returns the records of the day that begins at from, counted up to until. shards is how many the day has had so far.
//
// They must be written in the order given, which ends with the totals. When the shards double, a track can only move to a new
// one, and those come first. So a crash between two writes loses no track.
func RecordsOf(tracks []Track, from, until time.Time, shards int, settings Settings) (records []*v1alpha1.SavingsRecord, _ error) {
	weight := 0
	for i := range tracks {
		weight += trackWeight + len(tracks[i].Changes)
	}
	// A crash while they doubled may have left any number of them.
	earlier := shards
	shards = 1
	for shards < earlier || shards*shardWeight < weight {
		shards *= 2
	}
	parts := make([][]Track, shards)
	for _, track := range tracks {
		index := shardOf(track.UID, shards)
		parts[index] = append(parts[index], track)
	}
	day := DayName(from)
	for index, part := range slices.Backward(parts) {
		record, err := newRecord(shardName(day, index), day, PartTimeline, func(to io.Writer) error { return json.NewEncoder(to).Encode(part) })
		if err != nil {
			return nil, err
		}
		records = append(records, record)
	}
	totals, err := newRecord(day, day, PartTotals, func(to io.Writer) error { return writeTotals(to, tracks, from, until) })
	if err != nil {
		return nil, err
	}
	totals.Spec.Totals = &v1alpha1.SavingsTotals{
		Until:  metav1.NewTime(until),
		Shards: int32(shards),
		Labels: settings.Labels,
		Prices: settings.Prices,
	}
	return append(records, totals), nil
}

// open gives read the text of a record.
func open(record *v1alpha1.SavingsRecord, read func(io.Reader) error) error {
	if record.Spec.FormatVersion != formatVersion {
		return fmt.Errorf("the SavingsRecord %s has the format %d; use a newer Dormouse", record.Name, record.Spec.FormatVersion)
	}
	text, err := gzip.NewReader(bytes.NewReader(record.Spec.Data))
	if err == nil {
		err = read(io.LimitReader(text, maxText))
	}
	if err != nil {
		return fmt.Errorf("the SavingsRecord %s is damaged; restore it from a backup, or delete it: %w", record.Name, err)
	}
	return nil
}

func tracksOf(record *v1alpha1.SavingsRecord) (tracks []Track, err error) {
	err = open(record, func(text io.Reader) error { return json.NewDecoder(text).Decode(&tracks) })
	return tracks, err
}

// each calls visit for one part of the days from one up to another, in the order of time.
func each(ctx context.Context, api client.Reader, part string, from, to time.Time, visit func(*v1alpha1.SavingsRecord) error) error {
	var days []string
	for day := from.Truncate(Day); day.Before(to); day = day.Add(Day) {
		days = append(days, DayName(day))
	}
	// Asking for a few days at a time keeps each answer small.
	for some := range slices.Chunk(days, pageSize) {
		inDays, err := labels.NewRequirement(LabelDay, selection.In, some)
		if err != nil {
			return err
		}
		selector := labels.SelectorFromSet(labels.Set{LabelPart: part}).Add(*inDays)
		var list v1alpha1.SavingsRecordList
		if err := api.List(ctx, &list, client.MatchingLabelsSelector{Selector: selector}); err != nil {
			return err
		}
		for i := range list.Items {
			if err := visit(&list.Items[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

// ReadTimeline returns the tracks of the days from one up to another.
func ReadTimeline(ctx context.Context, api client.Reader, from, to time.Time) (Timeline, error) {
	timeline := Timeline{}
	err := each(ctx, api, PartTimeline, from, to, func(record *v1alpha1.SavingsRecord) error {
		tracks, err := tracksOf(record)
		for i := range tracks {
			timeline.addLater(&tracks[i])
		}
		return err
	})
	return timeline, err
}

func (t Timeline) addLater(track *Track) {
	known := t[track.UID]
	switch {
	case known == nil:
	// After a crash, the shard that a track has left may still have an older copy.
	case known.Last().At > track.Last().At:
		known.AddEarlier(track)
		return
	default:
		track.AddEarlier(known)
	}
	t[track.UID] = track
}

// ReadTrack returns the changes of one object in the days from one up to another. It reads only that object's shards.
func ReadTrack(ctx context.Context, api client.Reader, uid types.UID, from, to time.Time) ([]Change, error) {
	timeline := Timeline{uid: &Track{}}
	err := each(ctx, api, PartTotals, from, to, func(totals *v1alpha1.SavingsRecord) error {
		if totals.Spec.Totals == nil {
			return nil
		}
		var shard v1alpha1.SavingsRecord
		name := shardName(totals.Spec.Day, shardOf(uid, int(totals.Spec.Totals.Shards)))
		if err := api.Get(ctx, client.ObjectKey{Name: name}, &shard); err != nil {
			return client.IgnoreNotFound(err)
		}
		tracks, err := tracksOf(&shard)
		if at := slices.IndexFunc(tracks, func(track Track) bool { return track.UID == uid }); at >= 0 {
			timeline.addLater(new(tracks[at]))
		}
		return err
	})
	return timeline[uid].Changes, err
}
