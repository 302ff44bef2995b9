//go:build linux

package main

import (
	"cmp"
	"go/ast"
	"go/types"
	"maps"
	"reflect"
	"slices"
	"strings"

	"golang.org/x/tools/go/packages"
	"golang.org/x/tools/go/types/typeutil"
)

// printers write their last argument as JSON.
var printers = []string{"(*" + module + "internal/cli/command.Format).Print", "(*encoding/json.Encoder).Encode"}

// jsonOutput is the shape of what each command prints for a program.
func jsonOutput() (surface, error) {
	loaded, err := load(packages.NeedTypes|packages.NeedSyntax|packages.NeedTypesInfo, "internal/cli/...")
	if err != nil {
		return nil, err
	}
	found := surface{}
	for _, source := range loaded {
		// The console writes JSON only for its own pages.
		if source.Name == "console" {
			continue
		}
		for _, file := range source.Syntax {
			found.addPrintedIn(file, source.TypesInfo)
		}
	}
	return found, nil
}

func (s surface) addPrintedIn(file *ast.File, info *types.Info) {
	for _, declaration := range file.Decls {
		for node := range ast.Preorder(declaration) {
			if call, ok := node.(*ast.CallExpr); ok && isPrinter(typeutil.StaticCallee(info, call)) {
				s.addPrinted(commandIn(declaration), call.Args[len(call.Args)-1], info)
			}
		}
	}
}

func isPrinter(function *types.Func) bool {
	return function != nil && slices.Contains(printers, function.FullName())
}

// commandIn returns the name of the command that a function builds, if it builds one.
func commandIn(declaration ast.Decl) string {
	for node := range ast.Preorder(declaration) {
		if field, ok := node.(*ast.KeyValueExpr); ok && types.ExprString(field.Key) == "Use" {
			name, _, _ := strings.Cut(stringOf(field.Value), " ")
			return name
		}
	}
	return ""
}

func (s surface) addPrinted(command string, value ast.Expr, info *types.Info) {
	printed := info.TypeOf(value)
	if types.IsInterface(printed) {
		// It is one of our kinds, which have a record of their own.
		return
	}
	path := cmp.Or(command, typeName(printed))
	envelope, isLiteral := value.(*ast.CompositeLit)
	if _, isMap := printed.Underlying().(*types.Map); !isLiteral || !isMap {
		s.addShape(path, printed, nil)
		return
	}
	for _, element := range envelope.Elts {
		entry := element.(*ast.KeyValueExpr)
		s.addShape(path+"."+stringOf(entry.Key), info.TypeOf(entry.Value), nil)
	}
}

// addShape stops at a type that is within itself, and at one that encodes itself.
func (s surface) addShape(path string, of types.Type, within map[types.Type]bool) {
	if encoder, _, _ := types.LookupFieldOrMethod(of, true, nil, "MarshalJSON"); encoder != nil || within[of] {
		s[path] = strings.TrimPrefix(typeName(of), "*")
		return
	}
	deeper := map[types.Type]bool{of: true}
	maps.Copy(deeper, within)
	switch under := of.Underlying().(type) {
	case *types.Pointer:
		s.addShape(path, under.Elem(), deeper)
	case *types.Slice:
		s.addShape(path+"[]", under.Elem(), deeper)
	case *types.Map:
		s.addShape(path+"{}", under.Elem(), deeper)
	case *types.Struct:
		for i := range under.NumFields() {
			field := under.Field(i)
			switch name, _, _ := strings.Cut(reflect.StructTag(under.Tag(i)).Get("json"), ","); {
			case name == "" && field.Embedded():
				s.addShape(path, field.Type(), deeper)
			case name != "-" && field.Exported():
				s.addShape(path+"."+cmp.Or(name, field.Name()), field.Type(), deeper)
			}
		}
	case *types.Basic:
		s[path] = under.Name()
	default:
		s[path] = typeName(of)
	}
}
