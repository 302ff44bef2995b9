package pods

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// slowStart is how long a container may run unready before that is worth a mention.
const slowStart = 10 * time.Second

// pullGrace covers the kubelet's first three attempts to pull an image. One often fails and the next succeeds,
// as when many pods start at once and meet a limit on pulls.
const pullGrace = 45 * time.Second

// noSuchImage matches the registry errors that a retry will not fix.
var noSuchImage = regexp.MustCompile(`(?i)not found|manifest unknown|repository does not exist`)

// Faults are the reasons that a stalled Diagnosis can have.
var Faults = []string{
	v1alpha1.ReasonImageUnavailable,
	v1alpha1.ReasonContainerConfig,
	v1alpha1.ReasonCrashLoop,
	v1alpha1.ReasonPortNotListening,
	v1alpha1.ReasonProbeFailing,
}

// Diagnosis is what keeps pods from becoming ready.
type Diagnosis struct {
	// Problem is nil if nothing is known to be wrong. It is stalled only if every pod has a stalled problem.
	Problem *health.Problem
	// Recheck is how long it is until a timeout changes the diagnosis. It is zero if none will.
	Recheck time.Duration
}

// Diagnose examines the pods of the newest revision. It ignores older ones, whose problems may have been fixed since. A
// container that has run for longer than timeout without becoming ready is reported as stalled.
func Diagnose(all []corev1.Pod, now time.Time, timeout time.Duration) Diagnosis {
	live := slices.DeleteFunc(slices.Clone(all), func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil })
	slices.SortFunc(live, func(a, b corev1.Pod) int {
		return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	var diagnosis Diagnosis
	allStalled := true
	for i := range live {
		if kube.ControllerKey(&live[i]) != kube.ControllerKey(&live[0]) {
			continue
		}
		problem, recheck := diagnosePod(&live[i], now, timeout)
		allStalled = allStalled && problem != nil && problem.Stalled
		diagnosis.Problem = cmp.Or(diagnosis.Problem, problem)
		diagnosis.Recheck = health.Soonest(diagnosis.Recheck, recheck)
	}
	if diagnosis.Problem != nil {
		diagnosis.Problem.Stalled = allStalled
	}
	return diagnosis
}

func diagnosePod(pod *corev1.Pod, now time.Time, timeout time.Duration) (problem *health.Problem, recheck time.Duration) {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Reason == corev1.PodReasonUnschedulable {
			return health.Waiting(v1alpha1.ReasonUnschedulable, "no node can take pod %s: %s; lower its requests, or add capacity",
				pod.Name, condition.Message), 0
		}
	}
	containers := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		at := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == status.Name })
		if at < 0 || status.Ready {
			continue
		}
		if problem, recheck := failedToPull(pod, &containers[at], &status, now, timeout); problem != nil {
			return problem, recheck
		}
		if problem := failedToRun(pod, &status); problem != nil {
			return problem, 0
		}
		probe := cmp.Or(containers[at].ReadinessProbe, containers[at].StartupProbe)
		if probe != nil && status.State.Running != nil {
			unready := now.Sub(status.State.Running.StartedAt.Time) - time.Duration(probe.InitialDelaySeconds)*time.Second
			if mention := min(slowStart, timeout); unready < mention {
				recheck = health.Soonest(recheck, mention-unready)
				continue
			}
			problem = stillStarting(pod, status.Name, probe, timeout)
			if unready >= timeout {
				problem = failingProbe(pod, status.Name, probe)
			}
			recheck = health.Soonest(recheck, timeout-unready)
		}
	}
	return problem, recheck
}

func failedToPull(
	pod *corev1.Pod,
	container *corev1.Container,
	status *corev1.ContainerStatus,
	now time.Time,
	timeout time.Duration,
) (*health.Problem, time.Duration) {
	waiting := cmp.Or(status.State.Waiting, &corev1.ContainerStateWaiting{})
	// The kubelet's message is left out. It changes with each retry, and every change would cause a status write and an
	// event.
	const seeWhy = "for the registry's answer, run: kubectl describe pod -n %s %s"
	switch waiting.Reason {
	case "ErrImageNeverPull", "InvalidImageName":
	case "ErrImagePull", "ImagePullBackOff":
		left := lastChange(pod).Add(min(pullGrace, timeout)).Sub(now)
		if left > 0 && !noSuchImage.MatchString(waiting.Message) {
			return health.Waiting(
				v1alpha1.ReasonImageUnavailable,
				"image %q could not be pulled, which is being tried again; "+seeWhy,
				container.Image,
				pod.Namespace,
				pod.Name,
			), left
		}
	default:
		return nil, 0
	}
	return health.Stalled(v1alpha1.ReasonImageUnavailable,
		"image %q cannot be pulled; correct its name, or give the pod a pull secret; "+seeWhy, container.Image, pod.Namespace, pod.Name), 0
}

// lastChange returns the time of the pod's latest condition change, or of its creation. It stands in for the time of a
// failed pull, which the pod's status does not record.
func lastChange(pod *corev1.Pod) time.Time {
	last := pod.CreationTimestamp.Time
	for _, condition := range pod.Status.Conditions {
		if condition.LastTransitionTime.After(last) {
			last = condition.LastTransitionTime.Time
		}
	}
	return last
}

func failedToRun(pod *corev1.Pod, status *corev1.ContainerStatus) *health.Problem {
	waiting := cmp.Or(status.State.Waiting, &corev1.ContainerStateWaiting{})
	switch waiting.Reason {
	case "CreateContainerConfigError", "CreateContainerError", "RunContainerError":
		return health.Stalled(v1alpha1.ReasonContainerConfig, "container %s cannot start: %s; create what is missing, or correct the spec",
			status.Name, waiting.Message)
	}
	last := status.LastTerminationState.Terminated
	if last == nil || waiting.Reason != "CrashLoopBackOff" && status.State.Terminated == nil {
		return nil
	}
	// The termination message is left out: it is the program's own output, and may hold secrets.
	how := fmt.Sprintf("exit code %d", last.ExitCode)
	if last.Reason != "" && last.Reason != "Error" {
		how += ", " + last.Reason
	}
	return health.Stalled(v1alpha1.ReasonCrashLoop, "container %s keeps ending (%s); see why with: kubectl logs -n %s %s -c %s",
		status.Name, how, pod.Namespace, pod.Name, status.Name)
}

func stillStarting(pod *corev1.Pod, container string, probe *corev1.Probe, timeout time.Duration) *health.Problem {
	if probe.TCPSocket != nil {
		port, _ := ResolvePort(&pod.Spec, probe.TCPSocket.Port)
		return notListeningYet(port, timeout)
	}
	return health.Waiting(v1alpha1.ReasonRollingOut, "container %s is starting, and has up to %s to pass its probe", container, timeout)
}

func failingProbe(pod *corev1.Pod, container string, probe *corev1.Probe) *health.Problem {
	if probe.TCPSocket != nil {
		port, _ := ResolvePort(&pod.Spec, probe.TCPSocket.Port)
		return portNotListening(port)
	}
	return health.Stalled(v1alpha1.ReasonProbeFailing,
		"container %s runs but fails its probe; see why with: kubectl describe pod -n %s %s",
		container, pod.Namespace, pod.Name)
}

// DiagnoseClosedPort examines ready pods that refuse connections. A pod with no probe is ready at once, and may still be starting.
func DiagnoseClosedPort(all []corev1.Pod, port int32, now time.Time, timeout time.Duration) Diagnosis {
	var left time.Duration
	for i := range all {
		left = max(left, lastChange(&all[i]).Add(timeout).Sub(now))
	}
	if left > 0 {
		return Diagnosis{Problem: notListeningYet(port, timeout), Recheck: left}
	}
	return Diagnosis{Problem: portNotListening(port)}
}

func notListeningYet(port int32, timeout time.Duration) *health.Problem {
	return health.Waiting(v1alpha1.ReasonRollingOut, "the pod is starting, and has up to %s to listen on port %d", timeout, port)
}

func portNotListening(port int32) *health.Problem {
	return health.Stalled(v1alpha1.ReasonPortNotListening,
		"the pod runs but nothing listens on port %d; correct the port, and make the program listen on all addresses, not on localhost",
		port)
}
