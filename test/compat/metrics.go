//go:build linux

package main

import (
	"go/ast"
	"regexp"

	"golang.org/x/tools/go/packages"
)

var metricName = regexp.MustCompile(`^dormouse_[a-z_]+$`)

// metrics reads the source, as a server lists a metric with labels only once it has counted something.
func metrics() (surface, error) {
	loaded, err := load(packages.NeedFiles|packages.NeedSyntax, "internal/...")
	found := surface{}
	for _, source := range loaded {
		for _, file := range source.Syntax {
			for node := range ast.Preorder(file) {
				if name := stringOf(node); metricName.MatchString(name) {
					found[name] = "metric"
				}
			}
		}
	}
	return found, err
}
