// Package schema derives a JSON Schema from a Go type, and converts between that type and value.Value.
package schema

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"dormouse.dev/dormouse/internal/flow/value"
)

const integer = "integer"

// Schema is the subset of JSON Schema that is needed to describe Go types. A nil or empty Schema allows anything.
type Schema struct {
	Type        string      `json:"type,omitempty"`
	Description string      `json:"description,omitempty"`
	Default     value.Value `json:"default,omitzero"`
	Enum        []string    `json:"enum,omitempty"`
	Minimum     *float64    `json:"minimum,omitempty"`
	Maximum     *float64    `json:"maximum,omitempty"`
	Items       *Schema     `json:"items,omitempty"`
	// Properties are all the fields that an object may have, unless it has AdditionalProperties.
	Properties           map[string]*Schema `json:"properties,omitempty"`
	AdditionalProperties *Schema            `json:"additionalProperties,omitempty"`
	Required             []string           `json:"required,omitempty"`
}

func (s *Schema) allowsAnything() bool { return s == nil || s.Type == "" }

// Names returns the names of an object's fields, sorted.
func (s *Schema) Names() []string { return slices.Sorted(maps.Keys(s.Properties)) }

// Item returns the schema of an array's items.
func (s *Schema) Item() *Schema {
	if s == nil {
		return nil
	}
	return s.Items
}

// At returns the schema at a path of keys. Its error is a fragment such as `no field "x"`, to follow words like "the
// source has".
func (s *Schema) At(keys []string) (*Schema, error) {
	for _, key := range keys {
		switch {
		case s.allowsAnything():
			return nil, nil
		case key == "length" && (s.Type == "array" || s.Type == "string"):
			s = &Schema{Type: integer}
		case s.AdditionalProperties != nil:
			s = s.AdditionalProperties
		case s.Properties[key] != nil:
			s = s.Properties[key]
		case len(s.Properties) > 0:
			return nil, fmt.Errorf("no field %q, only %s", key, strings.Join(s.Names(), ", "))
		case s.Type == "object":
			return nil, fmt.Errorf("no field %q, nor any other", key)
		default:
			return nil, fmt.Errorf("no field %q in %s", key, phrase(s.Type))
		}
	}
	return s, nil
}

func phrase(kind string) string {
	switch kind {
	case integer:
		return "a whole number"
	case "array", "object":
		return "an " + kind
	}
	return "a " + kind
}

func (s *Schema) admitType(kind string) error {
	if s.allowsAnything() || strings.Replace(s.Type, integer, "number", 1) == strings.Replace(kind, integer, "number", 1) {
		return nil
	}
	remedy := ""
	if s.Type == "string" {
		remedy = "; quote it, or convert it with string()"
	}
	return fmt.Errorf("want %s, not %s%s", phrase(s.Type), phrase(kind), remedy)
}

// AdmitKind returns an error if the schema allows no value of that kind. Null is always allowed, because it selects the
// default.
func (s *Schema) AdmitKind(kind value.Kind) error {
	if kind == value.Null {
		return nil
	}
	return s.admitType(kind.String())
}

// AdmitSchema returns an error if the schema allows no value of the type that other describes.
func (s *Schema) AdmitSchema(other *Schema) error {
	if other.allowsAnything() {
		return nil
	}
	return s.admitType(other.Type)
}

// Missing returns an error if object lacks a required field.
func (s *Schema) Missing(object value.Value) error {
	if s == nil {
		return nil
	}
	for _, name := range s.Required {
		if object.Get(name).IsNull() {
			return fmt.Errorf("%s is required, and is missing or null", name)
		}
	}
	return nil
}

// admitShallow validates v, but not the content of an array or an object. Its errors never include v, which may be a
// secret.
func (s *Schema) admitShallow(v value.Value) error {
	if s.allowsAnything() || v.IsNull() {
		return nil
	}
	if s.Type != v.Kind().String() {
		if err := s.AdmitKind(v.Kind()); err != nil {
			return err
		}
		if _, whole := v.Int(); s.Type == integer && !whole {
			return errors.New("want a whole number that fits 64 bits")
		}
	}
	switch {
	case len(s.Enum) > 0 && !slices.Contains(s.Enum, v.Text()):
		return fmt.Errorf("want one of %s", strings.Join(s.Enum, ", "))
	case s.Minimum != nil && v.Float() < *s.Minimum:
		return fmt.Errorf("want at least %s", value.OfFloat(*s.Minimum))
	case s.Maximum != nil && v.Float() > *s.Maximum:
		return fmt.Errorf("want at most %s", value.OfFloat(*s.Maximum))
	}
	return nil
}

// Admit validates v, and returns the first error. Unlike Codec.Decode, it rejects unknown fields.
func (s *Schema) Admit(v value.Value) error {
	if err := s.admitShallow(v); err != nil || s.allowsAnything() || v.IsNull() {
		return err
	}
	for i, item := range v.Items() {
		if v.Kind() == value.Array {
			if err := s.Items.Admit(item); err != nil {
				return within(fmt.Sprintf("[%d]", i), err)
			}
			continue
		}
		field, err := s.At(v.Keys()[i : i+1])
		if err != nil {
			return fmt.Errorf("there is %w", err)
		}
		if err := field.Admit(item); err != nil {
			return within(v.Keys()[i], err)
		}
	}
	return s.Missing(v)
}

// pathError is an error in a part of a value, such as "headers[0].key".
type pathError struct {
	place string
	err   error
}

func (p *pathError) Error() string { return p.place + ": " + p.err.Error() }

// within prefixes the path of err with a field name or an index.
func within(place string, err error) error {
	if inner, ok := errors.AsType[*pathError](err); ok {
		return &pathError{strings.Replace(place+"."+inner.place, ".[", "[", 1), inner.err}
	}
	return &pathError{place, err}
}
