package children

import (
	"bytes"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// An apply can be skipped if it is the same as the last one, and nobody has changed its fields since. The digest in
// appliedAnnotation shows the first. The API server tracks the second: when someone changes or removes a field, or adds
// to an atomic list or map, that field leaves our entry in managedFields.

// appliedAnnotation records the digest of the last apply.
const appliedAnnotation = "dormouse.dev/applied"

// upToDate reports whether applying fields would leave live as it is.
func upToDate(live client.Object, fields object) bool {
	if live.GetAnnotations()[appliedAnnotation] != appliedDigest(fields) {
		return false
	}
	entries := live.GetManagedFields()
	at := slices.IndexFunc(entries, func(entry metav1.ManagedFieldsEntry) bool { return kube.IsOurApply(&entry) })
	if at < 0 {
		return false
	}
	owned, err := fieldsOf(entries[at])
	if err != nil {
		return false
	}
	current, err := runtime.DefaultUnstructuredConverter.ToUnstructured(live)
	if err != nil {
		return false
	}
	return ownsAll(owned, withoutIdentity(fields), current)
}

// fieldsOf returns the fields that one entry of managedFields lists.
func fieldsOf(entry metav1.ManagedFieldsEntry) (*fieldpath.Set, error) {
	fields := fieldpath.NewSet()
	if entry.FieldsV1 == nil {
		return fields, nil
	}
	return fields, fields.FromJSON(bytes.NewReader(entry.FieldsV1.GetRawBytes()))
}
