package module

import (
	"encoding/json"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/schema"
)

// Describe converts components to the form that a FlowModule lists in its status, sorted by name.
func Describe(components []component.Definition) (described []v1alpha1.FlowComponent) {
	for _, definition := range components {
		description, settings, ports := component.Describe(definition)
		described = append(described, v1alpha1.FlowComponent{
			Name:        definition.Name(),
			Description: description,
			Settings:    rawSchema(settings),
			Ports:       DescribePorts(ports),
		})
	}
	slices.SortFunc(described, func(a, b v1alpha1.FlowComponent) int { return strings.Compare(a.Name, b.Name) })
	return described
}

// DescribePorts converts ports to their API type, sorted by name.
func DescribePorts(ports []component.Port) (described []v1alpha1.FlowPort) {
	for _, port := range ports {
		described = append(described, v1alpha1.FlowPort{Name: port.Name, Source: port.Handle == nil, Schema: rawSchema(port.Schema)})
	}
	slices.SortStableFunc(described, func(a, b v1alpha1.FlowPort) int { return strings.Compare(a.Name, b.Name) })
	return described
}

func rawSchema(of *schema.Schema) *apiextensionsv1.JSON {
	raw, _ := json.Marshal(of)
	return &apiextensionsv1.JSON{Raw: raw}
}
