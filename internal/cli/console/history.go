package console

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
)

const (
	// keptChanges bounds the history of one object.
	keptChanges = 100
	// eventLag is how much later than status.since, which is cut to the second, the event of the same change may be.
	eventLag = 2000
)

// change is an entry into a state. The API keeps no history, so it is pieced together from events and from what a watch sees.
type change struct {
	State v1alpha1.State `json:"state"`
	At    int64          `json:"at"`
	// Exact is set if the time is an event's. Only such times are fine enough to measure a wake.
	Exact bool `json:"exact,omitempty"`
}

var announcedStates = []v1alpha1.State{
	v1alpha1.StateStarting, v1alpha1.StateRunning, v1alpha1.StateFallingAsleep, v1alpha1.StateAsleep, v1alpha1.StateWaking,
	v1alpha1.StateStopping, v1alpha1.StateStopped, v1alpha1.StateScheduled, v1alpha1.StateCompleted,
}

func changeOf(event *corev1.Event) (_ change, ok bool) {
	state := v1alpha1.State(event.Reason)
	return change{
		State: state,
		At:    event.EventTime.UnixMilli(),
		Exact: true,
	}, !event.EventTime.IsZero() && slices.Contains(announcedStates, state)
}

// tells reports whether c is the event of the change that rough has from a status.
func (c change) tells(rough change) bool {
	return c.Exact && !rough.Exact && c.State == rough.State && c.At >= rough.At && c.At-rough.At < eventLag
}

// withChange returns a history that has added once, oldest first. It leaves the old one as it is, since that may be on its way to a page.
func withChange(history []change, added change) []change {
	if slices.ContainsFunc(history, func(have change) bool { return have == added || have.tells(added) }) {
		return history
	}
	history = slices.DeleteFunc(slices.Clone(history), added.tells)
	at := len(history)
	for at > 0 && history[at-1].after(added) {
		at--
	}
	history = slices.Insert(history, at, added)
	return history[max(0, len(history)-keptChanges):]
}

// after compares whole seconds unless both are exact. Within one second, what was learnt later happened later.
func (c change) after(other change) bool {
	if c.Exact && other.Exact {
		return c.At > other.At
	}
	return c.At/1000 > other.At/1000
}
