package deploy

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"helm.sh/helm/v4/pkg/kube"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/cli-runtime/pkg/resource"

	"dormouse.dev/dormouse/internal/reconcile/health"
)

const (
	lastLines = 20
	maxLog    = 16 << 10
)

// GetWaiter implements kube.Interface.
func (s *step) GetWaiter(kube.WaitStrategy) (kube.Waiter, error) { return s, nil }

// Wait implements kube.Waiter. Like the next three, it has the step's deadline in place of Helm's timeout.
func (s *step) Wait(resources kube.ResourceList, _ time.Duration) error {
	return s.awaitStarted(s.managed(resources))
}

// WaitWithJobs implements kube.Waiter.
func (s *step) WaitWithJobs(resources kube.ResourceList, _ time.Duration) error {
	return s.Wait(resources, 0)
}

// WatchUntilReady implements kube.Waiter. Helm calls it for a hook, and expects a wait only for a Job or a Pod.
func (s *step) WatchUntilReady(resources kube.ResourceList, _ time.Duration) error {
	return s.awaitStarted(resources.Filter(isRun))
}

// WaitForDelete implements kube.Waiter.
func (s *step) WaitForDelete(resources kube.ResourceList, _ time.Duration) error {
	return s.await(func(ctx context.Context) (string, error) {
		for _, info := range resources {
			if live, err := s.read(ctx, info); live != nil || err != nil {
				return nameOf(objectOf(info)) + " is being deleted", err
			}
		}
		return "", nil
	})
}

// watch is one wait for some objects to start.
type watch struct {
	*step
	// pods and replicaSets are all of the namespace, as of the latest look.
	pods        []corev1.Pod
	replicaSets []appsv1.ReplicaSet
	// seenRunning has the IDs of the containers that their kubelet has just found running.
	seenRunning sync.Map
	// firstSeen has the time at which each thing that must last a while was first noticed.
	firstSeen map[string]time.Time
	// retried has the objects that have been given a fresh attempt.
	retried map[types.UID]bool
}

// lasts reports whether what has been so for length, counted from the first call for it.
func (w *watch) lasts(what string, length time.Duration) bool {
	if w.firstSeen[what].IsZero() {
		w.firstSeen[what] = time.Now()
	}
	return time.Since(w.firstSeen[what]) >= length
}

func (s *step) awaitStarted(resources kube.ResourceList) error {
	if len(resources) == 0 {
		return nil
	}
	w := &watch{step: s, firstSeen: map[string]time.Time{}, retried: map[types.UID]bool{}}
	backends := backendsOf(resources)
	var first finding
	err := s.await(func(ctx context.Context) (string, error) {
		findings, err := w.look(ctx, &resources)
		if err == nil && len(findings) == 0 {
			findings, err = w.assessBackends(ctx, backends)
		}
		if err != nil || len(findings) == 0 {
			return "", err
		}
		var isFatal bool
		first, isFatal = judge(findings)
		if isFatal {
			return "", fmt.Errorf("%s: %s", first.object, health.Plain(first.why))
		}
		if len(findings) > 1 {
			return fmt.Sprintf("%s: %s; %d more to start", first.object, first.why, len(findings)-1), nil
		}
		return first.object + ": " + first.why, nil
	})
	if err == nil {
		return nil
	}
	// The lines must be fetched now, since a hook's policy or the rollback is about to delete the pod.
	_ = s.fail(fmt.Errorf("%w%s", err, s.lastLines(first.pods)))
	return err
}

// look returns a finding for each of resources that has not started. It drops those that need no further look.
func (w *watch) look(ctx context.Context, resources *kube.ResourceList) (findings []finding, _ error) {
	var list corev1.PodList
	var sets appsv1.ReplicaSetList
	if err := cmp.Or(w.cache.List(ctx, &list), w.cache.List(ctx, &sets)); err != nil {
		return nil, err
	}
	w.pods = list.Items
	w.replicaSets = sets.Items
	var left []*resource.Info
	for _, info := range *resources {
		found, err := w.assess(ctx, info)
		if err != nil {
			return nil, err
		}
		if found.why != "" {
			found.object = nameOf(objectOf(info))
			if isHook(info) {
				found.object = "the hook " + found.object
			}
			findings = append(findings, found)
		}
		if found.why != "" || found.canRelapse {
			left = append(left, info)
		}
	}
	*resources = left
	return findings, nil
}

// judge returns the finding that matters most, and whether it is reason to give up. A program often exits until its database is
// there, so crashes are fatal only if nothing else is still starting.
func judge(findings []finding) (_ finding, isFatal bool) {
	if at := slices.IndexFunc(findings, func(f finding) bool { return f.isFatal }); at >= 0 {
		return findings[at], true
	}
	if at := slices.IndexFunc(findings, func(f finding) bool { return f.crashes == 0 }); at >= 0 {
		return findings[at], false
	}
	worst := slices.MaxFunc(findings, func(a, b finding) int { return int(a.crashes - b.crashes) })
	return worst, worst.crashes >= maxCrashes
}

// lastLines returns the end of the log of the container that is most likely at fault, with a heading. It returns "" if there is none.
func (s *step) lastLines(among []corev1.Pod) string {
	ctx, cancel := context.WithTimeout(s.ctx, 10*time.Second)
	defer cancel()
	slices.SortFunc(among, func(a, b corev1.Pod) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	for _, pod := range among {
		for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			hasSucceeded := status.State.Terminated != nil && status.State.Terminated.ExitCode == 0 && status.RestartCount == 0
			if hasSucceeded || status.Ready && status.RestartCount == 0 && pod.Spec.RestartPolicy == corev1.RestartPolicyAlways {
				continue
			}
			options := &corev1.PodLogOptions{Container: status.Name, TailLines: new(int64(lastLines)), LimitBytes: new(int64(maxLog))}
			options.Previous = status.State.Running != nil && status.RestartCount > 0
			log, err := s.core.Pods(s.namespace).GetLogs(pod.Name, options).DoRaw(ctx)
			if err != nil || len(log) == 0 {
				continue
			}
			quoted := fmt.Sprintf("\nthe last lines of container %s in pod %s:", status.Name, pod.Name)
			for line := range strings.Lines(string(log)) {
				quoted += "\n  | " + health.Plain(strings.TrimRight(line, "\r\n"))
			}
			return quoted
		}
	}
	return ""
}
