package value

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Parse reads one JSON value, within the limits of a message. A byte order mark is allowed.
func Parse(data []byte) (Value, error) {
	if len(data) > MaxSize {
		return Value{}, ErrTooLarge
	}
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	if !utf8.Valid(data) {
		return Value{}, errors.New("this is not JSON: it is not UTF-8 text")
	}
	if !json.Valid(data) {
		err := json.Unmarshal(data, new(json.RawMessage))
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok && !strings.Contains(err.Error(), "max depth") {
			return Value{}, fmt.Errorf("this is not JSON: %w, at byte %d", err, syntax.Offset)
		}
		return Value{}, ErrTooDeep
	}
	r := reader{rest: string(data)}
	v := r.value()
	return v, errors.Join(r.err, v.CheckLimits())
}

// ParseNumber reads a JSON number, and nothing else.
func ParseNumber(text string) (Value, bool) {
	if text == "" || strings.Trim(text, numberBytes) != "" || !json.Valid([]byte(text)) {
		return Value{}, false
	}
	r := reader{rest: text}
	number := r.number()
	return number, r.err == nil
}

const numberBytes = "0123456789+-.eE"

// reader parses text that json.Valid has accepted, so it does not check the syntax.
type reader struct {
	rest string
	err  error
	// keys and items are stacks of what has been read of the objects and arrays that are still open. So each is allocated
	// once, when its size is known.
	keys  []string
	items []Value
	// lastKeys are those of the last object. The objects of a list mostly have the same, and then share them.
	lastKeys []string
}

// peek skips whitespace, commas and colons, and returns the next byte.
func (r *reader) peek() byte {
	for r.rest[0] <= ' ' || r.rest[0] == ',' || r.rest[0] == ':' {
		r.rest = r.rest[1:]
	}
	return r.rest[0]
}

func (r *reader) value() Value {
	switch first := r.peek(); first {
	case '"':
		return OfString(r.string())
	case '[':
		return r.array()
	case '{':
		return r.object()
	case 'n':
		r.rest = r.rest[len("null"):]
		return Value{}
	case 't', 'f':
		r.rest = r.rest[len(strconv.FormatBool(first == 't')):]
		return OfBool(first == 't')
	}
	return r.number()
}

func (r *reader) array() Value {
	first := len(r.items)
	r.rest = r.rest[1:]
	for r.peek() != ']' {
		item := r.value()
		r.items = append(r.items, item)
	}
	r.rest = r.rest[1:]
	items := slices.Clone(r.items[first:])
	r.items = r.items[:first]
	return OfArray(items)
}

// object reads an object. If a key appears twice, the last value wins.
func (r *reader) object() Value {
	// Duplicates among the first few keys are found by a scan, so that a small object needs no map.
	const few = 32
	firstKey, firstItem := len(r.keys), len(r.items)
	var places map[string]int
	r.rest = r.rest[1:]
	for r.peek() != '}' {
		key := r.string()
		item := r.value()
		keys := r.keys[firstKey:]
		at := slices.Index(keys[:min(len(keys), few)], key)
		if place, ok := places[key]; ok {
			at = place
		}
		if at >= 0 {
			r.items[firstItem+at] = item
			continue
		}
		if len(keys) == few {
			places = map[string]int{}
		}
		if places != nil {
			places[key] = len(keys)
		}
		r.keys = append(r.keys, key)
		r.items = append(r.items, item)
	}
	r.rest = r.rest[1:]
	if !slices.Equal(r.lastKeys, r.keys[firstKey:]) {
		r.lastKeys = slices.Clone(r.keys[firstKey:])
	}
	built := NewObject(r.lastKeys)
	copy(built.parts.items, r.items[firstItem:])
	r.keys = r.keys[:firstKey]
	r.items = r.items[:firstItem]
	return built.Value()
}

func (r *reader) string() string {
	end, escaped := 1, false
	for ; r.rest[end] != '"'; end++ {
		if r.rest[end] == '\\' {
			end, escaped = end+1, true
		}
	}
	quoted := r.rest[:end+1]
	r.rest = r.rest[end+1:]
	if !escaped {
		return quoted[1:end]
	}
	return unescape(quoted[1:end])
}

func (r *reader) number() Value {
	end := 0
	for end < len(r.rest) && strings.IndexByte(numberBytes, r.rest[end]) >= 0 {
		end++
	}
	literal := r.rest[:end]
	r.rest = r.rest[end:]
	if n, err := strconv.ParseInt(literal, 10, 64); err == nil {
		return OfInt(n)
	}
	f, err := strconv.ParseFloat(literal, 64)
	if err != nil {
		r.err = fmt.Errorf("the number %.20s is out of range; send it as a string", literal)
	}
	return Value{parts: &aFloat, bits: math.Float64bits(f), text: literal}
}

// Text returns the content of a string, "" for null, and JSON for anything else.
func (v Value) Text() string {
	if v.Kind() == String || v.Kind() == Null {
		return v.text
	}
	return v.String()
}

// String returns v as compact JSON.
func (v Value) String() string { return string(v.AppendJSON(nil)) }

// MarshalJSON implements json.Marshaler.
func (v Value) MarshalJSON() ([]byte, error) { return v.AppendJSON(nil), nil }

// UnmarshalJSON implements json.Unmarshaler.
func (v *Value) UnmarshalJSON(data []byte) (err error) {
	*v, err = Parse(data)
	return err
}

// AppendJSON appends v to a buffer as compact JSON.
func (v Value) AppendJSON(to []byte) []byte {
	switch v.Kind() {
	case Null:
		return append(to, "null"...)
	case Boolean:
		return strconv.AppendBool(to, v.bits != 0)
	case Number:
		return v.appendNumber(to)
	case String:
		return appendString(to, v.text)
	default:
	}
	brackets := "[]"
	if v.Kind() == Object {
		brackets = "{}"
	}
	to = append(to, brackets[0])
	for i, item := range v.parts.items {
		if i > 0 {
			to = append(to, ',')
		}
		if v.Kind() == Object {
			to = append(appendString(to, v.parts.keys[i]), ':')
		}
		to = item.AppendJSON(to)
	}
	return append(to, brackets[1])
}

func (v Value) appendNumber(to []byte) []byte {
	switch size := math.Abs(v.Float()); {
	case v.whole():
		return strconv.AppendInt(to, int64(v.bits), 10)
	case v.text != "":
		return append(to, v.text...)
	case size < 1e-6 || size >= 1e21:
		return strconv.AppendFloat(to, v.Float(), 'e', -1, 64)
	}
	return strconv.AppendFloat(to, v.Float(), 'f', -1, 64)
}

func appendString(to []byte, text string) []byte {
	to = append(to, '"')
	for i, r := range text {
		switch {
		case r == utf8.RuneError && !strings.HasPrefix(text[i:], string(utf8.RuneError)):
			to = fmt.Appendf(to, `\u%04x`, byteEscapes+rune(text[i]))
		case r == '"' || r == '\\':
			to = append(to, '\\', byte(r))
		case r == '\n':
			to = append(to, `\n`...)
		case r == '\r':
			to = append(to, `\r`...)
		case r < ' ':
			to = fmt.Appendf(to, `\u%04x`, r)
		default:
			to = utf8.AppendRune(to, r)
		}
	}
	return append(to, '"')
}
