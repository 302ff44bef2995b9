package validate

import (
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func TestAMisspeltGroupIsCheckedAndAnotherProjectsIsNot(t *testing.T) {
	for apiVersion, want := range map[string]bool{
		"dormouse.dev/v1alpha1":  true,
		"dormouse.io/v1alpha1":   true,
		"doormouse.dev/v1alpha1": true,
		"v1alpha1":               true,
		"argoproj.io/v1alpha1":   false,
	} {
		object := &unstructured.Unstructured{Object: map[string]any{"apiVersion": apiVersion, "kind": "Application"}}
		if got := Ours(object); got != want {
			t.Errorf("%s: got %t", apiVersion, got)
		}
	}
}
