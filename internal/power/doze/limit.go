package doze

import (
	"fmt"
	"math"

	corev1 "k8s.io/api/core/v1"

	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// readBackRate is how many bytes a second a pod is taken to get back from swap. A local SSD does better.
const readBackRate = 100 * mebibyte

// pageOutLimit bounds how much of a pod's memory may be in swap. A program can stand still until all of that is back, as in a
// garbage collection, and its liveness probe must not run out of tries meanwhile.
type pageOutLimit struct {
	bytes int64
	// container is the one whose probe sets the limit, or "" if there is no limit.
	container string
}

func pageOutLimitOf(pod *corev1.Pod) pageOutLimit {
	limit := pageOutLimit{bytes: math.MaxInt64}
	for _, container := range pods.LongRunning(&pod.Spec) {
		probe := container.LivenessProbe
		// The kernel answers a TCP probe, whatever the program is doing.
		if probe == nil || probe.TCPSocket != nil {
			continue
		}
		seconds := min(secondsToSpare(probe), math.MaxInt32)
		if bytes := seconds * readBackRate; bytes < limit.bytes {
			limit = pageOutLimit{bytes: bytes, container: container.Name}
		}
	}
	return limit
}

// secondsToSpare returns how long a container can stand still without failing probe for good. The last try keeps one second
// for its answer.
func secondsToSpare(probe *corev1.Probe) int64 {
	eachTry := int64(max(probe.PeriodSeconds, probe.TimeoutSeconds))
	return int64(probe.FailureThreshold-1)*eachTry + int64(probe.TimeoutSeconds-1)
}

func (l pageOutLimit) describe() string {
	what := "its memory is not paged out"
	if l.bytes > 0 {
		what = fmt.Sprintf("only %d MiB of its memory is paged out", l.bytes/mebibyte)
	}
	return what + ", because container " + l.container + " could be restarted while it waits for the disk; " +
		"raise its livenessProbe's failureThreshold"
}
