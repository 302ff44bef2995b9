package restore

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"dormouse.dev/dormouse/api/v1alpha1"
)

func disk(namespace, name string, uid types.UID, annotation string) *v1alpha1.Disk {
	return &v1alpha1.Disk{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:   namespace,
			Name:        name,
			UID:         uid,
			Annotations: map[string]string{v1alpha1.AnnotationRestoreState: annotation},
		},
	}
}

func claiming(name string, origin types.UID) string {
	return fmt.Sprintf(`{"formatVersion":1,"name":%q,"origin":%q}`, name, origin)
}

func TestOnlyTheSameNameGetsAnIDBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		word := rapid.SampledFrom([]string{"a", "b", "a-b"})
		original := disk("a", "b", "first", "")
		origin := rapid.SampledFrom([]types.UID{"first", "other", "../b/first", "../../a/b/first", "b/first"}).Draw(t, "origin")
		namespace := word.Draw(t, "namespace")
		name := word.Draw(t, "name")
		same := ID(disk(namespace, name, "second", claiming(name, origin))) == ID(original)
		if same != (namespace == "a" && name == "b" && origin == "first") {
			t.Fatalf("the same id: %t", same)
		}
	})
}

func TestWhatCannotBeReadIsForgotten(t *testing.T) {
	for _, text := range []string{"", "{", "[]", claiming("another", "first"), strings.Replace(claiming("b", "first"), "1", "2", 1)} {
		if origin := Origin(disk("a", "b", "own", text)); origin != "own" {
			t.Errorf("%s: got %s", text, origin)
		}
	}
	object := disk("a", "b", "own", `{"formatVersion":1,"name":"b","runs":{"job":{"result":"Active"}}}`)
	if run := Of(object).RunOf(object, "job"); run != nil {
		t.Errorf("got %+v", run)
	}
}

func TestTheLargestTaskFitsWithRoomToSpare(t *testing.T) {
	var kept State
	for i := range v1alpha1.MaxTaskInstances {
		kept.AddRun(&v1alpha1.Run{JobName: fmt.Sprintf("%063d", i), Result: v1alpha1.RunSucceeded, SpecDigest: "v1-0123456789abcdef"})
	}
	if text, err := json.Marshal(kept); err != nil || len(text) > apivalidation.TotalAnnotationSizeLimitB/2 {
		t.Errorf("it takes %d bytes: %v", len(text), err)
	}
}
