package workloads

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
)

// While a SleepGroup keeps a workload at zero, these labels on the workload say how to undo that. They are written together
// with its scale, so no crash can separate the two, and every backup has them. They are not annotations, because a
// Deployment's annotations are copied to its ReplicaSets, where they would stay. The prefix is the version of this format.
const (
	// LabelGroup names the SleepGroup.
	LabelGroup        = "v1.asleep.dormouse.dev/group"
	labelReplicas     = "v1.asleep.dormouse.dev/replicas"
	labelTemplate     = "v1.asleep.dormouse.dev/template"
	labelScaledObject = "v1.asleep.dormouse.dev/scaled-object"
)

// ScaleFinalizer is on an Application or a SleepGroup only while it keeps somebody else's workload at zero replicas. It ensures
// that deleting the object scales the workload back up.
const ScaleFinalizer = "dormouse.dev/restore-scale"

// Record is what those labels hold.
type Record struct {
	Group string
	// Replicas is the count that a wake restores.
	Replicas int32
	// Template is the TemplateDigest at the time of the sleep.
	Template string
	// ScaledObject names KEDA's, which is paused, or is "".
	ScaledObject string
}

// Record returns nil unless a SleepGroup has put the workload to sleep.
func (w *Workload) Record() *Record {
	labels := w.Object.GetLabels()
	if labels[LabelGroup] == "" {
		return nil
	}
	// If someone has damaged the count, one replica is better than none.
	replicas, err := strconv.ParseInt(labels[labelReplicas], 10, 32)
	if err != nil || replicas < 1 {
		replicas = 1
	}
	return &Record{
		Group:        labels[LabelGroup],
		Replicas:     int32(replicas),
		Template:     labels[labelTemplate],
		ScaledObject: labels[labelScaledObject],
	}
}

// Sleep scales the workload to zero, and records on it what it had.
func (w *Workload) Sleep(ctx context.Context, api children.Client, group string) error {
	scaledObject, err := ScaledObjectOf(ctx, api, w)
	if err != nil {
		return err
	}
	if earlier := w.Record(); earlier != nil && scaledObject == "" {
		// KEDA removes its autoscaler while it is paused.
		scaledObject = earlier.ScaledObject
	}
	labels := map[string]any{
		LabelGroup:    group,
		labelReplicas: strconv.Itoa(int(w.Replicas)),
		labelTemplate: w.TemplateDigest(),
	}
	if scaledObject != "" {
		labels[labelScaledObject] = scaledObject
	}
	// The record comes first. A crash before the pause then costs one needless wake, and leaves nothing paused for good.
	if err := w.patch(ctx, api, 0, labels); err != nil {
		return err
	}
	return Pause(ctx, api, w.Object.GetNamespace(), scaledObject)
}

// Wake undoes Sleep. A scale that someone has set in the meantime stays.
func (w *Workload) Wake(ctx context.Context, api children.Client) error {
	record := w.Record()
	if record == nil {
		return nil
	}
	if err := Unpause(ctx, api, w.Object.GetNamespace(), record.ScaledObject); err != nil {
		return err
	}
	removed := map[string]any{LabelGroup: nil, labelReplicas: nil, labelTemplate: nil, labelScaledObject: nil}
	return w.patch(ctx, api, w.AwakeReplicas(), removed)
}

// AwakeReplicas returns the count that the workload has while its group is awake.
func (w *Workload) AwakeReplicas() int32 {
	if record := w.Record(); record != nil && w.Replicas == 0 && !w.HelmSetsScale() {
		return record.Replicas
	}
	return w.Replicas
}

// patch fails with a conflict if the workload has changed since it was read.
func (w *Workload) patch(ctx context.Context, api children.Client, replicas int32, labels map[string]any) error {
	spec := map[string]any{"replicas": replicas}
	if w.Kind == v1alpha1.WorkloadCronJob {
		spec = map[string]any{"suspend": replicas == 0}
	}
	body, err := json.Marshal(map[string]any{
		"metadata": map[string]any{"resourceVersion": w.Object.GetResourceVersion(), "labels": labels},
		"spec":     spec,
	})
	if err != nil {
		return err
	}
	// The object may belong to a cache, so the answer goes into a new one.
	patched := children.EmptyLike(w.Object)
	patched.SetNamespace(w.Object.GetNamespace())
	patched.SetName(w.Object.GetName())
	if err := api.Patch(ctx, patched, client.RawPatch(types.MergePatchType, body), children.FieldOwner); err != nil {
		return client.IgnoreNotFound(fmt.Errorf("scaling %s: %w", w.Key(), err))
	}
	w.Object = patched
	if w.Replicas != replicas {
		w.Replicas = replicas
		w.Rollout.Observed = w.Kind == v1alpha1.WorkloadCronJob
	}
	return nil
}
