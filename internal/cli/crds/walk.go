package crds

import (
	"maps"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
)

// Schema is the OpenAPI schema of one value.
type Schema = apiextensionsv1.JSONSchemaProps

// Walk visits schema and the fields below it, with paths such as spec.env[].name and spec.labels{}. It does not descend
// into Kubernetes' own types, which it recognises because hack/crdtrim has removed their descriptions.
func Walk(path string, schema *Schema, visit func(path string, schema *Schema)) {
	visit(path, schema)
	for _, name := range slices.Sorted(maps.Keys(schema.Properties)) {
		if field := schema.Properties[name]; isOurs(&field) {
			Walk(path+"."+name, &field, visit)
		}
	}
	if schema.Items != nil {
		Walk(path+"[]", schema.Items.Schema, visit)
	}
	if schema.AdditionalProperties != nil && schema.AdditionalProperties.Schema != nil {
		Walk(path+"{}", schema.AdditionalProperties.Schema, visit)
	}
}

func isOurs(schema *Schema) bool {
	return schema.Description != "" ||
		slices.ContainsFunc(slices.Collect(maps.Values(schema.Properties)), func(field Schema) bool { return isOurs(&field) })
}

// TypeOf names the type of schema, as in "list of string".
func TypeOf(schema *Schema) string {
	switch {
	case schema.XIntOrString:
		return "integer or string"
	case schema.Items != nil:
		return "list of " + TypeOf(schema.Items.Schema)
	case schema.AdditionalProperties != nil && schema.AdditionalProperties.Schema != nil:
		return "map of " + TypeOf(schema.AdditionalProperties.Schema)
	case schema.Type == "":
		return "anything"
	}
	return schema.Type
}
