package script

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"reflect"
	"regexp"
	"strconv"

	"github.com/dop251/goja"
	"github.com/dop251/goja/ast"
	"github.com/dop251/goja/parser"

	"dormouse.dev/dormouse/internal/flow/value"
)

var exportDefault = regexp.MustCompile(`(?m)^[ \t]*export\s+default\b`)

// parseScript parses either a module whose default export is a function, or the body of a function whose parameter is
// named input.
func parseScript(source string) (*ast.Program, error) {
	wrapped := "(function(input) {" + source + "\n})"
	if exportDefault.MatchString(source) {
		wrapped = "(function(input) {var __default;" + exportDefault.ReplaceAllString(source, "__default =") +
			"\n;return __default(input)})"
	}
	// Disable source maps, because a sourceMappingURL comment could otherwise make the parser read a local file.
	return goja.Parse("script", wrapped, parser.WithDisableSourceMaps)
}

func runScript(source string, input value.Value) (value.Value, error) {
	const maxCalls = 1000
	tree, err := parseScript(source)
	if err != nil {
		return value.Value{}, err
	}
	program, err := goja.CompileAST(tree, false)
	if err != nil {
		return value.Value{}, err
	}
	vm := goja.New()
	vm.SetParserOptions(parser.WithDisableSourceMaps)
	vm.SetMaxCallStackSize(maxCalls)
	result, err := vm.RunProgram(program)
	if function, ok := goja.AssertFunction(result); ok {
		result, err = function(goja.Undefined(), toScript(vm, input))
	}
	if _, overflow := errors.AsType[*goja.StackOverflowError](err); overflow {
		return value.Value{}, fmt.Errorf("the script's calls are nested more than %d deep", maxCalls)
	}
	if err != nil {
		return value.Value{}, err
	}
	if result.ExportType() == reflect.TypeFor[*goja.Promise]() {
		promise := result.Export().(*goja.Promise)
		result = promise.Result()
		if promise.State() != goja.PromiseStateFulfilled {
			return value.Value{}, fmt.Errorf("the script's promise was not fulfilled: %v", result)
		}
	}
	var converted value.Value
	// Converting the result can run the script's own code, such as a getter, which may throw.
	thrown := vm.Try(func() { converted, err = fromScript(result, 0) })
	if thrown != nil {
		return converted, thrown
	}
	return converted, err
}

// toScript converts a value to JavaScript. An integer that a JavaScript number would round becomes a BigInt.
func toScript(vm *goja.Runtime, v value.Value) goja.Value {
	const exactBits = 53
	switch v.Kind() {
	case value.Boolean:
		return vm.ToValue(v.Truthy())
	case value.Number:
		if whole := v.BigInt(); whole != nil && whole.BitLen() > exactBits {
			return vm.ToValue(whole)
		}
		return vm.ToValue(v.Float())
	case value.String:
		return vm.ToValue(v.Text())
	case value.Array:
		items := make([]any, len(v.Items()))
		for i, item := range v.Items() {
			items[i] = toScript(vm, item)
		}
		return vm.NewArray(items...)
	case value.Object:
		object := vm.NewObject()
		for key, field := range v.Fields() {
			_ = object.DefineDataProperty(key, toScript(vm, field), goja.FLAG_TRUE, goja.FLAG_TRUE, goja.FLAG_TRUE)
		}
		return object
	default:
		return goja.Null()
	}
}

func fromScript(v goja.Value, depth int) (value.Value, error) {
	if depth > value.MaxDepth {
		return value.Value{}, value.ErrTooDeep
	}
	object, isObject := v.(*goja.Object)
	if !isObject {
		return fromPrimitive(v)
	}
	if toJSON, ok := goja.AssertFunction(object.Get("toJSON")); ok {
		plain, err := toJSON(object)
		if err != nil {
			return value.Value{}, err
		}
		return fromScript(plain, depth+1)
	}
	if object.ClassName() == "Array" {
		return fromArray(object, depth)
	}
	// A Map or a Set has no keys of its own, so it would become an empty object.
	if exported := object.ExportType(); exported == reflect.TypeFor[[][2]any]() || exported == reflect.TypeFor[[]any]() {
		return value.Value{}, errors.New("the result has a Map or a Set; convert it with Object.fromEntries() or Array.from()")
	}
	var keys []string
	var items []value.Value
	for _, key := range object.Keys() {
		field := object.Get(key)
		item, err := fromScript(field, depth+1)
		if err != nil {
			return item, err
		}
		if _, isFunction := goja.AssertFunction(field); !goja.IsUndefined(field) && !isFunction {
			keys = append(keys, key)
			items = append(items, item)
		}
	}
	converted := value.OfObject(keys, items)
	return converted, converted.CheckLimits()
}

// fromArray reads an array by index and not by key, because an array may have holes, or extra properties as the result
// of String.match does.
func fromArray(array *goja.Object, depth int) (value.Value, error) {
	var items []value.Value
	for i := range array.Get("length").ToInteger() {
		item, err := fromScript(array.Get(strconv.FormatInt(i, 10)), depth+1)
		if err != nil {
			return item, err
		}
		items = append(items, item)
	}
	converted := value.OfArray(items)
	return converted, converted.CheckLimits()
}

func fromPrimitive(v goja.Value) (value.Value, error) {
	if v == nil {
		return value.Value{}, nil
	}
	switch plain := v.Export().(type) {
	case bool:
		return value.OfBool(plain), nil
	case int64:
		return value.OfInt(plain), nil
	case float64:
		if math.IsNaN(plain) || math.IsInf(plain, 0) {
			return value.Value{}, fmt.Errorf("the result has the number %v, which JSON cannot hold; check the script's arithmetic", v)
		}
		return value.OfFloat(plain), nil
	case string:
		return value.OfString(plain), nil
	case *big.Int:
		return value.Parse([]byte(plain.String()))
	}
	return value.Value{}, nil
}
