package environment

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"

	"dormouse.dev/dormouse/api/v1alpha1"
)

const maxDepth = 64

type (
	// fields is a JSON object, and items is a JSON array.
	fields = map[string]any
	items  = []any
)

// fillObject parses a member's object and substitutes its placeholders. Only leaves are replaced, and only by scalars,
// so a value cannot change the object's structure.
func (f *filler) fillObject(raw []byte) (*unstructured.Unstructured, error) {
	var parsed fields
	if json.Unmarshal(raw, &parsed) != nil || parsed == nil {
		return nil, errors.New("must be a Kubernetes object, with apiVersion and kind")
	}
	for _, key := range []string{"apiVersion", "kind"} {
		if value, _ := parsed[key].(string); value == "" || strings.Contains(value, opening) {
			return nil, fmt.Errorf("%s must be given, with no placeholder", key)
		}
	}
	_, err := f.fillValue(parsed, "", 0)
	return &unstructured.Unstructured{Object: parsed}, err
}

func (f *filler) fillValue(value any, path string, depth int) (_ any, err error) {
	if depth > maxDepth {
		return nil, fmt.Errorf("it is nested more than %d deep", maxDepth)
	}
	switch value := value.(type) {
	case fields:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			at := strings.TrimPrefix(path+"."+key, ".")
			if strings.Contains(key, opening) {
				return nil, fmt.Errorf("%s: a placeholder can be a value, but not a key", at)
			}
			value[key], err = f.fillValue(value[key], at, depth+1)
			if err != nil {
				return nil, err
			}
		}
	case items:
		for i := range value {
			value[i], err = f.fillValue(value[i], fmt.Sprintf("%s[%d]", path, i), depth+1)
			if err != nil {
				return nil, err
			}
		}
	case string:
		filled, err := f.fill(value)
		switch {
		case err != nil:
			return nil, fmt.Errorf("%s: %w", path, err)
		case filled.kind == v1alpha1.ParameterInteger:
			return strconv.ParseInt(filled.text, 10, 64)
		case filled.kind == v1alpha1.ParameterBoolean:
			return strconv.ParseBool(filled.text)
		}
		return filled.text, nil
	}
	return value, nil
}

// get returns the value at a dotted path, or the zero value if that is not a T. Where the path crosses a list, it
// follows the first item.
func get[T any](from any, path string) T {
	for key := range strings.SplitSeq(path, ".") {
		object, _ := first(from).(fields)
		from = object[key]
	}
	found, ok := from.(T)
	if !ok {
		found, _ = first(from).(T)
	}
	return found
}

func first(value any) any {
	if list, ok := value.(items); ok && len(list) > 0 {
		return list[0]
	}
	return value
}

// toUnstructured converts a typed API value to its unstructured form.
func toUnstructured[To any](value any) (decoded To) {
	encoded, _ := json.Marshal(value)
	_ = json.Unmarshal(encoded, &decoded)
	return decoded
}

// find returns the first object of a list that has value at key, or nil.
func find(list items, key string, value any) fields {
	for _, item := range list {
		if object, _ := item.(fields); object[key] == value {
			return object
		}
	}
	return nil
}
