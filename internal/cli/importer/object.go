package importer

type object = map[string]any

// at returns the object at path, which is shared and not copied, or nil.
func at(from object, path ...string) object {
	for _, name := range path {
		from, _ = from[name].(object)
	}
	return from
}

// objects returns those items of a list that are objects, shared and not copied.
func objects(list any) (found []object) {
	items, _ := list.([]any)
	for _, item := range items {
		if item, ok := item.(object); ok {
			found = append(found, item)
		}
	}
	return found
}

// dropEmpty removes the fields that an original takes to be unset when they are empty.
func dropEmpty(from object) {
	for name, value := range from {
		switch value := value.(type) {
		case string:
			if value == "" {
				delete(from, name)
			}
		case []any:
			if len(value) == 0 {
				delete(from, name)
			}
		}
	}
}
