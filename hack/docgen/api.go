//go:build linux

package main

import (
	"fmt"
	"slices"
	"strings"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/crds"
)

func apiReference() (string, error) {
	all, err := crds.All()
	if err != nil {
		return "", err
	}
	var index []string
	var kinds strings.Builder
	for _, crd := range all {
		names := crd.Spec.Names
		root := crd.Spec.Versions[0].Schema.OpenAPIV3Schema
		index = append(index, fmt.Sprintf("[%s](#%s)", names.Kind, strings.ToLower(names.Kind)))
		fmt.Fprintf(&kinds, "\n## %s\n\n%s\n\nScope: %s. Names: `%s`.\n\n| Field | Type | Meaning |\n|---|---|---|\n",
			names.Kind, cell(root.Description), crd.Spec.Scope, strings.Join(append([]string{names.Plural}, names.ShortNames...), "`, `"))
		var required []string
		crds.Walk("", root, func(path string, schema *crds.Schema) {
			for _, name := range schema.Required {
				required = append(required, path+"."+name)
			}
			if path != "" && schema.Description != "" && !strings.HasSuffix(path, "[]") && !strings.HasSuffix(path, "{}") {
				fmt.Fprintf(
					&kinds,
					"| %s | %s | %s |\n",
					code(path[1:]),
					describeType(schema, slices.Contains(required, path)),
					cell(schema.Description),
				)
			}
		})
	}
	return fmt.Sprintf("# API reference\n\nEvery kind of `%s`. An object with no rows below it is one of Kubernetes' own types.\n\n%s\n%s",
		v1alpha1.GroupVersion, strings.Join(index, " · "), &kinds), nil
}

func describeType(schema *crds.Schema, required bool) string {
	facts := []string{crds.TypeOf(schema)}
	if len(schema.Enum) > 0 {
		var values []string
		for _, value := range schema.Enum {
			values = append(values, code(strings.Trim(string(value.Raw), `"`)))
		}
		facts[0] = strings.Join(values, " or ")
	}
	switch {
	case schema.Default != nil:
		facts = append(facts, "default "+code(string(schema.Default.Raw)))
	case required:
		facts = append(facts, "required")
	}
	return strings.Join(facts, "; ")
}
