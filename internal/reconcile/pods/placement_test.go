package pods

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestAPodIsKeptToItsImagesArchitecture(t *testing.T) {
	for _, test := range []struct{ image, chosen, want string }{
		{"registry.example.com/dormouse:v1-0a1b-arm64", "", "arm64"},
		{"registry.example.com/dormouse:v1-amd64@sha256:0a1b", "", "amd64"},
		{"registry.example.com/dormouse:v1-amd64", "arm64", "arm64"},
		{"registry.example.com/tools-amd64/dormouse:v1", "", ""},
	} {
		var spec corev1.PodSpec
		if test.chosen != "" {
			spec.NodeSelector = map[string]string{corev1.LabelArchStable: test.chosen}
		}
		MatchArchitecture(&spec, test.image)
		if got := spec.NodeSelector[corev1.LabelArchStable]; got != test.want {
			t.Errorf("%s runs on %q, want %q", test.image, got, test.want)
		}
	}
}
