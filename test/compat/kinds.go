//go:build linux

package main

import (
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"

	"dormouse.dev/dormouse/internal/cli/crds"
	"dormouse.dev/dormouse/internal/reconcile/kinds"
)

// userKinds records the fields that users write, with their limits, and the fields of status that the manual names.
// That stored objects of every kind still open is tested with the stored samples.
func userKinds() (surface, error) {
	documented, err := documentedWords()
	if err != nil {
		return nil, err
	}
	all, err := crds.All()
	found := surface{}
	for _, crd := range all {
		names := crd.Spec.Names
		if kinds.Named(names.Kind).Author == kinds.Dormouse {
			continue
		}
		found[names.Kind+" scope"] = string(crd.Spec.Scope)
		for _, name := range append([]string{names.Plural}, names.ShortNames...) {
			found[names.Kind+" named "+name] = "yes"
		}
		for _, version := range crd.Spec.Versions {
			kind := version.Name + "/" + names.Kind
			if below := version.Subresources; below != nil && below.Status != nil {
				found[kind+"/status"] = "yes"
			}
			if below := version.Subresources; below != nil && below.Scale != nil {
				found[kind+"/scale"] = below.Scale.SpecReplicasPath
			}
			for _, field := range version.SelectableFields {
				found[kind+" selects "+field.JSONPath] = "yes"
			}
			crds.Walk(kind, version.Schema.OpenAPIV3Schema, func(path string, schema *crds.Schema) {
				inStatus, isStatus := strings.CutPrefix(path, kind+".status.")
				if !isStatus {
					found.addField(path, schema)
				} else if documented.HasAll(word.FindAllString(inStatus, -1)...) {
					found[path] = crds.TypeOf(schema)
				}
			})
		}
	}
	return found, err
}

func (s surface) addField(path string, schema *crds.Schema) {
	s[path] = crds.TypeOf(schema)
	if schema.Default != nil {
		s[path] += ", default " + string(schema.Default.Raw)
	}
	if schema.XListType != nil && *schema.XListType != "atomic" {
		s[path] += fmt.Sprintf(", a %s %v", *schema.XListType, schema.XListMapKeys)
	}
	for _, name := range schema.Required {
		if schema.Properties[name].Default == nil {
			s.limit(path, "requires "+name, "yes")
		}
	}
	for name, bound := range map[string]*int64{
		"maxLength": schema.MaxLength, "minLength": schema.MinLength, "maxItems": schema.MaxItems, "minItems": schema.MinItems,
		"maxProperties": schema.MaxProperties, "minProperties": schema.MinProperties,
	} {
		if bound != nil {
			s.limit(path, name, fmt.Sprint(*bound))
		}
	}
	for name, bound := range map[string]*float64{"maximum": schema.Maximum, "minimum": schema.Minimum} {
		if bound != nil {
			s.limit(path, name, strconv.FormatFloat(*bound, 'f', -1, 64))
		}
	}
	var values []string
	for _, value := range schema.Enum {
		values = append(values, string(value.Raw))
	}
	for name, text := range map[string]string{"enum": strings.Join(values, ","), "pattern": schema.Pattern, "format": schema.Format} {
		if text != "" {
			s.limit(path, name, text)
		}
	}
	for _, rule := range schema.XValidations {
		text := strings.Join(strings.Fields(rule.Rule), " ")
		s.limit(path, fmt.Sprintf("rule %.4x", sha256.Sum256([]byte(text))), text)
	}
}
