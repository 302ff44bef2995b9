package pods

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// MatchArchitecture keeps a pod to the nodes that can run image, unless its node selector names an architecture already.
// Each of Dormouse's own images is for one architecture, which is at the end of its tag. The chart reads the tag in the
// same way.
func MatchArchitecture(spec *corev1.PodSpec, image string) {
	tagged, _, _ := strings.Cut(image, "@")
	for _, architecture := range []string{"amd64", "arm64"} {
		if strings.HasSuffix(tagged, "-"+architecture) {
			spec.NodeSelector = labels.Merge(labels.Set{corev1.LabelArchStable: architecture}, spec.NodeSelector)
		}
	}
}

// LeaveUserToOpenShift takes the fixed user and group out of a pod. OpenShift gives each namespace a range of IDs, fills
// these fields from it, and refuses a pod that names others.
func LeaveUserToOpenShift(spec *corev1.PodSpec) {
	spec.SecurityContext.RunAsUser = nil
	spec.SecurityContext.FSGroup = nil
}
