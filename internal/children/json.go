package children

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"io"
	"maps"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// shapeAnnotation holds a hash of which fields were last applied. Comparing with the live
// object shows a changed value; only this shows a field that is no longer wanted.
const shapeAnnotation = "dormouse.dev/shape"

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

	shape := fnv.New64a()
	writeShape(shape, fields)
	body.SetAnnotations(labels.Merge(desired.GetAnnotations(), labels.Set{shapeAnnotation: strconv.FormatUint(shape.Sum64(), 36)}))
	return fields, nil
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

func writeShape(to io.Writer, value any) {
	switch value := value.(type) {
	case object:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			_, _ = io.WriteString(to, key+":")
			writeShape(to, value[key])
		}
	case []any:
		for _, item := range value {
			writeShape(to, item)
		}
	}
	_, _ = io.WriteString(to, ";")
}

// satisfies reports whether applying fields would leave live as it is.
func satisfies(live client.Object, fields object) bool {
	have, err := runtime.DefaultUnstructuredConverter.ToUnstructured(live)
	if err != nil {
		return false
	}
	have["apiVersion"], have["kind"] = fields["apiVersion"], fields["kind"]
	return contains(have, fields)
}

// contains allows for what the server and other managers add: fields, and items of lists of objects.
func contains(have, want any) bool {
	switch want := want.(type) {
	case object:
		have, ok := have.(object)
		for key, field := range want {
			if !contains(have[key], field) {
				return false
			}
		}
		return ok
	case []any:
		have, _ := have.([]any)
		if len(want) > 0 && len(have) != len(want) {
			if _, ofObjects := want[0].(object); !ofObjects {
				return false
			}
		}
		for _, item := range have {
			if len(want) > 0 && contains(item, want[0]) {
				want = want[1:]
			}
		}
		return len(want) == 0
	}
	return have == want
}

// Digest identifies the content of a spec. It is stored, so it must not depend on how Go types write unset fields.
func Digest[Spec any](spec *Spec) (string, error) {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(spec)
	if err != nil {
		return "", fmt.Errorf("digesting a spec: %w", err)
	}
	dropUnset(fields, true)
	canonical, err := json.Marshal(fields)
	sum := sha256.Sum256(canonical)
	return "v1-" + hex.EncodeToString(sum[:10]), err
}
