package console

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
)

const (
	// keptChanges bounds the history of one object.
	keptChanges = 100
	// eventLag is how many milliseconds later than status.since the Event for the same change may be. status.since is
	// truncated to the second.
	eventLag = 2000
)

// change records that an object entered a state. The API keeps no history, so the console reconstructs it from Events
// and from the statuses that it watches.
type change struct {
	State v1alpha1.State `json:"state"`
	At    int64          `json:"at"`
	// Exact is set if the time comes from an Event. Only those times are precise enough to measure a wake.
	Exact bool `json:"exact,omitempty"`
}

var announcedStates = []v1alpha1.State{
	v1alpha1.StateStarting, v1alpha1.StateRunning, v1alpha1.StateDozing, v1alpha1.StateFallingAsleep, v1alpha1.StateAsleep,
	v1alpha1.StateWaking, v1alpha1.StateStopping, v1alpha1.StateStopped, v1alpha1.StateScheduled, v1alpha1.StateCompleted,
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
