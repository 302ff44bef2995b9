//go:build linux

package main

import (
	"go/ast"
	"go/token"
	"strconv"

	"golang.org/x/tools/go/packages"
)

const module = "dormouse.dev/dormouse/"

// load reads packages of this module.
func load(mode packages.LoadMode, patterns ...string) ([]*packages.Package, error) {
	var paths []string
	for _, pattern := range patterns {
		paths = append(paths, module+pattern)
	}
	loaded, err := packages.Load(&packages.Config{Mode: packages.NeedName | mode}, paths...)
	for _, one := range loaded {
		if len(one.Errors) > 0 {
			return nil, one.Errors[0]
		}
	}
	return loaded, err
}

// stringOf returns the text of a string literal, and nothing for any other node.
func stringOf(node ast.Node) (text string) {
	if literal, ok := node.(*ast.BasicLit); ok && literal.Kind == token.STRING {
		text, _ = strconv.Unquote(literal.Value)
	}
	return text
}
