package pods

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestRequestsAreWhatTheSchedulerSetsAside(t *testing.T) {
	const oneGi = "containers: [{resources: {requests: {memory: 1Gi}}}]"
	for text, want := range map[string]string{
		"containers: [{}]": "0",
		oneGi:              "2Gi",
		"containers: [{resources: {limits: {memory: 3Gi}}}]":                                        "6Gi",
		oneGi + ", initContainers: [{resources: {requests: {memory: 4Gi}}}]":                        "8Gi",
		oneGi + ", initContainers: [{restartPolicy: Always, resources: {requests: {memory: 4Gi}}}]": "10Gi",
		oneGi + ", overhead: {memory: 1Gi}":                                                         "4Gi",
		oneGi + ", resources: {requests: {memory: 32Gi}}":                                           "64Gi",
		oneGi + ", resources: {limits: {memory: 32Gi}}":                                             "2Gi",
		"containers: [{}], resources: {limits: {memory: 32Gi}}":                                     "64Gi",
	} {
		var pod corev1.Pod
		if err := yaml.Unmarshal([]byte("spec: {"+text+"}"), &pod); err != nil {
			t.Fatal(err)
		}
		// Placement reads pods from the cache, which slims them.
		Slim(&pod)
		requests := Requests(&pod.Spec, 2)
		if got := requests.Memory().String(); got != want {
			t.Errorf("two pods with %s request %s, want %s", text, got, want)
		}
	}
}

func TestALimitRangeFillsInOnlyWhatAContainerLeavesOpen(t *testing.T) {
	var limitRange corev1.LimitRange
	var pod corev1.Pod
	err := errors.Join(
		yaml.Unmarshal([]byte("spec: {limits: [{type: Container, defaultRequest: {cpu: 1, memory: 1Gi}}]}"), &limitRange),
		yaml.Unmarshal([]byte("spec: {containers: [{}, {resources: {limits: {memory: 2Gi}}}, {resources: {requests: {cpu: 3}}}]}"), &pod),
	)
	if err != nil {
		t.Fatal(err)
	}
	requests := DefaultsOf([]corev1.LimitRange{limitRange}).Requests(&pod.Spec, 1)
	if cpu, memory := requests.Cpu().String(), requests.Memory().String(); cpu != "5" || memory != "4Gi" {
		t.Errorf("the pod requests %s CPUs and %s, want 5 and 4Gi", cpu, memory)
	}
}
