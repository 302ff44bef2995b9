package devenv

import (
	"fmt"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"dormouse.dev/dormouse/api/v1alpha1"
)

func TestAPoolConvergesAndForgetsNoNode(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var status v1alpha1.DevenvStatus
		var alive []string
		replicas := 0
		revision := "a"
		made := 0
		ready := func() int {
			return len(slices.DeleteFunc(slices.Clone(status.Workers), func(node v1alpha1.DevenvNode) bool { return !node.Ready }))
		}
		step := func() {
			before := ready()
			plan(&status, v1alpha1.PoolWorker, replicas, revision, metav1.Unix(int64(made), 0), func() string {
				made++
				alive = append(alive, fmt.Sprint(made))
				return fmt.Sprint(made)
			})
			var listed []string
			for _, node := range status.Workers {
				listed = append(listed, node.Name)
			}
			for _, node := range status.PendingDeletion {
				listed = append(listed, node.Name)
			}
			if !slices.Equal(slices.Sorted(slices.Values(listed)), slices.Sorted(slices.Values(alive))) ||
				len(status.Workers) > replicas+1 ||
				len(status.Workers) < replicas {
				t.Fatalf("%v exist, %d are wanted, and status is %+v", alive, replicas, status)
			}
			if ready() < min(before, replicas) {
				t.Fatalf("%d were ready and %d are wanted, and it has kept %d", before, replicas, ready())
			}
		}
		progress := func(happens func() bool) {
			for i := range status.Workers {
				if happens() {
					status.Workers[i].Ready = true
					status.Workers[i].Joined = true
				}
			}
			status.PendingDeletion = slices.DeleteFunc(status.PendingDeletion, func(node v1alpha1.LeavingNode) bool {
				gone := happens()
				if gone {
					alive = slices.DeleteFunc(alive, func(name string) bool { return name == node.Name })
				}
				return gone
			})
		}
		t.Repeat(map[string]func(*rapid.T){
			"scale":    func(t *rapid.T) { replicas = rapid.IntRange(0, 4).Draw(t, "replicas") },
			"change":   func(t *rapid.T) { revision = rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "revision") },
			"progress": func(t *rapid.T) { progress(func() bool { return rapid.Bool().Draw(t, "happens") }) },
			"":         func(*rapid.T) { step() },
		})
		for range 20 {
			progress(func() bool { return true })
			step()
		}
		if len(alive) != replicas ||
			slices.ContainsFunc(status.Workers, func(node v1alpha1.DevenvNode) bool { return node.Revision != revision }) {
			t.Fatalf("it has settled at %+v", status)
		}
	})
}
