package console

import (
	"context"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/savings"
)

const (
	// keptChanges bounds the history of one object.
	keptChanges = 100
	// eventLag is how many milliseconds later than status.since the Event for the same change may be. status.since is
	// truncated to the second.
	eventLag = 2000
)

// change records that an object entered a state. The past comes from the record of savings. What has happened since that
// was read comes from Events, and from the statuses that the console watches.
type change struct {
	State v1alpha1.State `json:"state"`
	At    int64          `json:"at"`
	// Exact is set if the time comes from an Event. Only those times are precise enough to measure a wake.
	Exact bool `json:"exact,omitempty"`
}

var announcedStates = []v1alpha1.State{
	v1alpha1.StateStarting, v1alpha1.StateRunning, v1alpha1.StateDozing, v1alpha1.StateFallingAsleep, v1alpha1.StateAsleep,
	v1alpha1.StateWaking, v1alpha1.StateStopping, v1alpha1.StateStopped, v1alpha1.StateScheduled, v1alpha1.StateCompleted,
	v1alpha1.StateFailed,
}

func changeOf(event *corev1.Event) (_ change, ok bool) {
	state := v1alpha1.State(event.Reason)
	if event.EventTime.IsZero() || !slices.Contains(announcedStates, state) {
		return change{}, false
	}
	return change{State: state, At: event.EventTime.UnixMilli(), Exact: true}, true
}

// supersedes reports whether c, from an Event, is the same change as rough, from a status.
func (c change) supersedes(rough change) bool {
	return c.Exact && !rough.Exact && c.State == rough.State && c.At >= rough.At && c.At-rough.At < eventLag
}

// withChange returns history with added inserted in time order, unless it is a duplicate. It does not modify history,
// which may be being sent to a page.
func withChange(history []change, added change) []change {
	if slices.ContainsFunc(history, func(have change) bool { return have == added || have.supersedes(added) }) {
		return history
	}
	history = slices.DeleteFunc(slices.Clone(history), added.supersedes)
	at := len(history)
	for at > 0 && history[at-1].after(added) {
		at--
	}
	history = slices.Insert(history, at, added)
	return history[max(0, len(history)-keptChanges):]
}

// after reports whether c happened after other. It compares whole seconds unless both times are exact, so changes
// within one second stay in the order in which they were seen.
func (c change) after(other change) bool {
	if c.Exact && other.Exact {
		return c.At > other.At
	}
	return c.At/1000 > other.At/1000
}

// changesOf leaves out the recorded changes in which only the released requests differ.
func changesOf(recorded []savings.Change) []change {
	changes := []change{}
	for _, one := range recorded {
		if len(changes) == 0 || changes[len(changes)-1].State != one.State {
			changes = append(changes, change{State: one.State, At: one.At * 1000})
		}
	}
	return changes
}

// loadRecord adds the last day to the histories on the board, which is as far back as the overview goes. For a user who may not
// read the record, they begin with the Events.
func (w *watches) loadRecord(ctx context.Context) {
	timeline, _ := savings.ReadTimeline(ctx, w.api, time.Now().Add(-savings.Day), time.Now())
	w.board.edit(func() {
		for uid, track := range timeline {
			if track.Last().State == savings.StateDeleted {
				continue
			}
			for _, recorded := range changesOf(track.Changes) {
				w.board.addChange(uid, recorded)
			}
			w.board.touch(uid)
		}
	})
}

// history returns all that the record has of one object.
func (c *caller) history(request *http.Request) ([]change, error) {
	object, err := c.object(request)
	if err != nil {
		return nil, err
	}
	recorded, err := savings.ReadTrack(request.Context(), c.records, object.GetUID(), time.Now().Add(-savings.TimelineKept), time.Now())
	if apierrors.IsForbidden(err) {
		err = nil
	}
	return changesOf(recorded), err
}
