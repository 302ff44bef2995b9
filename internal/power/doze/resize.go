package doze

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// keepNode has the annotations that keep node autoscalers from evicting a pod. They judge a node by its pods' requests, so one
// that is full of dozing pods looks empty to them.
var keepNode = map[string]string{pods.AnnotationSafeToEvict: "false", pods.AnnotationDoNotDisrupt: "true"}

// resize gives pod the wanted requests, and keeps its record up to date. The cached pod lacks most fields, so every write is a
// patch. Each fails if the pod has changed since it was read.
func resize(ctx context.Context, api client.Client, pod *corev1.Pod, found record, wanted requests) error {
	if equality.Semantic.DeepEqual(wanted, currentRequests(pod)) {
		return nil
	}
	awake := found.awakeRequests(pod)
	if !equality.Semantic.DeepEqual(wanted, awake) && !equality.Semantic.DeepEqual(found.Requests, awake) {
		recorded, err := writeRecord(ctx, api, pod, record{Requests: awake, Annotations: found.Annotations})
		if err != nil {
			return err
		}
		pod = recorded
	}
	patch := client.StrategicMergeFrom(pod, client.MergeFromWithOptimisticLock{})
	if err := api.SubResource("resize").Patch(ctx, withRequests(pod, wanted), patch, children.FieldOwner); err != nil {
		return fmt.Errorf("resizing pod %s: %w", pod.Name, err)
	}
	return nil
}

// writeRecord returns the pod as it is afterwards.
func writeRecord(ctx context.Context, api client.Client, pod *corev1.Pod, next record) (*corev1.Pod, error) {
	changes := map[string]*string{}
	for key, value := range keepNode {
		if !metav1.HasAnnotation(pod.ObjectMeta, key) {
			changes[key] = &value
			next.Annotations = append(next.Annotations, key)
		}
	}
	slices.Sort(next.Annotations)
	encoded, err := json.Marshal(next)
	if err != nil {
		return nil, err
	}
	changes[pods.AnnotationAwakeRequests] = new(string(encoded))
	return annotate(ctx, api, pod, changes)
}

func removeRecord(ctx context.Context, api client.Client, pod *corev1.Pod, found record) error {
	changes := map[string]*string{pods.AnnotationAwakeRequests: nil}
	for key := range keepNode {
		if slices.Contains(found.Annotations, key) {
			changes[key] = nil
		}
	}
	_, err := annotate(ctx, api, pod, changes)
	return err
}

// annotate sets annotations, and removes those whose value is nil. The patch names each one, since a diff that left the cached
// pod with none would also delete those that the cache has dropped.
func annotate(ctx context.Context, api client.Client, pod *corev1.Pod, changes map[string]*string) (*corev1.Pod, error) {
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"resourceVersion": pod.ResourceVersion, "annotations": changes}})
	if err != nil {
		return nil, err
	}
	changed := pod.DeepCopy()
	err = api.Patch(ctx, changed, client.RawPatch(types.MergePatchType, patch), children.FieldOwner, client.DisableReadYourWritesConsistency)
	if err != nil {
		return nil, fmt.Errorf("annotating pod %s: %w", pod.Name, err)
	}
	return changed, nil
}

// hasGrownBack reports whether the kubelet has given pod all that it requests while it is awake.
func hasGrownBack(pod *corev1.Pod, awake requests) bool {
	granted := grantedRequests(pod)
	current := currentRequests(pod)
	return !slices.ContainsFunc(shrinkable, func(name corev1.ResourceName) bool {
		return min(granted.total(name), current.total(name)) < awake.total(name)
	})
}

// pendingResize returns the condition that says why the kubelet has not made the latest change, or the zero value.
func pendingResize(pod *corev1.Pod) corev1.PodCondition {
	pending := pods.Condition(pod, corev1.PodResizePending)
	if pending.ObservedGeneration != 0 && pending.ObservedGeneration < pod.Generation {
		return corev1.PodCondition{}
	}
	return pending
}

// WaitsForRoom reports whether the kubelet has put off growing a pod's requests back.
func WaitsForRoom(pod corev1.Pod) bool { return IsShrunk(&pod) && pendingResize(&pod).Reason != "" }

// whyRefused returns why the API server will not let a pod shrink, or "" if err may pass.
func whyRefused(err error) string {
	switch {
	case apierrors.IsNotFound(err), apierrors.IsMethodNotSupported(err):
		return "this cluster cannot resize pods in place, which Kubernetes can from 1.33 on"
	case apierrors.IsForbidden(err), apierrors.IsInvalid(err), apierrors.IsBadRequest(err):
		return "the API server refuses: " + err.Error()
	}
	return ""
}
