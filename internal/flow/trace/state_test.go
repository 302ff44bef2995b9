package trace

import (
	"testing"

	"pgregory.net/rapid"

	"dormouse.dev/dormouse/internal/flow/component"
)

func TestTheStateOfARun(t *testing.T) {
	broken := []*component.Failure{{Node: "b", Message: "broken"}}
	var (
		good         = Run{}
		waiting      = Run{Waiting: 1}
		retried      = Run{Retried: 1}
		failedDirect = Run{Failures: broken}
		failedStep   = Run{Failures: broken, OfStoredStep: true}
		listed       = Run{Failures: broken, Stored: 1}
		interrupted  = Run{Failures: []*component.Failure{{Code: component.CodeCancelled}}, OfStoredStep: true}
	)
	for name, c := range map[string]struct {
		parts []Run
		want  State
	}{
		"all steps ended":                   {[]Run{good, good}, Succeeded},
		"a step hangs":                      {[]Run{good, waiting}, Running},
		"a step failed":                     {[]Run{good, failedStep, listed}, Failed},
		"a step failed, and another waits":  {[]Run{listed, waiting}, Failed},
		"the store has forgotten a failure": {[]Run{good, failedStep}, Failed},
		"the retry is under way":            {[]Run{failedStep, retried, waiting}, Running},
		"the retry worked":                  {[]Run{failedStep, retried, good}, SucceededAfterRetry},
		"one of two steps failed again":     {[]Run{failedStep, retried, listed}, Failed},
		"the retry left a failed response":  {[]Run{failedDirect, failedStep, retried}, Failed},
		"another replica took a step over":  {[]Run{interrupted, good}, Succeeded},
	} {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			runs := Merge(rapid.Permutation(c.parts).Draw(t, "parts"))
			if len(runs) != 1 || runs[0].State != c.want || (len(runs[0].Failures) > 0) != (c.want == Failed) {
				t.Fatalf("got %+v, want %s", runs, c.want)
			}
			Doubt(runs)
			if certain := c.want == Failed || c.want == Running; certain != (runs[0].State == c.want) {
				t.Errorf("without the whole store, it is %s", runs[0].State)
			}
		}))
	}
	if runs := Merge([]Run{retried}); len(runs) != 0 {
		t.Errorf("an old retry alone is listed: %+v", runs)
	}
}
