package recorder

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/savings"
	"dormouse.dev/dormouse/internal/reconcile/children"
)

// stored is what is known of the records in the cluster.
type stored struct {
	// until is how far the totals have been counted.
	until   time.Time
	records map[string]*storedRecord
}

type storedRecord struct {
	day, part string
	// version makes a write fail if another leader has written since.
	version string
	// digest is that of the data, if this leader has written it.
	digest [sha256.Size]byte
}

// write brings the record up to the present.
func (r *Recorder) write(ctx context.Context) (err error) {
	now := r.Clock.Now().UTC().Truncate(time.Second)
	defer func() {
		if err != nil {
			r.stored = nil
		}
	}()
	if r.stored == nil {
		if err := r.load(ctx, now); err != nil {
			return err
		}
	}
	for day := r.stored.until.Truncate(savings.Day); day.Before(now); day = day.Add(savings.Day) {
		until := day.Add(savings.Day)
		if until.After(now) {
			until = now
		}
		if err := r.writeDay(ctx, day, until); err != nil {
			return err
		}
		r.stored.until = until
	}
	r.mu.Lock()
	r.timeline.ForgetBefore(now.Truncate(savings.Day))
	r.mu.Unlock()
	return r.expire(ctx, now)
}

// load finds where the record ends, and takes up the tracks of that day.
func (r *Recorder) load(ctx context.Context, now time.Time) error {
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind("SavingsRecordList"))
	if err := r.API.List(ctx, list); err != nil {
		return err
	}
	known := &stored{until: now, records: map[string]*storedRecord{}}
	var latest string
	for _, item := range list.Items {
		record := &storedRecord{day: item.Labels[savings.LabelDay], part: item.Labels[savings.LabelPart], version: item.ResourceVersion}
		known.records[item.Name] = record
		if record.part == savings.PartTotals && record.day <= savings.DayName(now) {
			latest = max(latest, item.Name)
		}
	}
	if latest != "" {
		var totals v1alpha1.SavingsRecord
		if err := r.API.Get(ctx, client.ObjectKey{Name: latest}, &totals); err != nil {
			return err
		}
		if totals.Spec.Totals != nil {
			known.until = totals.Spec.Totals.Until.UTC()
		}
	}
	// A day that is complete ends at the first second of the next.
	earlier, err := savings.ReadTimeline(ctx, r.API, known.until.Add(-time.Second), now.Add(time.Second))
	if err != nil {
		return err
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	r.timeline.AddEarlier(earlier)
	for uid, track := range r.timeline {
		// It was deleted while nobody watched, and is counted only as far as it was seen.
		if !r.present[uid] && track.Last().State != savings.StateDeleted {
			track.Add(savings.Change{At: known.until.Unix(), State: savings.StateDeleted})
		}
	}
	r.stored = known
	return nil
}

func (r *Recorder) writeDay(ctx context.Context, day, until time.Time) error {
	r.mu.Lock()
	// A change in the very last second is stored too, though it adds nothing to the totals yet.
	tracks := r.timeline.Between(day, until.Add(time.Second))
	r.mu.Unlock()
	if len(tracks) == 0 {
		return nil
	}
	shards := 0
	for _, record := range r.stored.records {
		if record.day == savings.DayName(day) && record.part == savings.PartTimeline {
			shards++
		}
	}
	records, err := savings.RecordsOf(tracks, day, until, shards, r.Settings)
	if err != nil {
		return err
	}
	for _, record := range records {
		if err := r.save(ctx, record); err != nil {
			return fmt.Errorf("writing SavingsRecord %s: %w", record.Name, err)
		}
	}
	return nil
}

// save writes a record, unless it is a shard of the timeline that has not changed.
func (r *Recorder) save(ctx context.Context, record *v1alpha1.SavingsRecord) (err error) {
	digest := sha256.Sum256(record.Spec.Data)
	switch known := r.stored.records[record.Name]; {
	case known == nil:
		err = r.API.Create(ctx, record, children.FieldOwner)
	case known.digest == digest && record.Spec.Totals == nil:
		return nil
	default:
		record.ResourceVersion = known.version
		err = r.API.Update(ctx, record, children.FieldOwner)
	}
	r.stored.records[record.Name] = &storedRecord{record.Spec.Day, record.Labels[savings.LabelPart], record.ResourceVersion, digest}
	return err
}

// expire deletes the records that have been kept for long enough.
func (r *Recorder) expire(ctx context.Context, now time.Time) error {
	oldest := map[string]string{
		savings.PartTotals:   savings.DayName(now.Add(-savings.TotalsKept)),
		savings.PartTimeline: savings.DayName(now.Add(-savings.TimelineKept)),
	}
	for name, record := range r.stored.records {
		if record.day >= oldest[record.part] {
			continue
		}
		if err := r.API.Delete(ctx, &v1alpha1.SavingsRecord{ObjectMeta: metav1.ObjectMeta{Name: name}}); client.IgnoreNotFound(err) != nil {
			return err
		}
		delete(r.stored.records, name)
	}
	return nil
}
