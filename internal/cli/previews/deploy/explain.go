package deploy

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// explain looks for the reason why an object's pods have not started. refusal is why they cannot be created, if that is known.
func (w *watch) explain(ctx context.Context, live *unstructured.Unstructured, found finding, refusal string) (finding, error) {
	uid := string(live.GetUID())
	problem := pods.Diagnose(found.pods, time.Now(), w.timeout).Problem
	if problem == nil {
		if refusal == "" && live.GetKind() != "Deployment" && w.lasts("pending "+uid, time.Second) {
			refusal = w.refusalOf(ctx, live, found.pods)
		}
		if refusal == "" {
			delete(w.firstSeen, "refused "+uid)
			return found, nil
		}
		found.why = "its pods are refused: " + refusal + "; change its spec, or ask an administrator about that quota or policy"
		found.isFatal = !slices.ContainsFunc(w.pods, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil }) &&
			w.lasts("refused "+uid, refusalTime)
		return found, w.retry(ctx, live)
	}

	// The remedies that name a pod are left out, since that may soon be gone. The registry's answer or the last lines follow instead.
	found.why, _, _ = strings.Cut(problem.Message, "; see why")
	if cause, _, isPull := strings.Cut(found.why, "; for the registry's answer"); isPull {
		found.why = cause + registryAnswer(found.pods)
	}
	if strings.Contains(problem.Message, "unbound immediate PersistentVolumeClaims") {
		found.why = "it waits for its volume"
	}
	if !problem.Stalled {
		return found, nil
	}
	// The cause may have been mended since an earlier run, and the kubelet could take minutes to try again.
	old := slices.IndexFunc(found.pods, func(pod corev1.Pod) bool { return w.oldPods[pod.UID] })
	if old >= 0 && live.GetKind() != "Pod" {
		return found, w.replace(ctx, &found.pods[old])
	}
	if problem.Reason != v1alpha1.ReasonCrashLoop {
		found.isFatal = w.lasts(problem.Reason+uid, faultTime)
		return found, nil
	}
	for _, pod := range found.pods {
		for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			found.crashes = max(found.crashes, status.RestartCount)
		}
	}
	return found, nil
}

// registryAnswer returns the kubelet's words on an image that it could not pull, to follow a message.
func registryAnswer(all []corev1.Pod) string {
	for _, pod := range all {
		for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			if waiting := status.State.Waiting; waiting != nil && strings.Contains(waiting.Reason, "Image") {
				parts := strings.Split(waiting.Message, "ErrImagePull: ")
				return " (" + health.ClipTo(parts[len(parts)-1], 400) + ")"
			}
		}
	}
	return ""
}

// refusalOf returns why a StatefulSet, a DaemonSet or a Job cannot create its next pod. Only their events say.
func (w *watch) refusalOf(ctx context.Context, live *unstructured.Unstructured, current []corev1.Pod) string {
	if slices.ContainsFunc(current, func(pod corev1.Pod) bool { return !pods.Ready(&pod) || live.GetKind() == "Job" }) {
		return ""
	}
	events, err := w.cluster.Events(ctx, live)
	if err != nil || len(events) == 0 {
		return ""
	}
	latest := slices.MaxFunc(events, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
	if latest.Reason != "FailedCreate" {
		return ""
	}
	return latest.Message
}

// retry has a workload's controller try once more at once. After many refusals, it would wait for up to a quarter of an hour.
func (w *watch) retry(ctx context.Context, live *unstructured.Unstructured) error {
	if w.retried[live.GetUID()] {
		return nil
	}
	w.retried[live.GetUID()] = true
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {"dormouse.dev/retried-at": %q}}}`, time.Now().UTC().Format(time.RFC3339Nano))
	return w.cluster.Patch(ctx, live, client.RawPatch(types.MergePatchType, patch))
}
