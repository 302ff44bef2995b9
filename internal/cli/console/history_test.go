package console

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestAHistoryHasEachChangeOnceAndInOrder(t *testing.T) {
	waking := change{"Waking", 10_300, true}
	running := change{"Running", 10_900, true}
	seenWaking := change{"Waking", 10_000, false}
	seenRunning := change{"Running", 10_000, false}
	for name, test := range map[string]struct{ learnt, want []change }{
		"status, then event":       {[]change{seenWaking, waking, seenRunning, running}, []change{waking, running}},
		"event, then status":       {[]change{waking, running, seenRunning}, []change{waking, running}},
		"events that come late":    {[]change{seenWaking, seenRunning, waking, running}, []change{waking, running}},
		"events listed again":      {[]change{running, waking, running, waking}, []change{waking, running}},
		"no right to events":       {[]change{seenWaking, seenRunning, seenRunning}, []change{seenWaking, seenRunning}},
		"a failure has no event":   {[]change{waking, {"Failed", 10_000, false}}, []change{waking, {"Failed", 10_000, false}}},
		"the same state, later on": {[]change{running, {"Running", 60_000, false}}, []change{running, {"Running", 60_000, false}}},
	} {
		var got []change
		for _, added := range test.learnt {
			got = withChange(got, added)
		}
		if diff := cmp.Diff(test.want, got); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestAHistoryDropsItsOldest(t *testing.T) {
	var history []change
	for second := range int64(keptChanges + 5) {
		history = withChange(history, change{State: "Running", At: second * 1000})
	}
	if len(history) != keptChanges || history[0].At != 5000 {
		t.Errorf("it has %d changes, from %v", len(history), history[0])
	}
}
