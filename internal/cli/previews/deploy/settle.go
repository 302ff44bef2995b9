package deploy

import (
	"context"
	"io"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"dormouse.dev/dormouse/internal/client/remote"
)

// A container with no probe is ready as soon as it runs, even if it is about to exit. So it must also stay up for a moment.
const (
	// leastUptime is how long, counted from when it is first seen to run.
	leastUptime = 350 * time.Millisecond
	// statusLag is how much later a pod's status shows an exit, since the kubelet looks once a second.
	statusLag = 1150 * time.Millisecond
	// logLag is how soon the kubelet ends the log of a container that has already exited.
	logLag = 100 * time.Millisecond
	// uptimeAfterExit is for a container that has crashed before.
	uptimeAfterExit = 3 * time.Second
)

// unsettled names a container that has no probe, and that has yet to stay up. It may be "".
func (w *watch) unsettled(all []corev1.Pod) (why string) {
	for _, pod := range all {
		for _, status := range pod.Status.ContainerStatuses {
			isProbed := slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool {
				return c.Name == status.Name && (c.ReadinessProbe != nil || c.StartupProbe != nil)
			})
			running := status.State.Running
			if isProbed || running == nil || w.oldPods[pod.UID] && time.Since(running.StartedAt.Time) > time.Minute {
				continue
			}
			if !w.hasStayedUp(pod.Name, status) {
				why = "container " + status.Name + " has no readiness probe; waiting to see that it stays up"
			}
		}
	}
	return why
}

func (w *watch) hasStayedUp(pod string, status corev1.ContainerStatus) bool {
	key := "up " + status.ContainerID
	if status.RestartCount > 0 {
		return w.lasts(key, uptimeAfterExit)
	}
	if w.firstSeen[key].IsZero() {
		time.AfterFunc(leastUptime, func() {
			if w.isRunningNow(pod, status.Name) {
				w.seenRunning.Store(status.ContainerID, true)
				remote.Signal(w.changed)
			}
		})
	}
	_, wasSeen := w.seenRunning.Load(status.ContainerID)
	return w.lasts(key, leastUptime+statusLag) || wasSeen
}

// isRunningNow saves the wait for the pod's status. It follows the container's log, for which the kubelet asks the runtime itself.
func (s *step) isRunningNow(pod, container string) bool {
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	options := &corev1.PodLogOptions{Container: container, Follow: true, TailLines: new(int64(0))}
	log, err := s.core.Pods(s.namespace).GetLogs(pod, options).Stream(ctx)
	if err != nil {
		return false
	}
	defer log.Close()
	time.AfterFunc(logLag, cancel)
	_, _ = io.Copy(io.Discard, log)
	return ctx.Err() != nil
}
