package children

import (
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"pgregory.net/rapid"
)

// Digests are stored. If this one changed, an upgrade would rerun Jobs that have finished.
func TestDigestIsStable(t *testing.T) {
	spec := batchv1.JobSpec{Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "a", Image: "b"}}}}}
	if got, err := Digest(&spec); got != "v1-1933b2ed1b23da938ebe" || err != nil {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestNameFitsAndStaysDistinct(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		base := strings.Repeat("a-", rapid.IntRange(0, 40).Draw(t, "length")) + "x"
		one := Name(base+"1", "direct")
		other := Name(base+"2", "direct")
		if faults := validation.IsDNS1035Label(one); len(faults) > 0 || one == other {
			t.Fatalf("%q and %q: %v", one, other, faults)
		}
	})
}
