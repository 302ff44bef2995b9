// Package savings is the lasting record of what sleeping and dozing have released, and the reports that are made from it.
//
// The record is a timeline: for each object, the times at which its state or its released requests changed. A day's totals
// are always added up afresh from its timeline, and never added to. So however often a day is written, and by whichever
// leader, no second is counted twice.
package savings

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// Day is the length of a day in UTC.
const Day = 24 * time.Hour

// StateDeleted ends a track.
const StateDeleted v1alpha1.State = "Deleted"

// Track is the timeline of one object. Its JSON is a stored format. Times are in Unix seconds.
type Track struct {
	UID       types.UID         `json:"uid"`
	Namespace string            `json:"namespace"`
	Kind      string            `json:"kind"`
	Name      string            `json:"name"`
	Owner     string            `json:"owner,omitempty"`
	Labels    map[string]string `json:"labels,omitempty"`
	// Since and Why are from its latest status.
	Since int64  `json:"since"`
	Why   string `json:"why,omitempty"`
	// Changes is in the order of time. Each holds until the next.
	Changes []Change `json:"changes"`
}

// Change is the start of a stretch in which an object's state and its released requests stay the same.
type Change struct {
	At        int64          `json:"at"`
	State     v1alpha1.State `json:"state"`
	MilliCPU  int64          `json:"milliCPU,omitempty"`
	MemoryMiB int64          `json:"memoryMiB,omitempty"`
	// By says what caused the wake, if this is one.
	By string `json:"by,omitempty"`
}

// Last returns the latest change, or an empty one.
func (t *Track) Last() Change {
	if len(t.Changes) == 0 {
		return Change{}
	}
	return t.Changes[len(t.Changes)-1]
}

// Add appends a change, unless the track has it already. Time never runs backwards, even if leaders' clocks differ.
func (t *Track) Add(change Change) {
	last := t.Last()
	change.At = max(change.At, last.At)
	if change != last {
		t.Changes = append(t.Changes, change)
	}
}

// AddEarlier puts before the track's changes those of another copy of it that came sooner.
func (t *Track) AddEarlier(other *Track) {
	if len(t.Changes) == 0 {
		t.Changes = other.Changes
		return
	}
	// Several changes can fall in one second, so look for the very one.
	count := slices.Index(other.Changes, t.Changes[0])
	if count < 0 {
		count, _ = slices.BinarySearchFunc(other.Changes, t.Changes[0].At+1, byTime)
	}
	t.Changes = slices.Concat(other.Changes[:count], t.Changes)
}

func byTime(change Change, at int64) int { return cmp.Compare(change.At, at) }

// Between returns the changes that say what the object did from one time up to another. The first may be from earlier. It
// returns none if the object did not exist then.
func (t *Track) Between(from, to int64) []Change {
	first, _ := slices.BinarySearchFunc(t.Changes, from, byTime)
	end, _ := slices.BinarySearchFunc(t.Changes, to, byTime)
	changes := t.Changes[max(0, first-1):end]
	if len(changes) > 0 && changes[0].State == StateDeleted {
		return nil
	}
	return changes
}

// stretches yields each change with the seconds for which it held between two times.
func (t *Track) stretches(from, to int64) iter.Seq2[Change, int64] {
	return func(yield func(Change, int64) bool) {
		changes := t.Between(from, to)
		for i, change := range changes {
			end := to
			if i+1 < len(changes) {
				end = changes[i+1].At
			}
			if change.State != StateDeleted && !yield(change, end-max(change.At, from)) {
				return
			}
		}
	}
}

// Timeline has the track of each object.
type Timeline map[types.UID]*Track

// AddEarlier merges tracks from the record, which are no newer than any that the timeline has.
func (t Timeline) AddEarlier(earlier Timeline) {
	for uid, track := range earlier {
		if known := t[uid]; known != nil {
			known.AddEarlier(track)
		} else {
			t[uid] = track
		}
	}
}

// Between returns copies of the tracks, cut down to a period, in the order of their UIDs.
func (t Timeline) Between(from, to time.Time) (tracks []Track) {
	for _, track := range t {
		part := *track
		part.Changes = slices.Clone(track.Between(from.Unix(), to.Unix()))
		if len(part.Changes) > 0 {
			tracks = append(tracks, part)
		}
	}
	slices.SortFunc(tracks, func(a, b Track) int { return cmp.Compare(a.UID, b.UID) })
	return tracks
}

// ForgetBefore drops what no period from that time on needs.
func (t Timeline) ForgetBefore(from time.Time) {
	const forever = 1 << 62
	for uid, track := range t {
		track.Changes = slices.Clone(track.Between(from.Unix(), forever))
		if len(track.Changes) == 0 {
			delete(t, uid)
		}
	}
}
