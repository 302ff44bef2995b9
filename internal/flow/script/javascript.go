package script

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	htmltemplate "html/template"
	"io"
	"math/big"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	texttemplate "text/template"

	"github.com/dop251/goja"
	"github.com/dop251/goja/ast"
	"github.com/dop251/goja/parser"

	"dormouse.dev/dormouse/internal/flow/value"
)

var exportDefault = regexp.MustCompile(`(?m)^[ \t]*export\s+default\b`)

// parseScript takes a module whose default export is a function, or else the body of a function of input.
func parseScript(source string) (*ast.Program, error) {
	wrapped := "(function(input) {" + source + "\n})"
	if exportDefault.MatchString(source) {
		wrapped = "(function(input) {var __default;" + exportDefault.ReplaceAllString(source, "__default =") +
			"\n;return __default(input)})"
	}
	// Source maps are off, as a comment could otherwise name a file to read.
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
	} else if err != nil {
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
	if thrown := vm.Try(func() { converted, err = fromScript(result, 0) }); thrown != nil {
		return converted, thrown
	}
	return converted, err
}

// toScript makes a BigInt of an integer that a JavaScript number would round.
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

// fromArray goes by index, since an array may have holes, and fields too, as the result of match has.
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
		return value.OfFloat(plain), nil
	case string:
		return value.OfString(plain), nil
	case *big.Int:
		return value.Parse([]byte(plain.String()))
	}
	return value.Value{}, nil
}

type templates interface {
	ExecuteTemplate(to io.Writer, name string, data any) error
}

// compileTemplates lets each template call the others by name.
func compileTemplates(job *Job) (templates, error) {
	functions := map[string]any{
		"upper": strings.ToUpper,
		"lower": strings.ToLower,
		"trim":  strings.TrimSpace,
		"json": func(data any) (string, error) {
			text, err := json.Marshal(data)
			return string(text), err
		},
	}
	html := htmltemplate.New("").Funcs(functions).Option("missingkey=error")
	text := texttemplate.New("").Funcs(functions).Option("missingkey=error")
	for _, source := range job.Templates {
		_, htmlErr := html.New(source.Name).Parse(source.Content)
		if _, err := text.New(source.Name).Parse(source.Content); err != nil || htmlErr != nil {
			return nil, cmp.Or(err, htmlErr)
		}
	}
	if job.HTML {
		return html, nil
	}
	return text, nil
}

func render(job *Job) (value.Value, error) {
	set, err := compileTemplates(job)
	if err != nil {
		return value.Value{}, err
	}
	var output bytes.Buffer
	err = set.ExecuteTemplate(&output, job.Entry, toTemplate(job.Input))
	return value.OfString(output.String()), err
}

// toTemplate gives whole numbers as integers, which templates can compare, and which print in plain digits.
func toTemplate(v value.Value) any {
	switch v.Kind() {
	case value.Boolean:
		return v.Truthy()
	case value.Number:
		if whole, ok := v.Int(); ok {
			return whole
		} else if huge := v.BigInt(); huge != nil {
			return huge
		}
		return v.Float()
	case value.String:
		return v.Text()
	case value.Array:
		items := make([]any, len(v.Items()))
		for i, item := range v.Items() {
			items[i] = toTemplate(item)
		}
		return items
	case value.Object:
		fields := map[string]any{}
		for key, field := range v.Fields() {
			fields[key] = toTemplate(field)
		}
		return fields
	default:
		return nil
	}
}
