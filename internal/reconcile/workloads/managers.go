package workloads

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// Whoever changes a field becomes its manager, and a server-side apply that sets another value then fails with a conflict.
// Helm 4 applies in that way. So after each change of a workload's scale, Dormouse takes itself out of its managedFields.
// The field then belongs to nobody, and the next deploy sets it freely.

// MaxResets is how many sleeps in a row something may end by resetting a scale, before Dormouse stops scaling.
const MaxResets = 3

const helmManager = "helm"

func isOurUpdate(entry metav1.ManagedFieldsEntry) bool {
	return entry.Manager == kube.FieldManager && entry.Operation == metav1.ManagedFieldsOperationUpdate
}

func managesScale(entry metav1.ManagedFieldsEntry) bool {
	if entry.Subresource == "status" || entry.FieldsV1 == nil {
		return false
	}
	var fields struct {
		Spec struct {
			Replicas *struct{} `json:"f:replicas"`
			Suspend  *struct{} `json:"f:suspend"`
		} `json:"f:spec"`
	}
	// Fields that cannot be read are taken to be others.
	_ = json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields)
	return fields.Spec.Replicas != nil || fields.Spec.Suspend != nil
}

// ScaleManagers returns those of a workload's managedFields that this package reads, without their sets of fields. A cache
// must keep these, and no other entry without fields.
func ScaleManagers(workload metav1.Object) (kept []metav1.ManagedFieldsEntry) {
	for _, entry := range workload.GetManagedFields() {
		// A cache may transform an object twice, so an entry that has already lost its fields stays.
		if isOurUpdate(entry) || entry.FieldsV1 == nil || managesScale(entry) {
			kept = append(kept, metav1.ManagedFieldsEntry{
				Manager:     entry.Manager,
				Operation:   entry.Operation,
				Subresource: entry.Subresource,
			})
		}
	}
	return kept
}

// othersOfScale returns the field managers of the workload's scale, besides Dormouse.
func (w *Workload) othersOfScale() []metav1.ManagedFieldsEntry {
	return slices.DeleteFunc(slices.Clone(w.Object.GetManagedFields()), func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == kube.FieldManager || entry.FieldsV1 != nil && !managesScale(entry)
	})
}

// NeedsRelease reports whether Dormouse is still listed as a manager of the workload's scale.
func (w *Workload) NeedsRelease() bool {
	return slices.ContainsFunc(w.Object.GetManagedFields(), isOurUpdate)
}

// Release takes Dormouse out of the managedFields of a workload that it has scaled.
func Release(ctx context.Context, api children.Client, work *Workload) error {
	// The API server answers Invalid if a test fails, as when the workload's controller has just changed the order of the entries.
	err := retry.OnError(retry.DefaultRetry, apierrors.IsInvalid, func() error {
		// A cache has only some of the entries.
		whole := children.EmptyLike(work.Object)
		if err := api.Live.Get(ctx, client.ObjectKeyFromObject(work.Object), whole); err != nil {
			return err
		}
		patch := releasePatch(whole.GetManagedFields())
		if len(patch) == 0 {
			return nil
		}
		body, err := json.Marshal(patch)
		if err != nil {
			return err
		}
		return api.Patch(ctx, whole, client.RawPatch(types.JSONPatchType, body), children.FieldOwner)
	})
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("releasing the scale of %s: %w", work.Key(), err)
	}
	return nil
}

type patchStep struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value string `json:"value,omitempty"`
}

// releasePatch removes our entries. It has no resource version, which the workload's controller would keep outdating.
func releasePatch(entries []metav1.ManagedFieldsEntry) (patch []patchStep) {
	for i, entry := range slices.Backward(entries) {
		if isOurUpdate(entry) {
			path := fmt.Sprint("/metadata/managedFields/", i)
			patch = append(patch, patchStep{"test", path + "/manager", kube.FieldManager}, patchStep{Op: "remove", Path: path})
		}
	}
	return patch
}

// HelmSetsScale reports whether the workload's scale is one that Helm 4 has applied. If Dormouse had scaled it to zero, and
// it is still there, an upgrade has asked for zero.
func (w *Workload) HelmSetsScale() bool {
	return slices.ContainsFunc(w.othersOfScale(), func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == helmManager && entry.Operation == metav1.ManagedFieldsOperationApply
	})
}

// ResetBy is for a workload that Dormouse scaled to zero, and that something has scaled up again. It returns that tool's
// field manager, or "" if this was a deploy. digest is the TemplateDigest from before, or "" if that is not known.
func (w *Workload) ResetBy(digest string) string {
	if digest != "" && digest != w.TemplateDigest() {
		return ""
	}
	managers := w.othersOfScale()
	if len(managers) == 0 {
		return "an unknown tool"
	}
	for _, entry := range managers {
		// These run when a person or a pipeline asks, and never by themselves.
		isDeploy := entry.Manager == helmManager ||
			entry.Manager == "kubectl-client-side-apply" ||
			entry.Manager == "kubectl" && entry.Operation == metav1.ManagedFieldsOperationApply
		if !isDeploy {
			return entry.Manager
		}
	}
	return ""
}

// IgnoreRule says how to make the tool with this field manager leave the scale of workloads alone.
func IgnoreRule(manager string, cronJobs v1alpha1.CronJobPolicy) string {
	flux := `{paths: [/spec/replicas], target: {kind: "Deployment|StatefulSet"}}`
	argo := "{group: apps, kind: Deployment, jsonPointers: [/spec/replicas]}, " +
		"{group: apps, kind: StatefulSet, jsonPointers: [/spec/replicas]}"
	if cronJobs == v1alpha1.CronJobsSuspend {
		flux += ", {paths: [/spec/suspend], target: {kind: CronJob}}"
		argo += ", {group: batch, kind: CronJob, jsonPointers: [/spec/suspend]}"
	}
	switch manager {
	case "kustomize-controller":
		return "add this to the spec of Flux's Kustomization: ignore: [" + flux + "]"
	case "helm-controller":
		return "add this to spec.driftDetection of Flux's HelmRelease: ignore: [" + flux + "]"
	case "argocd-controller":
		return "add RespectIgnoreDifferences=true to the syncOptions of Argo CD's Application, and this to its spec: " +
			"ignoreDifferences: [" + argo + "]"
	}
	return "have that tool ignore spec.replicas"
}
