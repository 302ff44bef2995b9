//go:build linux

package main

import (
	"fmt"
	"go/types"
	"slices"
	"strings"

	"golang.org/x/tools/go/packages"
)

// goPackages records the Go packages that the manual tells users to import.
func goPackages() (surface, error) {
	loaded, err := load(packages.NeedTypes, "sdk", "api/runtime/v1/conformance")
	if err != nil {
		return nil, err
	}
	found := surface{}
	for _, public := range loaded {
		for _, name := range public.Types.Scope().Names() {
			if object := public.Types.Scope().Lookup(name); object.Exported() {
				found.addObject(strings.TrimPrefix(public.PkgPath, module)+"."+name, object)
			}
		}
	}
	return found, nil
}

func (s surface) addObject(name string, object types.Object) {
	switch object := object.(type) {
	case *types.Const:
		s[name] = "const " + typeName(object.Type()) + " " + object.Val().ExactString()
	case *types.TypeName:
		s.addType(name, types.Unalias(object.Type()))
	default:
		s[name] = typeName(object.Type())
	}
}

// addType looks through an alias, as the SDK publishes internal types by that means.
func (s surface) addType(name string, declared types.Type) {
	methods := types.NewMethodSet(types.NewPointer(declared))
	switch under := declared.Underlying().(type) {
	case *types.Struct:
		s[name] = "struct"
		for field := range under.Fields() {
			if field.Exported() {
				s[name+"."+field.Name()] = typeName(field.Type())
			}
		}
	case *types.Interface:
		s[name] = "interface"
		methods = types.NewMethodSet(declared)
		// Another method would break those who implement it, unless they must embed something of ours.
		all := slices.Collect(under.Methods())
		if !slices.ContainsFunc(all, func(method *types.Func) bool { return !method.Exported() }) {
			for _, method := range all {
				if isOurs(method) {
					s.limit(name, "requires "+method.Name(), "yes")
				}
			}
		}
	default:
		s[name] = typeName(under)
	}
	for method := range methods.Methods() {
		if isOurs(method.Obj()) {
			s[name+"."+method.Obj().Name()] = typeName(method.Type())
		}
	}
}

func isOurs(object types.Object) bool {
	return object.Exported() && object.Pkg() != nil && strings.HasPrefix(object.Pkg().Path(), module)
}

// typeName leaves out the names of parameters, which are free to change.
func typeName(of types.Type) string {
	function, isFunction := of.(*types.Signature)
	if !isFunction {
		return types.TypeString(of, (*types.Package).Name)
	}
	list := func(tuple *types.Tuple, variadic bool) string {
		var names []string
		for variable := range tuple.Variables() {
			names = append(names, typeName(variable.Type()))
		}
		if last := len(names) - 1; variadic {
			names[last] = "..." + strings.TrimPrefix(names[last], "[]")
		}
		return strings.Join(names, ", ")
	}
	var generics string
	for parameter := range function.TypeParams().TypeParams() {
		generics += fmt.Sprintf("[%s %s]", parameter, typeName(parameter.Constraint()))
	}
	return fmt.Sprintf("func%s(%s) (%s)", generics, list(function.Params(), function.Variadic()), list(function.Results(), false))
}
