//go:build linux

package main

import (
	"strings"
	"testing"
)

func TestAMissedTargetFailsAfterTheFiguresArePrinted(t *testing.T) {
	for name, c := range map[string]struct {
		target *target
		fails  bool
	}{
		"no target":       {nil, false},
		"at its maximum":  {atMost(2), false},
		"at its minimum":  {atLeast(2), false},
		"over a maximum":  {atMost(0), true},
		"under a minimum": {atLeast(3), true},
	} {
		var out strings.Builder
		err := report(&out, []figure{{"lost", 2, c.target}})
		if (err != nil) != c.fails {
			t.Errorf("%s: the error is %v", name, err)
		}
		if !strings.HasSuffix(out.String(), "\n{\"lost\":2}\n") {
			t.Errorf("%s: it does not end with the JSON:\n%s", name, &out)
		}
	}
}
