package deploy

import (
	"cmp"
	"context"
	"slices"
	"time"

	kstatus "github.com/fluxcd/cli-utils/pkg/kstatus/status"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/cli-runtime/pkg/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/reconcile/pods"
	"dormouse.dev/dormouse/internal/reconcile/rollout"
	"dormouse.dev/dormouse/internal/reconcile/workloads"
)

const (
	// maxCrashes is how often a container may restart before it counts as broken. The kubelet takes about half a minute for that.
	maxCrashes = 3
	// refusalTime is how long a workload's pods may be refused. In a rollout, old pods count against a quota until they end.
	refusalTime = 10 * time.Second
	// faultTime is how long a fault must last. A Secret that a container needs may be about to be created.
	faultTime = 3 * time.Second
)

// finding is the state of one object.
type finding struct {
	object string
	// why is empty if it has started.
	why string
	// isFatal is true if waiting will not help.
	isFatal bool
	// crashes counts the restarts of a container that keeps ending.
	crashes int32
	// pods are those of its latest revision.
	pods []corev1.Pod
	// canRelapse is true if it must be looked at again even though it has started.
	canRelapse bool
}

func (w *watch) assess(ctx context.Context, info *resource.Info) (finding, error) {
	live, err := w.readApplied(ctx, info)
	kind := info.Mapping.GroupVersionKind.GroupKind().String()
	switch {
	case err != nil:
		return finding{}, err
	case live == nil && kind == "Job.batch":
		// Its ttlSecondsAfterFinished has run out.
		return w.assessRemovedJob(ctx, info)
	case live == nil:
		return finding{why: "something has deleted it", isFatal: true}, nil
	case live.GetDeletionTimestamp() != nil && !isRun(info):
		return finding{why: "it is being deleted; save what you need from it, stop what uses it, and run this again", isFatal: true}, nil
	}
	switch kind {
	case "Deployment.apps", "StatefulSet.apps", "DaemonSet.apps":
		return w.assessWorkload(ctx, live)
	case "Job.batch":
		return w.assessJob(ctx, live)
	case "Pod":
		return w.assessPod(ctx, live, isHook(info))
	case "PersistentVolumeClaim":
		// It may wait for a pod that only a CronJob starts. Any other pod waits for it.
		return finding{}, nil
	}
	result, err := kstatus.Compute(live)
	if err != nil || result.Status == kstatus.CurrentStatus {
		return finding{}, err
	}
	isFatal := result.Status == kstatus.FailedStatus && w.lasts("failed "+string(live.GetUID()), faultTime)
	return finding{why: cmp.Or(result.Message, "it is not ready"), isFatal: isFatal}, nil
}

func (w *watch) assessWorkload(ctx context.Context, live *unstructured.Unstructured) (finding, error) {
	if live.GetLabels()[workloads.LabelGroup] != "" {
		return finding{why: "it is waking"}, nil
	}
	progress := rollout.Of(live)
	if !progress.Observed {
		return finding{why: progress.Message}, nil
	}
	current, err := w.currentPods(ctx, live)
	if err != nil {
		return finding{}, err
	}
	found := finding{why: w.unsettled(current), pods: current, canRelapse: true}
	// The pods' part of the cache may lag behind.
	updated, _, _ := unstructured.NestedInt64(live.Object, "status", "updatedReplicas")
	ready := slices.DeleteFunc(slices.Clone(current), func(pod corev1.Pod) bool { return !pods.Ready(&pod) })
	if !progress.Complete || int64(len(ready)) < updated {
		found.why = cmp.Or(whyUnready(current), progress.Message, "it is starting")
	}
	if found.why == "" {
		return found, nil
	}
	return w.explain(ctx, live, found, progress.Refusal)
}

// currentPods returns the pods of a workload's latest revision. It deletes a StatefulSet's broken pod of an earlier one, for
// which Kubernetes would wait for ever.
func (w *watch) currentPods(ctx context.Context, workload *unstructured.Unstructured) (current []corev1.Pod, _ error) {
	var controller metav1.Object = workload
	if workload.GetKind() == "Deployment" {
		for i, set := range w.replicaSets {
			revision := set.Annotations[workloads.RevisionAnnotation]
			if metav1.IsControlledBy(&set, workload) && revision == workload.GetAnnotations()[workloads.RevisionAnnotation] {
				controller = &w.replicaSets[i]
			}
		}
	}
	revision, _, _ := unstructured.NestedString(workload.Object, "status", "updateRevision")
	for _, pod := range w.pods {
		switch {
		case !metav1.IsControlledBy(&pod, controller) || pod.DeletionTimestamp != nil:
		case revision == "" || pod.Labels[appsv1.ControllerRevisionHashLabelKey] == revision:
			current = append(current, pod)
		case w.oldPods[pod.UID] && !pods.Ready(&pod):
			if err := w.replace(ctx, &pod); err != nil {
				return nil, err
			}
		}
	}
	return current, nil
}

func (w *watch) replace(ctx context.Context, pod *corev1.Pod) error {
	err := w.cluster.Delete(ctx, pod, client.Preconditions{UID: &pod.UID})
	if apierrors.IsConflict(err) {
		return nil
	}
	return client.IgnoreNotFound(err)
}

// whyUnready says what the first pod that is not ready is doing, or returns "". A rollout's own words would be about its old pods.
func whyUnready(all []corev1.Pod) string {
	at := slices.IndexFunc(all, func(pod corev1.Pod) bool { return !pods.Ready(&pod) })
	if at < 0 {
		return ""
	}
	for _, status := range all[at].Status.ContainerStatuses {
		if status.State.Running != nil && !status.Ready {
			return "container " + status.Name + " runs, and has yet to pass its probe"
		}
	}
	return "its pod is starting"
}
