package module

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"dormouse.dev/dormouse/internal/flow/trace"
	"dormouse.dev/dormouse/internal/flow/value"
)

func TestStoredPastRunsOpen(t *testing.T) {
	paths, _ := filepath.Glob("testdata/stored/*.json.gz")
	if len(paths) == 0 {
		t.Fatal("there are none")
	}
	for _, path := range paths {
		data, _ := os.ReadFile(path)
		past, err := decodePastRuns(data)
		if err != nil {
			t.Fatal(err)
		}
		flow := past.Flows["uid"]
		runs := trace.Merge(append(flow.Traces, flow.Steps...))
		if len(runs) != 1 || runs[0].State != trace.Failed || runs[0].Trigger.String() != "web POST /hook (202)" {
			t.Errorf("%s has %+v", path, runs)
		}
	}
}

func TestTheNewestRunsAreKeptWhenNotAllFit(t *testing.T) {
	var flow pastFlow
	for i := range 2 * trace.Kept {
		var noise strings.Builder
		for range 2000 {
			noise.WriteString(rand.Text())
		}
		spans := []trace.Span{{Payload: value.OfString(noise.String())}}
		flow.Traces = append(flow.Traces, trace.Run{ID: strconv.Itoa(i), End: time.Unix(int64(i), 0), Spans: spans})
	}
	data, err := (&pastRuns{FormatVersion: pastRunsVersion, Flows: map[types.UID]pastFlow{"uid": flow}}).encode()
	if err != nil || len(data) > maxPastRuns {
		t.Fatalf("got %d bytes, and %v", len(data), err)
	}
	past, err := decodePastRuns(data)
	if err != nil {
		t.Fatal(err)
	}
	if kept := past.Flows["uid"].Traces; len(kept) < 10 || kept[len(kept)-1].ID != strconv.Itoa(2*trace.Kept-1) {
		t.Errorf("it kept %d runs", len(kept))
	}
}
