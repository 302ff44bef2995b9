package doze

import (
	"math"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"dormouse.dev/dormouse/internal/reconcile/pods"
)

func TestPageOutLimit(t *testing.T) {
	const patient = "{name: main, livenessProbe: {httpGet: {port: 80}, periodSeconds: 10, timeoutSeconds: 1, failureThreshold: 3}}"
	const hasty = "periodSeconds: 1, timeoutSeconds: 1, failureThreshold: 2}"
	none := pageOutLimit{bytes: math.MaxInt64}
	for spec, want := range map[string]pageOutLimit{
		"containers: [{name: main}]": none,
		"containers: [{name: main, livenessProbe: {tcpSocket: {port: 80}, " + hasty + "}]": none,
		"containers: [{name: main, readinessProbe: {httpGet: {port: 80}, " + hasty + "}]":  none,
		"containers: [" + patient + "]": {2000 * mebibyte, "main"},
		"containers: [" + patient + "], initContainers: [{name: proxy, restartPolicy: Always, livenessProbe: {grpc: {port: 1}, " + hasty + "}]": {
			100 * mebibyte, "proxy",
		},
		"containers: [{name: main, livenessProbe: {exec: {}, periodSeconds: 10, timeoutSeconds: 1, failureThreshold: 1}}]": {0, "main"},
	} {
		pod := &corev1.Pod{Spec: parse[corev1.PodSpec](t, "{"+spec+"}")}
		pods.Slim(pod)
		if got := pageOutLimitOf(pod); got != want {
			t.Errorf("%s has the limit %+v, and should have %+v", spec, got, want)
		}
	}
}

// This plays the kubelet's part: it starts a try once each period, or as soon as the previous one has timed out.
func TestReadingTheLimitBackRestartsNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		probe := &corev1.Probe{
			PeriodSeconds:    rapid.Int32Range(1, 60).Draw(t, "period"),
			TimeoutSeconds:   rapid.Int32Range(1, 60).Draw(t, "timeout"),
			FailureThreshold: rapid.Int32Range(1, 10).Draw(t, "threshold"),
		}
		pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{LivenessProbe: probe}}}}
		backAt := int32(pageOutLimitOf(pod).bytes / readBackRate)

		var failures int32
		start := rapid.Int32Range(0, probe.PeriodSeconds).Draw(t, "first try")
		for ; start+probe.TimeoutSeconds <= backAt; failures++ {
			start += max(probe.PeriodSeconds, probe.TimeoutSeconds)
		}
		if failures >= probe.FailureThreshold {
			t.Fatalf("%d tries fail in %d s", failures, backAt)
		}
	})
}
