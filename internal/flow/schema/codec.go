package schema

import (
	"cmp"
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"dormouse.dev/dormouse/internal/flow/value"
)

// Codec converts between values and one Go type.
type Codec struct {
	Schema *Schema
	// decode and encode take an addressable Go value. For decode it must be zero, and v must have passed admitShallow.
	decode func(v value.Value, into reflect.Value) error
	encode func(from reflect.Value) value.Value
}

var codecs sync.Map

// For returns the codec of a type. It panics if the type cannot be represented as JSON, which is a programming error.
func For(goType reflect.Type) *Codec {
	if known, ok := codecs.Load(goType); ok {
		return known.(*Codec)
	}
	codec := compile(goType, nil)
	codecs.Store(goType, codec)
	return codec
}

// Decode fills a zero, addressable Go value. Unknown fields are dropped, and absent or null ones get their default.
func (c *Codec) Decode(v value.Value, into reflect.Value) error {
	if v.IsNull() {
		v = c.Schema.Default
		if v.IsNull() && (into.Kind() != reflect.Struct || c.Schema.Properties == nil) {
			return nil
		}
	}
	if err := c.Schema.admitShallow(v); err != nil {
		return err
	}
	return c.decode(v, into)
}

// Encode converts an addressable Go value.
func (c *Codec) Encode(from reflect.Value) value.Value { return c.encode(from) }

type textCodec interface {
	encoding.TextMarshaler
	encoding.TextUnmarshaler
}

func compile(t reflect.Type, outer []reflect.Type) *Codec {
	if slices.Contains(outer, t) {
		panic(fmt.Sprintf("the type %s contains itself; use Value for that part", t))
	}
	outer = append(outer, t)
	zero := reflect.Zero(t)
	switch {
	case t == reflect.TypeFor[value.Value]():
		return &Codec{
			Schema: &Schema{},
			decode: func(v value.Value, into reflect.Value) error {
				*into.Addr().Interface().(*value.Value) = v
				return nil
			},
			encode: func(from reflect.Value) value.Value { return *from.Addr().Interface().(*value.Value) },
		}
	case reflect.PointerTo(t).Implements(reflect.TypeFor[textCodec]()):
		return &Codec{
			Schema: &Schema{Type: "string"},
			decode: func(v value.Value, into reflect.Value) error {
				return into.Addr().Interface().(textCodec).UnmarshalText([]byte(v.Text()))
			},
			encode: func(from reflect.Value) value.Value {
				text, _ := from.Addr().Interface().(textCodec).MarshalText()
				return value.OfString(string(text))
			},
		}
	case t.Kind() == reflect.String:
		return scalar("string", func(v value.Value, into reflect.Value) { into.SetString(v.Text()) },
			func(from reflect.Value) value.Value { return value.OfString(from.String()) })
	case t.Kind() == reflect.Bool:
		return scalar("boolean", func(v value.Value, into reflect.Value) { into.SetBool(v.Truthy()) },
			func(from reflect.Value) value.Value { return value.OfBool(from.Bool()) })
	case zero.CanFloat():
		return scalar("number", func(v value.Value, into reflect.Value) { into.SetFloat(v.Float()) },
			func(from reflect.Value) value.Value { return value.OfFloat(from.Float()) })
	case zero.CanInt():
		return &Codec{
			Schema: &Schema{Type: integer},
			decode: decodeInt,
			encode: func(from reflect.Value) value.Value { return value.OfInt(from.Int()) },
		}
	case t.Kind() == reflect.Pointer:
		return compilePointer(t, compile(t.Elem(), outer))
	case t.Kind() == reflect.Slice:
		return compileSlice(t, compile(t.Elem(), outer))
	case t.Kind() == reflect.Map && t.Key() == reflect.TypeFor[string]():
		return compileMap(t, compile(t.Elem(), outer))
	case t.Kind() == reflect.Struct:
		return compileStruct(t, outer)
	}
	panic(fmt.Sprintf("a message cannot hold the type %s; use strings, booleans, signed integers, floats, slices, maps, structs or Value",
		t))
}

func scalar(kind string, set func(value.Value, reflect.Value), get func(reflect.Value) value.Value) *Codec {
	return &Codec{
		Schema: &Schema{Type: kind},
		encode: get,
		decode: func(v value.Value, into reflect.Value) error {
			set(v, into)
			return nil
		},
	}
}

func decodeInt(v value.Value, into reflect.Value) error {
	n, _ := v.Int()
	if into.OverflowInt(n) {
		return errors.New("the number is out of range")
	}
	into.SetInt(n)
	return nil
}

func compilePointer(t reflect.Type, inner *Codec) *Codec {
	return &Codec{
		Schema: inner.Schema,
		decode: func(v value.Value, into reflect.Value) error {
			into.Set(reflect.New(t.Elem()))
			return inner.decode(v, into.Elem())
		},
		encode: func(from reflect.Value) value.Value {
			if from.IsNil() {
				return value.Value{}
			}
			return inner.encode(from.Elem())
		},
	}
}

func compileSlice(t reflect.Type, inner *Codec) *Codec {
	return &Codec{
		Schema: &Schema{Type: "array", Items: inner.Schema},
		decode: func(v value.Value, into reflect.Value) error {
			into.Set(reflect.MakeSlice(t, len(v.Items()), len(v.Items())))
			for i, item := range v.Items() {
				if err := inner.Decode(item, into.Index(i)); err != nil {
					return within("["+strconv.Itoa(i)+"]", err)
				}
			}
			return nil
		},
		encode: func(from reflect.Value) value.Value {
			items := make([]value.Value, from.Len())
			for i := range items {
				items[i] = inner.encode(from.Index(i))
			}
			return value.OfArray(items)
		},
	}
}

func compileMap(t reflect.Type, inner *Codec) *Codec {
	return &Codec{
		Schema: &Schema{Type: "object", AdditionalProperties: inner.Schema},
		decode: func(v value.Value, into reflect.Value) error {
			into.Set(reflect.MakeMap(t))
			for key, field := range v.Fields() {
				item := reflect.New(t.Elem()).Elem()
				if err := inner.Decode(field, item); err != nil {
					return within(key, err)
				}
				into.SetMapIndex(reflect.ValueOf(key), item)
			}
			return nil
		},
		encode: func(from reflect.Value) value.Value {
			if from.Len() == 0 {
				return emptyObject
			}
			keys := make([]string, 0, from.Len())
			key := reflect.New(t.Key()).Elem()
			item := reflect.New(t.Elem()).Elem()
			for entries := from.MapRange(); entries.Next(); {
				key.SetIterKey(entries)
				keys = append(keys, key.String())
			}
			slices.Sort(keys)
			object := value.NewObject(keys)
			for entries := from.MapRange(); entries.Next(); {
				key.SetIterKey(entries)
				item.SetIterValue(entries)
				at, _ := slices.BinarySearch(keys, key.String())
				object.Set(at, inner.encode(item))
			}
			return object.Value()
		},
	}
}

var emptyObject = value.OfObject(nil, nil)

func compileStruct(t reflect.Type, outer []reflect.Type) *Codec {
	type member struct {
		*Codec
		index []int
	}
	whole := &Schema{Type: "object", Properties: map[string]*Schema{}}
	var keys []string
	var members []member
	for _, field := range reflect.VisibleFields(t) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if !field.IsExported() || field.Anonymous || name == "-" {
			continue
		}
		name = cmp.Or(name, field.Name)
		codec := compile(field.Type, outer)
		annotate(codec.Schema, field)
		whole.Properties[name] = codec.Schema
		if field.Tag.Get("required") == "true" {
			whole.Required = append(whole.Required, name)
		}
		keys = append(keys, name)
		members = append(members, member{codec, field.Index})
	}
	return &Codec{
		Schema: whole,
		decode: func(v value.Value, into reflect.Value) error {
			for i, m := range members {
				field, _ := v.Lookup(keys[i])
				if err := m.Decode(field, into.FieldByIndex(m.index)); err != nil {
					return within(keys[i], err)
				}
			}
			return whole.Missing(v)
		},
		encode: func(from reflect.Value) value.Value {
			object := value.NewObject(keys)
			for i, m := range members {
				object.Set(i, m.encode(from.FieldByIndex(m.index)))
			}
			return object.Value()
		},
	}
}

// annotate adds the description, enum, default, minimum and maximum from a field's tags to its schema.
func annotate(s *Schema, field reflect.StructField) {
	parse := func(tag string) value.Value {
		parsed, err := value.Parse([]byte(cmp.Or(field.Tag.Get(tag), "null")))
		if err != nil {
			panic(fmt.Sprintf("the tag %s of the field %s: %v", tag, field.Name, err))
		}
		return parsed
	}
	s.Description = field.Tag.Get("description")
	if choices := field.Tag.Get("enum"); choices != "" {
		s.Enum = strings.Split(choices, ",")
	}
	if text := field.Tag.Get("default"); text != "" && s.Type == "string" {
		s.Default = value.OfString(text)
	} else {
		s.Default = parse("default")
	}
	if least := parse("minimum"); !least.IsNull() {
		s.Minimum = new(least.Float())
	}
	if most := parse("maximum"); !most.IsNull() {
		s.Maximum = new(most.Float())
	}
}
