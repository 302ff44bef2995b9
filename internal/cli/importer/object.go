package importer

type object = map[string]any

// at returns the nested object at path, or nil. It is not copied.
func at(from object, path ...string) object {
	for _, name := range path {
		from, _ = from[name].(object)
	}
	return from
}

// objects returns the items of a list that are objects. They are not copied.
func objects(list any) (found []object) {
	items, _ := list.([]any)
	for _, item := range items {
		if item, ok := item.(object); ok {
			found = append(found, item)
		}
	}
	return found
}

// dropEmpty removes empty strings and lists, which the originals treat as unset.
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
