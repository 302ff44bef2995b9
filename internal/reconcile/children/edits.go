package children

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// keepOthersEdits copies into was each label, annotation and top-level field of spec that others manage in now, and
// Dormouse does not. Giving an object back then undoes only what Dormouse did, and not, say, a firewall range that
// was narrowed in the meantime.
func keepOthersEdits(was, now client.Object) error {
	ours, theirs, err := managedBy(now)
	if err != nil {
		return err
	}
	into, err := runtime.DefaultUnstructuredConverter.ToUnstructured(was)
	if err != nil {
		return err
	}
	from, err := runtime.DefaultUnstructuredConverter.ToUnstructured(now)
	if err != nil {
		return err
	}
	for _, parent := range [][]string{{"metadata", "labels"}, {"metadata", "annotations"}, {"spec"}} {
		fields, _, _ := unstructured.NestedMap(from, parent...)
		for name, value := range fields {
			path := append(slices.Clone(parent), name)
			// A restore from a backup makes the backup tool the manager of Dormouse's own marks.
			if strings.HasPrefix(name, "dormouse.dev/") || manages(ours, path) || !manages(theirs, path) {
				continue
			}
			if err := unstructured.SetNestedField(into, value, path...); err != nil {
				return err
			}
		}
	}
	return runtime.DefaultUnstructuredConverter.FromUnstructured(into, was)
}

// managedBy returns the fields of object that Dormouse manages, and those that anyone else does.
func managedBy(object client.Object) (ours, theirs *fieldpath.Set, err error) {
	ours = fieldpath.NewSet()
	theirs = fieldpath.NewSet()
	for _, entry := range object.GetManagedFields() {
		fields, err := fieldsOf(entry)
		if err != nil {
			return nil, nil, err
		}
		if entry.Manager == kube.FieldManager {
			ours = ours.Union(fields)
		} else {
			theirs = theirs.Union(fields)
		}
	}
	return ours, theirs, nil
}

// manages reports whether fields has the field at path, or anything within it.
func manages(fields *fieldpath.Set, path []string) bool {
	last := len(path) - 1
	for _, name := range path[:last] {
		fields = fields.WithPrefix(fieldpath.FieldNameElement(name))
	}
	leaf := fieldpath.FieldNameElement(path[last])
	return fields.Members.Has(leaf) || !fields.WithPrefix(leaf).Empty()
}
