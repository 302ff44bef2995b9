package expr

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"dormouse.dev/dormouse/internal/flow/schema"
	"dormouse.dev/dormouse/internal/flow/value"
)

// Secrets returns the value of a key of a Secret.
type Secrets func(name, key string) (string, error)

// SecretReference matches [[secret:NAME/KEY]].
var SecretReference = regexp.MustCompile(`\[\[secret:([^/\]]*)/?([^\]]*)\]\]`)

// Expand replaces each [[secret:NAME/KEY]] in text with its value.
func (s Secrets) Expand(text string) (expanded string, err error) {
	expanded = SecretReference.ReplaceAllStringFunc(text, func(reference string) string {
		parts := SecretReference.FindStringSubmatch(reference)
		secret, lookupErr := s(parts[1], parts[2])
		err = errors.Join(err, lookupErr)
		return secret
	})
	return expanded, err
}

// Template is a JSON value whose strings may contain {{ }} expressions.
type Template struct {
	form form
	// place is the template's position in the configuration, for error messages, such as "headers[0].value".
	place string
	// source is the value as written. For a fixed template it is the result, with Secrets already expanded.
	source     value.Value
	expression *Expression
	keys       []key
	// parts are the items of an array or an object, or the pieces of a text.
	parts []*Template
}

type form uint8

const (
	// fixed contains no expression.
	fixed form = iota
	// single is a string that is exactly one expression, and evaluates to a value of any type.
	single
	// lookup is a single expression that is only a path of keys. Most are, so it has a fast path.
	lookup
	// text is a string that joins several pieces of literal text and expressions.
	text
	array
	object
)

// CompileTemplate compiles source. References to Secrets are expanded now, and only in literal text, so a message
// cannot read a Secret by containing a reference.
func CompileTemplate(source value.Value, secrets Secrets) (*Template, error) {
	return compileAt("", source, secrets)
}

func compileAt(place string, source value.Value, secrets Secrets) (*Template, error) {
	t := &Template{place: place, source: source}
	switch source.Kind() {
	case value.String:
		return t, t.locate(t.compileText(secrets))
	case value.Array:
		t.form = array
	case value.Object:
		t.form = object
	default:
	}
	var problems []error
	for i, item := range source.Items() {
		inner := place + "[" + strconv.Itoa(i) + "]"
		if t.form == object {
			inner = strings.TrimPrefix(place+"."+source.Keys()[i], ".")
		}
		part, err := compileAt(inner, item, secrets)
		t.parts = append(t.parts, part)
		problems = append(problems, err)
	}
	return t, errors.Join(problems...)
}

func (t *Template) compileText(secrets Secrets) error {
	for rest, more := t.source.Text(), true; more; {
		var before string
		before, rest, more = strings.Cut(rest, "{{")
		if before != "" {
			expanded, err := secrets.Expand(before)
			if err != nil {
				return err
			}
			t.parts = append(t.parts, &Template{source: value.OfString(expanded)})
		}
		if !more {
			break
		}
		written, _, _ := strings.Cut(rest, "}}")
		expression, after, err := compilePrefix(rest)
		var closed bool
		rest, closed = strings.CutPrefix(after, "}}")
		if err == nil && !closed {
			err = fmt.Errorf("want }} before %.20q", after)
			if after == "" {
				err = errors.New("the closing }} is missing; for literal braces write {{'{{'}}")
			}
		}
		if err != nil {
			return fmt.Errorf("{{%.80s}}: %w", written, err)
		}
		part := &Template{form: single, place: t.place, expression: expression}
		if route := expression.path; route != nil {
			if keys, plain := route.keys(); plain {
				part.form = lookup
				part.keys = make([]key, len(keys))
				for i, name := range keys {
					part.keys[i].name = name
				}
			}
		}
		t.parts = append(t.parts, part)
	}
	if len(t.parts) == 1 {
		t.parts[0].place = t.place
		*t = *t.parts[0]
	} else if len(t.parts) > 1 {
		t.form = text
	}
	return nil
}

func (t *Template) locate(err error) error {
	if err == nil || t.place == "" {
		return err
	}
	return fmt.Errorf("%s: %w", t.place, err)
}

// Only returns the template of field if t builds an object with that field and no other. Otherwise it returns nil.
func (t *Template) Only(field string) *Template {
	if t.form != object || len(t.parts) != 1 || t.source.Keys()[0] != field {
		return nil
	}
	return t.parts[0]
}

// Constants returns what the template builds, with null for each part that depends on the message.
func (t *Template) Constants() value.Value {
	switch {
	case t.form == fixed:
		return t.source
	case t.form == single && t.expression.constant != nil:
		return *t.expression.constant
	case t.form != array && t.form != object:
		return value.Value{}
	}
	items := make([]value.Value, len(t.parts))
	for i, part := range t.parts {
		items[i] = part.Constants()
	}
	if t.form == array {
		return value.OfArray(items)
	}
	return value.OfObject(t.source.Keys(), items)
}

// Eval builds the value with input as $.
func (t *Template) Eval(input value.Value) (value.Value, error) {
	switch t.form {
	case fixed:
		return t.source, nil
	case lookup:
		return follow(input, t.keys), nil
	case single:
		result, err := t.expression.Eval(input)
		if err != nil {
			return result, t.locate(err)
		}
		return result, nil
	case text:
		return t.evalText(input)
	case object:
		built := value.NewObject(t.source.Keys())
		for i, part := range t.parts {
			item := part.source
			if part.form == lookup {
				item = follow(input, part.keys)
			} else if part.form != fixed {
				var err error
				item, err = part.Eval(input)
				if err != nil {
					return item, err
				}
			}
			built.Set(i, item)
		}
		return built.Value(), nil
	default:
	}
	items := make([]value.Value, len(t.parts))
	for i, part := range t.parts {
		var err error
		items[i], err = part.Eval(input)
		if err != nil {
			return items[i], err
		}
	}
	return value.OfArray(items), nil
}

func (t *Template) evalText(input value.Value) (value.Value, error) {
	var buffer [64]byte
	built := buffer[:0]
	for _, part := range t.parts {
		piece, err := part.Eval(input)
		if err == nil {
			err = piece.CheckLimits()
		}
		if err != nil {
			return piece, err
		}
		built = append(built, piece.Text()...)
		if len(built) > value.MaxSize {
			return piece, t.locate(value.ErrTooLarge)
		}
	}
	return value.OfString(string(built)), nil
}

// Check returns the errors that are certain to occur when the template turns a message with schema from into one with
// schema to. A nil schema allows anything.
func (t *Template) Check(from, to *schema.Schema) (problems []error) {
	add := func(err error) {
		if err != nil {
			problems = append(problems, t.locate(err))
		}
	}
	switch t.form {
	case fixed:
		add(to.Admit(t.source))
	case single, lookup:
		for _, keys := range t.expression.reads {
			if _, err := from.At(keys); err != nil {
				add(fmt.Errorf("{{%s}}: the source has %w", t.expression.source, err))
			}
		}
		if t.form == lookup {
			read, _ := from.At(t.expression.reads[0])
			add(to.AdmitSchema(read))
		} else if t.expression.constant != nil {
			add(to.Admit(*t.expression.constant))
		}
	case text:
		add(to.AdmitKind(value.String))
		for _, part := range t.parts {
			problems = append(problems, part.Check(from, nil)...)
		}
	case array:
		add(to.AdmitKind(value.Array))
		for _, part := range t.parts {
			problems = append(problems, part.Check(from, to.Item())...)
		}
	case object:
		add(to.AdmitKind(value.Object))
		if len(problems) > 0 {
			break
		}
		for i, key := range t.source.Keys() {
			field, err := to.At([]string{key})
			if err != nil {
				add(fmt.Errorf("the target has %w", err))
			}
			problems = append(problems, t.parts[i].Check(from, field)...)
		}
		add(to.Missing(t.source))
	}
	return problems
}
