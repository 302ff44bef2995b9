package kube

import (
	"context"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// syncTools are the GitOps tools that recreate an object when it is deleted. Each is recognized by a label or
// annotation that it sets, or by its field manager.
var syncTools = []struct{ name, mark, manager string }{
	{"Argo CD", "argocd.argoproj.io/tracking-id", "argocd-controller"},
	{"Flux", "kustomize.toolkit.fluxcd.io/name", "kustomize-controller"},
	{"Flux", "helm.toolkit.fluxcd.io/name", "helm-controller"},
	{"Config Sync", "configmanagement.gke.io/managed", "configsync.gke.io"},
	{"Fleet", "objectset.rio.cattle.io/hash", "fleetagent"},
}

// KeptBy names the controller or GitOps tool that would recreate object if it were deleted, or returns "". It reads the
// object again through live, because our caches drop the managedFields of other managers.
func KeptBy(ctx context.Context, live client.Reader, object client.Object) (string, error) {
	whole := object.DeepCopyObject().(client.Object)
	if err := live.Get(ctx, client.ObjectKeyFromObject(object), whole); err != nil {
		return "", client.IgnoreNotFound(err)
	}
	return keptBy(whole), nil
}

func keptBy(object metav1.Object) string {
	owner := metav1.GetControllerOfNoCopy(object)
	if owner != nil && strings.HasPrefix(owner.APIVersion, v1alpha1.GroupVersion.Group+"/") {
		return owner.Kind + " " + owner.Name
	}
	for _, tool := range syncTools {
		manages := slices.ContainsFunc(object.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
			return entry.Manager == tool.manager
		})
		if manages || object.GetLabels()[tool.mark] != "" || object.GetAnnotations()[tool.mark] != "" {
			return tool.name
		}
	}
	return ""
}
