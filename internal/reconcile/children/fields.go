package children

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"
)

// object is a JSON object.
type object = map[string]any

// fieldsOf returns the body of an apply for desired.
func (s *Set) fieldsOf(desired client.Object) (object, error) {
	kind, err := s.client.GroupVersionKindFor(desired)
	if err != nil {
		return nil, err
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(desired)
	if err != nil {
		return nil, err
	}
	if _, untyped := desired.(*unstructured.Unstructured); untyped {
		// The converter has returned the object's own map.
		fields = runtime.DeepCopyJSON(fields)
	}
	delete(fields, "status")
	dropUnset(fields, false)
	body := unstructured.Unstructured{Object: fields}
	body.SetGroupVersionKind(kind)
	body.SetResourceVersion("")

	if kind.GroupKind() == (schema.GroupKind{Kind: "Secret"}) {
		foldStringData(fields)
	}
	canonical, err := json.Marshal(fields)
	if err != nil {
		return nil, err
	}
	body.SetAnnotations(labels.Merge(desired.GetAnnotations(), labels.Set{appliedAnnotation: digestOf(canonical)}))
	return fields, nil
}

// foldStringData moves a Secret's stringData into data. The API server never stores stringData, so managedFields could
// not show that someone has changed those values.
func foldStringData(secret object) {
	texts, _ := secret["stringData"].(object)
	for key, value := range texts {
		// A value that is not a string stays in stringData, so that the API server rejects it.
		text, ok := value.(string)
		if ok && unstructured.SetNestedField(secret, base64.StdEncoding.EncodeToString([]byte(text)), "data", key) == nil {
			delete(texts, key)
		}
	}
	if texts != nil && len(texts) == 0 {
		delete(secret, "stringData")
	}
}

func appliedDigest(fields object) string {
	digest, _, _ := unstructured.NestedString(fields, "metadata", "annotations", appliedAnnotation)
	return digest
}

// withoutIdentity returns fields without apiVersion, kind, name and namespace, which never appear in managedFields.
func withoutIdentity(fields object) object {
	metadata := maps.Clone(fields["metadata"].(object))
	delete(metadata, "name")
	delete(metadata, "namespace")
	rest := maps.Clone(fields)
	rest["metadata"] = metadata
	delete(rest, "apiVersion")
	delete(rest, "kind")
	return rest
}

// dropUnset removes what Go writes for a field that was never set: nulls and, if asked, empty objects.
func dropUnset(value any, emptyObjects bool) (unset bool) {
	switch value := value.(type) {
	case object:
		maps.DeleteFunc(value, func(_ string, field any) bool { return dropUnset(field, emptyObjects) })
		return emptyObjects && len(value) == 0
	case []any:
		for _, item := range value {
			dropUnset(item, emptyObjects)
		}
	}
	return value == nil
}

// ownsAll reports whether every field of applied is still in owned, which is one level of our managedFields entry. live
// is the same level of the stored object.
func ownsAll(owned *fieldpath.Set, applied, live any) bool {
	switch applied := applied.(type) {
	case object:
		live, _ := live.(object)
		for name, field := range applied {
			if !owns(owned, fieldpath.FieldNameElement(name), field, live[name]) {
				return false
			}
		}
		return true
	case []any:
		return ownsItems(owned, applied, live)
	}
	return false
}

// ownsItems is ownsAll for a list whose items are tracked one by one in managedFields.
func ownsItems(owned *fieldpath.Set, applied []any, live any) bool {
	liveItems, _ := live.([]any)
	found := 0
	for element := range owned.Members.All() {
		found++
		if element.Key != nil && !owns(owned, element, itemWithKey(applied, *element.Key), itemWithKey(liveItems, *element.Key)) {
			return false
		}
	}
	return found == len(applied)
}

func owns(owned *fieldpath.Set, element fieldpath.PathElement, applied, live any) bool {
	if parts, granular := owned.Children.Get(element); granular {
		return ownsAll(parts, applied, live)
	}
	if !owned.Members.Has(element) {
		// An empty list has no items to own.
		return isEmptyList(applied) && (live == nil || isEmptyList(live))
	}
	// In managedFields, an atomic object looks the same as one whose fields other managers have all taken over. Compare
	// the values to tell the two apart.
	if fields, ok := applied.(object); ok && len(fields) > 0 {
		return equality.Semantic.DeepDerivative(applied, live)
	}
	return true
}

func isEmptyList(value any) bool {
	list, ok := value.([]any)
	return ok && len(list) == 0
}

// itemWithKey returns the item of a list that key names, or nil. An item may leave out a part of its key that has a default.
func itemWithKey(list []any, key value.FieldList) any {
	for _, item := range list {
		fields, _ := item.(object)
		differs := func(part value.Field) bool {
			given, ok := fields[part.Name]
			return ok && !value.Equals(value.NewValueInterface(given), part.Value)
		}
		if !slices.ContainsFunc(key, differs) {
			return item
		}
	}
	return nil
}

// Digest returns a hash of spec. Digests are stored, so unset fields are left out: adding a field to the Go type must
// not change the result.
func Digest[Spec any](spec *Spec) (string, error) {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(spec)
	if err != nil {
		return "", fmt.Errorf("digesting a spec: %w", err)
	}
	dropUnset(fields, true)
	canonical, err := json.Marshal(fields)
	return digestOf(canonical), err
}

func digestOf(canonical []byte) string {
	sum := sha256.Sum256(canonical)
	return "v1-" + hex.EncodeToString(sum[:10])
}
