package android

import (
	"fmt"
	"slices"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"
)

// Runs arrive, start when they may, meet obstacles and end, in any order.
func TestTurnsAreSafeAndFair(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var turns []turn
		arrivals, blocked := 0, map[string]string{}
		pick := func(t *rapid.T) int {
			if len(turns) == 0 {
				t.Skip("no runs")
			}
			return rapid.IntRange(0, len(turns)-1).Draw(t, "run")
		}
		t.Repeat(map[string]func(*rapid.T){
			"arrive": func(t *rapid.T) {
				arrivals++
				name := fmt.Sprint("job-", arrivals)
				turns = append(turns, turn{
					job: &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: name}}, task: name, queued: time.Unix(int64(arrivals), 0),
					need: rapid.SampledFrom([]need{needUse, needWake, needPrivate, needData}).Draw(t, "need"),
				})
			},
			"start": func(t *rapid.T) {
				run := &turns[pick(t)]
				run.started = run.started || run.waiting == ""
			},
			"end": func(t *rapid.T) {
				at := pick(t)
				turns = slices.Delete(turns, at, at+1)
			},
			"block or unblock": func(t *rapid.T) {
				blocked[turns[pick(t)].task] = rapid.SampledFrom([]string{"", "in the way"}).Draw(t, "obstacle")
			},
			"": func(t *rapid.T) {
				slices.Reverse(turns)
				takeTurns(turns, func(run turn) string { return blocked[run.task] })
				admitted := slices.DeleteFunc(slices.Clone(turns), func(run turn) bool { return run.waiting != "" })
				if len(admitted) > 1 && slices.ContainsFunc(admitted, func(run turn) bool { return run.need.exclusive() }) {
					t.Fatalf("a run that has the data is not alone: %+v", admitted)
				}
				for i, run := range turns {
					if run.started || blocked[run.task] != "" {
						continue
					}
					if len(admitted) == 0 {
						t.Fatalf("%s could run, and nothing does", run.task)
					}
					if run.waiting != "" &&
						slices.ContainsFunc(turns[i:], func(later turn) bool { return !later.started && later.waiting == "" }) {
						t.Fatalf("%s is overtaken", run.task)
					}
				}
			},
		})
	})
}
