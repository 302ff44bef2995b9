//go:build linux

package kit

import (
	"context"
	"fmt"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/crds"
)

// OurKinds are those of our API that belong to a namespace.
var OurKinds = func() (kinds []schema.GroupVersionKind) {
	all, err := crds.All()
	if err != nil {
		panic(err)
	}
	for _, crd := range all {
		if crd.Spec.Scope == apiextensionsv1.NamespaceScoped {
			kinds = append(kinds, v1alpha1.GroupVersion.WithKind(crd.Spec.Names.Kind))
		}
	}
	return kinds
}()

// ChildKinds are those of Kubernetes' that ours have as children.
var ChildKinds = []schema.GroupVersionKind{
	{Version: "v1", Kind: "ServiceAccount"},
	{Version: "v1", Kind: "Secret"},
	{Version: "v1", Kind: "ConfigMap"},
	{Version: "v1", Kind: "PersistentVolumeClaim"},
	{Version: "v1", Kind: "Service"},
	{Version: "v1", Kind: "Pod"},
	{Group: "rbac.authorization.k8s.io", Version: "v1", Kind: "RoleBinding"},
	{Group: "apps", Version: "v1", Kind: "Deployment"},
	{Group: "batch", Version: "v1", Kind: "CronJob"},
	{Group: "batch", Version: "v1", Kind: "Job"},
	{Group: "discovery.k8s.io", Version: "v1", Kind: "EndpointSlice"},
	{Group: "networking.k8s.io", Version: "v1", Kind: "NetworkPolicy"},
	{Group: "networking.k8s.io", Version: "v1", Kind: "Ingress"},
}

// ListAll returns a namespace's objects of the given kinds, in the order of those.
func ListAll(
	ctx context.Context,
	from client.Reader,
	namespace string,
	kinds []schema.GroupVersionKind,
) (all []unstructured.Unstructured, err error) {
	for _, kind := range kinds {
		var list unstructured.UnstructuredList
		list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
		if err := from.List(ctx, &list, client.InNamespace(namespace)); err != nil {
			return nil, fmt.Errorf("listing %s: %w", kind.Kind, err)
		}
		all = append(all, list.Items...)
	}
	return all, nil
}

// NameOf returns "Kind/name".
func NameOf(object *unstructured.Unstructured) string {
	return object.GetKind() + "/" + object.GetName()
}

// IsChild reports whether the controller has made object, and not Kubernetes or a user.
func IsChild(object *unstructured.Unstructured) bool {
	return object.GetAnnotations()[v1alpha1.AnnotationOwner] != "" && object.GetLabels()[v1alpha1.LabelManagedBy] == v1alpha1.ManagedBy
}
