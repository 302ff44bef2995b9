package component

import (
	"reflect"

	"dormouse.dev/dormouse/internal/flow/schema"
	"dormouse.dev/dormouse/internal/flow/value"
)

// Message is any Go type that can be converted to and from JSON.
type Message = any

// Codec converts between values and T.
type Codec[T Message] struct{ codec *schema.Codec }

// CodecFor returns the codec of T.
func CodecFor[T Message]() Codec[T] { return Codec[T]{schema.For(reflect.TypeFor[T]())} }

// Schema describes T.
func (c Codec[T]) Schema() *schema.Schema { return c.codec.Schema }

// Decode converts a value, filling in defaults.
func (c Codec[T]) Decode(v value.Value) (T, error) {
	if same, ok := any(&v).(*T); ok {
		return *same, nil
	}
	decoded := new(T)
	err := c.codec.Decode(v, reflect.ValueOf(decoded).Elem())
	return *decoded, err
}

// Encode converts message to a value.
func (c Codec[T]) Encode(message T) value.Value {
	if same, ok := any(&message).(*value.Value); ok {
		return *same
	}
	// Reflection needs an address. Taking that of a copy stops message from escaping to the heap in the common case
	// above.
	return c.codec.Encode(reflect.ValueOf(new(message)).Elem())
}
