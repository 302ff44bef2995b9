package workloads

import (
	"context"
	"fmt"
	"strings"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// A HorizontalPodAutoscaler leaves a workload with zero replicas alone. KEDA does not, so its ScaledObject is paused while
// the workload sleeps.

const pausedReplicas = "autoscaling.keda.sh/paused-replicas"

// ScaledObjectOf names the ScaledObject that scales work, or returns "". It is found through the autoscaler that KEDA keeps for it.
func ScaledObjectOf(ctx context.Context, cache client.Reader, work *Workload) (string, error) {
	var autoscalers autoscalingv2.HorizontalPodAutoscalerList
	err := cache.List(ctx, &autoscalers, client.UnsafeDisableDeepCopy, client.InNamespace(work.Object.GetNamespace()))
	if err != nil {
		return "", health.Unobserved("HorizontalPodAutoscalers", err)
	}
	for i := range autoscalers.Items {
		target := autoscalers.Items[i].Spec.ScaleTargetRef
		owner := metav1.GetControllerOfNoCopy(&autoscalers.Items[i])
		if kube.Key(target.Kind, target.Name) == work.Key() && owner != nil && owner.Kind == "ScaledObject" {
			return owner.Name, nil
		}
	}
	return "", nil
}

// Pause has KEDA leave a workload at zero replicas. It does nothing if scaledObject is "".
func Pause(ctx context.Context, api client.Writer, namespace, scaledObject string) error {
	patch := fmt.Sprintf(`{"metadata": {"annotations": {%q: "0"}}}`, pausedReplicas)
	return patchScaledObject(ctx, api, namespace, scaledObject, client.RawPatch(types.MergePatchType, []byte(patch)))
}

// Unpause undoes Pause, unless the annotation has since been removed or given another value.
func Unpause(ctx context.Context, api client.Writer, namespace, scaledObject string) error {
	path := "/metadata/annotations/" + strings.ReplaceAll(pausedReplicas, "/", "~1")
	patch := fmt.Sprintf(`[{"op": "test", "path": %[1]q, "value": "0"}, {"op": "remove", "path": %[1]q}]`, path)
	err := patchScaledObject(ctx, api, namespace, scaledObject, client.RawPatch(types.JSONPatchType, []byte(patch)))
	if apierrors.IsInvalid(err) {
		return nil
	}
	return err
}

func patchScaledObject(ctx context.Context, api client.Writer, namespace, name string, patch client.Patch) error {
	if name == "" {
		return nil
	}
	object := &unstructured.Unstructured{}
	object.SetAPIVersion("keda.sh/v1alpha1")
	object.SetKind("ScaledObject")
	object.SetNamespace(namespace)
	object.SetName(name)
	err := api.Patch(ctx, object, patch, children.FieldOwner, client.DisableReadYourWritesConsistency)
	if client.IgnoreNotFound(err) != nil && !meta.IsNoMatchError(err) {
		return fmt.Errorf("writing ScaledObject %s: %w", name, err)
	}
	return nil
}
