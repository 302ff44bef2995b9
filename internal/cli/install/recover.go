package install

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/release/common"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/client/helm"
)

// When an operation is interrupted or a hook fails, Helm leaves the release in a state in which it refuses further
// operations. This file lets the next install or uninstall recover from that.

// The names of the chart's hooks.
const (
	bypassHook     = "dormouse-uninstall"
	finalizersHook = "dormouse-finalizers"
)

// recoverRelease marks an interrupted release as failed, so that Helm will upgrade it. It reports whether the release exists.
func (r Release) recoverRelease(ctx context.Context, config *action.Configuration) (exists bool, err error) {
	history, err := helm.History(config, helm.Named(ReleaseName))
	if len(history) == 0 {
		return false, err
	}
	last := history[len(history)-1]
	switch status := last.Info.Status; {
	case status == common.StatusUninstalling || status == common.StatusUninstalled:
		// The interrupted uninstall turned sleep off, and its hook may still be running. Stop the hook, and turn sleep
		// on again.
		if err := r.removeHooks(ctx); err != nil {
			return true, err
		}
		if err := setBypass(ctx, r.API, r.Namespace, false); client.IgnoreNotFound(err) != nil {
			return true, err
		}
	case !status.IsPending():
		return true, nil
	}
	return true, helm.MarkInterrupted(config, last)
}

// shouldSkipHooks reports whether an uninstall should skip its hooks. That is so when nothing depends on Dormouse and no
// controller is available to change that. The hooks would probably fail for the same reason as the controller.
func (r Release) shouldSkipHooks(ctx context.Context) bool {
	var controller appsv1.Deployment
	err := r.API.Get(ctx, client.ObjectKey{Namespace: r.Namespace, Name: "dormouse-controller"}, &controller)
	if client.IgnoreNotFound(err) != nil || controller.Status.AvailableReplicas > 0 {
		return false
	}
	err = dependents(ctx, r.API)
	return err == nil || meta.IsNoMatchError(err)
}

// removeHooks deletes the objects that Helm leaves behind when a hook has not succeeded.
func (r Release) removeHooks(ctx context.Context) (err error) {
	here := func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: r.Namespace, Name: name} }
	for _, leftover := range []client.Object{
		&batchv1.Job{ObjectMeta: here(bypassHook)},
		&batchv1.Job{ObjectMeta: here(finalizersHook)},
		&corev1.ServiceAccount{ObjectMeta: here(finalizersHook)},
		&rbacv1.ClusterRoleBinding{ObjectMeta: metav1.ObjectMeta{Name: finalizersHook}},
		&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: finalizersHook}},
	} {
		deleteErr := r.API.Delete(ctx, leftover, client.PropagationPolicy(metav1.DeletePropagationBackground))
		err = errors.Join(err, client.IgnoreNotFound(deleteErr))
	}
	return err
}

// Status returns what Helm has recorded of the release's latest revision, such as "deployed", or "" if Helm did not install it.
func Status(ctx context.Context, api client.Reader, namespace string) (string, error) {
	var records metav1.PartialObjectMetadataList
	records.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("SecretList"))
	err := api.List(ctx, &records, client.InNamespace(namespace), client.MatchingLabels{"owner": "helm", "name": ReleaseName})
	if err != nil || len(records.Items) == 0 {
		return "", err
	}
	revision := func(record metav1.PartialObjectMetadata) int {
		number, _ := strconv.Atoi(record.Labels["version"])
		return number
	}
	latest := slices.MaxFunc(records.Items, func(a, b metav1.PartialObjectMetadata) int { return revision(a) - revision(b) })
	return latest.Labels["status"], nil
}
