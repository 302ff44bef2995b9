package kube

import (
	"context"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// syncTools make an object again when it is deleted. Each is known by a label or annotation that it sets, or as a field manager.
var syncTools = []struct{ name, mark, manager string }{
	{"Argo CD", "argocd.argoproj.io/tracking-id", "argocd-controller"},
	{"Flux", "kustomize.toolkit.fluxcd.io/name", "kustomize-controller"},
	{"Flux", "helm.toolkit.fluxcd.io/name", "helm-controller"},
	{"Config Sync", "configmanagement.gke.io/managed", "configsync.gke.io"},
	{"Fleet", "objectset.rio.cattle.io/hash", "fleetagent"},
}

// KeptBy names what would make object again if it were deleted, or returns "".
// It reads the object anew through live, since caches leave out other managers.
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
