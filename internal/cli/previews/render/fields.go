package render

import "k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

// These read and edit users' objects in place. A value of the wrong type counts as missing, and is left for the API server to
// refuse with its own message.

type (
	fields = map[string]any
	items  = []any
)

func at[T any](object fields, path ...string) T {
	value, _, _ := unstructured.NestedFieldNoCopy(object, path...)
	typed, _ := value.(T)
	return typed
}

func text(object fields, path ...string) string { return at[string](object, path...) }

func list(object fields, path ...string) items { return at[items](object, path...) }

// objects returns those of all that are objects.
func objects(all items) (found []fields) {
	for _, item := range all {
		if object, isObject := item.(fields); isObject {
			found = append(found, object)
		}
	}
	return found
}

// child returns the object at a key, which it adds if there is none.
func child(parent fields, key string) fields {
	if _, isObject := parent[key].(fields); !isObject {
		parent[key] = fields{}
	}
	return parent[key].(fields)
}

// mergeMetadata adds to an object's labels or annotations. SetLabels would drop them all if one were not a string.
func mergeMetadata(object fields, section string, more map[string]string) {
	for key, value := range more {
		child(child(object, "metadata"), section)[key] = value
	}
}
