// Package value implements the JSON values that flows pass between nodes. Values are immutable, so nodes share them
// without copying. A number keeps the digits that it was written with.
package value

import (
	"cmp"
	"fmt"
	"iter"
	"math"
	"math/big"
	"slices"
	"strings"
)

// MaxSize, in bytes, and MaxDepth are the limits of one message.
const (
	MaxSize  = 16 << 20
	MaxDepth = 128
)

// Kind is a JSON type. Its String method returns the type's name in JSON Schema.
type Kind uint8

// These are the kinds of JSON value.
const (
	Null Kind = iota
	Boolean
	Number
	String
	Array
	Object
)

func (k Kind) String() string {
	return [...]string{"null", "boolean", "number", "string", "array", "object"}[k]
}

// Phrase returns the kind with its article, for use in a sentence, such as "an array".
func (k Kind) Phrase() string {
	return [...]string{"null", "a boolean", "a number", "a string", "an array", "an object"}[k]
}

// Value is any JSON value. The zero Value is null.
type Value struct {
	// Keep this struct within four machine words, so that the compiler can keep a Value in registers.

	// text is a string's content, or the literal of a number that is not an int64.
	text string
	// bits is a boolean, an int64 if parts is aWhole, or a float64 if parts is aFloat.
	bits  uint64
	parts *parts
}

// parts is the content of an array or an object. A scalar points to a shared parts that only identifies its kind.
type parts struct {
	kind  Kind
	depth uint16
	size  uint32
	keys  []string
	items []Value
}

// These are the shared parts of scalars.
var (
	aBoolean = parts{kind: Boolean}
	aWhole   = parts{kind: Number}
	aFloat   = parts{kind: Number}
	aString  = parts{kind: String}
)

// scalarSize is what Size counts for the digits of a number, and for the punctuation around any value.
const scalarSize = 4

// OfBool returns a boolean.
func OfBool(b bool) Value {
	if b {
		return Value{parts: &aBoolean, bits: 1}
	}
	return Value{parts: &aBoolean}
}

// OfInt returns a whole number.
func OfInt(n int64) Value { return Value{parts: &aWhole, bits: uint64(n)} }

// OfFloat returns a number. It returns null for NaN and infinities, which JSON cannot represent.
func OfFloat(f float64) Value {
	switch {
	case math.IsNaN(f) || math.IsInf(f, 0):
		return Value{}
	case f == math.Trunc(f) && math.Abs(f) <= 1<<53:
		return OfInt(int64(f))
	}
	return Value{parts: &aFloat, bits: math.Float64bits(f)}
}

// OfString returns a string.
func OfString(s string) Value { return Value{parts: &aString, text: s} }

// OfArray returns an array. It retains items, which the caller must not modify afterwards.
func OfArray(items []Value) Value { return seal(Array, &parts{items: items}) }

// OfObject returns an object. It retains both slices, which the caller must not modify afterwards. The keys must be
// unique.
func OfObject(keys []string, items []Value) Value {
	return seal(Object, &parts{keys: keys, items: items})
}

// Builder builds an object whose keys are known in advance. A small object takes a single allocation.
type Builder struct{ parts *parts }

// NewObject starts building an object. It retains keys, so many objects can share one slice.
func NewObject(keys []string) Builder {
	var made *parts
	if count := len(keys); count < len(allocators) {
		made = allocators[count]()
	} else {
		made = &parts{items: make([]Value, count)}
	}
	made.keys = keys
	return Builder{made}
}

// allocators makes the parts of an object with as many fields as the index. For a larger object, a second allocation costs
// little beside filling it.
var allocators = [...]func() *parts{
	func() *parts { return &parts{} },
	inline(func(items *[1]Value) []Value { return items[:] }),
	inline(func(items *[2]Value) []Value { return items[:] }),
	inline(func(items *[3]Value) []Value { return items[:] }),
	inline(func(items *[4]Value) []Value { return items[:] }),
	inline(func(items *[5]Value) []Value { return items[:] }),
	inline(func(items *[6]Value) []Value { return items[:] }),
	inline(func(items *[7]Value) []Value { return items[:] }),
	inline(func(items *[8]Value) []Value { return items[:] }),
}

// inline returns an allocator that puts parts and its items in one block.
func inline[Items any](slice func(*Items) []Value) func() *parts {
	return func() *parts {
		block := new(struct {
			parts
			storage Items
		})
		block.items = slice(&block.storage)
		return &block.parts
	}
}

// Set sets the value of the key at index.
func (b Builder) Set(index int, v Value) { b.parts.items[index] = v }

// Value returns the finished object. The Builder must not be used afterwards.
func (b Builder) Value() Value { return seal(Object, b.parts) }

// seal computes the size and depth of an array or an object when it is created. Walking it later could take exponential
// time, because one value can appear in it many times.
func seal(kind Kind, p *parts) Value {
	size, depth := 0, uint16(0)
	for _, item := range p.items {
		size += item.Size()
		if item.parts != nil {
			depth = max(depth, item.parts.depth)
		}
	}
	for _, key := range p.keys {
		size += len(key)
	}
	p.kind = kind
	p.size = uint32(min(size, MaxSize+1))
	p.depth = min(depth, MaxDepth) + 1
	return Value{parts: p}
}

// These errors report a value that exceeds the limits of a message.
var (
	ErrTooLarge = fmt.Errorf("the message is larger than %d MiB; pass on less of it", MaxSize>>20)
	ErrTooDeep  = fmt.Errorf("the message is nested more than %d deep; flatten it", MaxDepth)
)

// CheckLimits returns an error if v is too large or too deep to be a message.
func (v Value) CheckLimits() error {
	switch {
	case v.Size() > MaxSize:
		return ErrTooLarge
	case v.parts != nil && v.parts.depth > MaxDepth:
		return ErrTooDeep
	}
	return nil
}

// Size estimates the length of v as JSON, in bytes.
func (v Value) Size() int {
	if v.parts == nil {
		return scalarSize
	}
	return scalarSize + len(v.text) + int(v.parts.size)
}

// Kind returns the JSON type of v.
func (v Value) Kind() Kind {
	if v.parts == nil {
		return Null
	}
	return v.parts.kind
}

func (v Value) whole() bool { return v.parts == &aWhole }

// IsNull reports whether v is null.
func (v Value) IsNull() bool { return v.parts == nil }

// Int returns v as an int64, and reports whether it is a whole number that fits exactly.
func (v Value) Int() (n int64, ok bool) {
	if v.whole() {
		return int64(v.bits), true
	}
	f := v.Float()
	return int64(f), v.Kind() == Number && f == math.Trunc(f) && math.Abs(f) <= 1<<53
}

// Float returns the float64 nearest to v, or zero if v is not a number.
func (v Value) Float() float64 {
	switch {
	case v.whole():
		return float64(int64(v.bits))
	case v.Kind() == Number:
		return math.Float64frombits(v.bits)
	}
	return 0
}

// Truthy returns false for null, false, 0, an empty string and an empty array, and true for everything else.
func (v Value) Truthy() bool {
	switch v.Kind() {
	case Boolean:
		return v.bits != 0
	case Number:
		return v.Float() != 0
	case String:
		return v.text != ""
	case Array:
		return len(v.parts.items) > 0
	default:
		return v.Kind() == Object
	}
}

// Items returns an array's items or an object's values. The caller must not modify the slice.
func (v Value) Items() []Value {
	if v.parts == nil {
		return nil
	}
	return v.parts.items
}

// Keys returns an object's keys in order. The caller must not modify the slice.
func (v Value) Keys() []string {
	if v.parts == nil {
		return nil
	}
	return v.parts.keys
}

// Fields yields an object's keys and values in order.
func (v Value) Fields() iter.Seq2[string, Value] {
	return func(yield func(string, Value) bool) {
		for i, key := range v.Keys() {
			if !yield(key, v.parts.items[i]) {
				return
			}
		}
	}
}

// Lookup returns an object's field, and reports whether the field exists.
func (v Value) Lookup(key string) (Value, bool) {
	for i, have := range v.Keys() {
		if have == key {
			return v.parts.items[i], true
		}
	}
	return Value{}, false
}

// Get returns the field at a path of keys, or null.
func (v Value) Get(path ...string) Value {
	for _, key := range path {
		v, _ = v.Lookup(key)
	}
	return v
}

// Equal reports whether two values have the same content. The order of keys does not matter.
func (v Value) Equal(other Value) bool {
	switch {
	case v.Kind() != other.Kind() || len(v.Items()) != len(other.Items()):
		return false
	case v.Kind() == Number:
		return CompareNumbers(v, other) == 0
	case v.Kind() != Object || slices.Equal(v.Keys(), other.Keys()):
		return v.bits == other.bits && v.text == other.text && slices.EqualFunc(v.Items(), other.Items(), Value.Equal)
	}
	theirs := make(map[string]int, len(other.Keys()))
	for i, key := range other.Keys() {
		theirs[key] = i
	}
	for key, field := range v.Fields() {
		if i, ok := theirs[key]; !ok || !field.Equal(other.parts.items[i]) {
			return false
		}
	}
	return true
}

// CompareNumbers orders two numbers, exactly if both are integers.
func CompareNumbers(a, b Value) int {
	if a.whole() && b.whole() {
		return cmp.Compare(int64(a.bits), int64(b.bits))
	}
	x := a.BigInt()
	y := b.BigInt()
	if x != nil && y != nil {
		return x.Cmp(y)
	}
	return cmp.Compare(a.Float(), b.Float())
}

// BigInt returns a number that was written as an integer, of any size, and otherwise nil.
func (v Value) BigInt() *big.Int {
	switch {
	case v.whole():
		return big.NewInt(int64(v.bits))
	case v.Kind() != Number || v.text == "" || strings.ContainsAny(v.text, ".eE"):
		return nil
	}
	n, _ := new(big.Int).SetString(v.text, 10)
	return n
}

// Rewrite returns a copy of v with change applied to every value in it, innermost first.
func (v Value) Rewrite(change func(Value) Value) Value {
	if len(v.Items()) > 0 {
		items := make([]Value, len(v.parts.items))
		for i, item := range v.parts.items {
			items[i] = item.Rewrite(change)
		}
		v = seal(v.Kind(), &parts{keys: v.parts.keys, items: items})
	}
	return change(v)
}
