package importer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/reconcile/manifest"
)

// ReadCluster lists the original operators' objects in a namespace, or in all namespaces if that is empty, together
// with their cluster-scoped objects. It skips, with a warning, objects that should not or cannot be converted, because
// a user cannot remove those from a cluster as they would from a file.
func ReadCluster(
	ctx context.Context,
	server discovery.DiscoveryInterface,
	api client.Reader,
	namespace string,
) (documents []*manifest.Document, warnings []string, err error) {
	kinds, err := servedKinds(server)
	if err != nil {
		return nil, nil, err
	}
	for _, kind := range kinds {
		var list unstructured.UnstructuredList
		list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
		if err := api.List(ctx, &list, client.InNamespace(namespace)); err != nil {
			return nil, nil, fmt.Errorf("listing %s: %w", kind.GroupKind(), err)
		}
		for _, object := range list.Items {
			document := &manifest.Document{Unstructured: object}
			if why := whyLeftOut(&object); why != "" {
				warnings = append(warnings, fmt.Sprintf("%s: it is left out, as %s", document, why))
			} else {
				documents = append(documents, document)
			}
		}
	}
	if len(documents) == 0 {
		err = errors.New("there is nothing of another operator's here to convert; choose a namespace with -n, or all with -A")
	}
	return documents, warnings, err
}

// servedKinds returns the original operators' kinds that the cluster serves. It queries only their API groups, because
// one unavailable aggregated API would fail a full discovery.
func servedKinds(server discovery.DiscoveryInterface) (kinds []schema.GroupVersionKind, err error) {
	groups, err := server.ServerGroups()
	if err != nil {
		return nil, err
	}
	for _, group := range groups.Groups {
		if converters[group.Name] == nil {
			continue
		}
		served, err := server.ServerResourcesForGroupVersion(group.PreferredVersion.GroupVersion)
		if err != nil {
			return nil, fmt.Errorf("reading the kinds of %s: %w; check that its server runs", group.Name, err)
		}
		for _, resource := range served.APIResources {
			if slices.Contains(resource.Verbs, "list") {
				kinds = append(kinds, schema.FromAPIVersionAndKind(served.GroupVersion, resource.Kind))
			}
		}
	}
	slices.SortFunc(kinds, func(a, b schema.GroupVersionKind) int { return strings.Compare(a.String(), b.String()) })
	return kinds, nil
}

func whyLeftOut(object *unstructured.Unstructured) string {
	if object.GetDeletionTimestamp() != nil {
		return "it is being deleted"
	}
	owner := metav1.GetControllerOfNoCopy(object)
	if owner != nil && object.GroupVersionKind().Group != manifest.TinyGroup &&
		converters[schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).Group] != nil {
		return "the " + owner.Kind + " " + owner.Name + " made it, and will again"
	}
	if object.GroupVersionKind().Group == manifest.TinyGroup && (object.GetKind() == "TinyNode" || object.GetKind() == "TinyFlow") {
		return ""
	}
	if _, err := Convert(object); errors.Is(err, errNoCounterpart) {
		return strings.TrimSuffix(err.Error(), removeIt)
	}
	return ""
}
