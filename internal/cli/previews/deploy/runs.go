package deploy

import (
	"context"
	"slices"
	"strings"

	kstatus "github.com/fluxcd/cli-utils/pkg/kstatus/status"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/resource"
	"k8s.io/utils/ptr"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/jobs"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// This file assesses Jobs and Pods, which unlike other objects are meant to end.

func (w *watch) assessJob(ctx context.Context, live *unstructured.Unstructured) (finding, error) {
	var job batchv1.Job
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(live.Object, &job); err != nil {
		return finding{}, err
	}
	own := slices.DeleteFunc(slices.Clone(w.pods), func(pod corev1.Pod) bool { return !metav1.IsControlledBy(&pod, &job) })
	switch run := jobs.RunOf(&job); {
	case run.Result == v1alpha1.RunSucceeded, ptr.Deref(job.Spec.Suspend, false):
		return finding{}, nil
	case run.Result == v1alpha1.RunFailed:
		return finding{why: "it has failed: " + run.Message, isFatal: true, pods: own}, nil
	}
	return w.explain(ctx, live, finding{why: "it is running", pods: own}, "")
}

// assessRemovedJob goes by the Job's events, which outlast it.
func (w *watch) assessRemovedJob(ctx context.Context, info *resource.Info) (finding, error) {
	events, err := w.cluster.Events(ctx, objectOf(info))
	if err != nil {
		return finding{}, err
	}
	if slices.ContainsFunc(events, func(event corev1.Event) bool { return event.Reason == "Completed" }) {
		return finding{}, nil
	}
	why := "it was deleted without having succeeded; to see its logs, raise its ttlSecondsAfterFinished"
	return finding{why: why, isFatal: w.lasts("removed "+info.Name, faultTime)}, nil
}

// assessPod waits for a hook to succeed, and for any other pod to be ready.
func (w *watch) assessPod(ctx context.Context, live *unstructured.Unstructured, isHook bool) (finding, error) {
	var pod corev1.Pod
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(live.Object, &pod); err != nil {
		return finding{}, err
	}
	own := []corev1.Pod{pod}
	switch {
	case pod.Status.Phase == corev1.PodSucceeded:
		return finding{}, nil
	case pod.Status.Phase == corev1.PodFailed:
		return finding{why: "it has failed", isFatal: true, pods: own}, nil
	case pods.Ready(&pod) && !isHook:
		return finding{why: w.unsettled(own), pods: own, canRelapse: true}, nil
	}
	return w.explain(ctx, live, finding{why: "it is " + strings.ToLower(string(pod.Status.Phase)), pods: own}, "")
}

// hasFailed reports whether a Job or a Pod has ended in failure.
func hasFailed(live *unstructured.Unstructured) bool {
	phase, _, _ := unstructured.NestedString(live.Object, "status", "phase")
	result, err := kstatus.Compute(live)
	return phase == string(corev1.PodFailed) || err == nil && result.Status == kstatus.FailedStatus
}
