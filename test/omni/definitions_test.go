//go:build linux

package omni

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"dormouse.dev/dormouse/test/internal/kit"
)

// The definitions that Dormouse ships define the same kind, so the tests move that for Crossplane 2 to another group.
var (
	claimKind     = schema.GroupVersionKind{Group: "tanuu.dev", Version: "v1beta1", Kind: "TanuuNode"}
	compositeKind = schema.GroupVersionKind{Group: "second.tanuu.dev", Version: "v1beta1", Kind: "TanuuNode"}
)

// With these selectors a machine never comes, or has the name that Crossplane generates.
const soldOut, composed = "sold-out", "composed"

// The fields that Crossplane adds to a definition's schema. The API server drops any other.
const (
	selectionFields = `compositionRef: {type: object, properties: {name: {type: string}}},
  compositionSelector: {type: object, properties: {matchLabels: {type: object, additionalProperties: {type: string}}}}`
	claimFields = `{` + selectionFields + `, compositeDeletePolicy: {type: string, enum: [Background, Foreground]},
  resourceRef: {type: object, properties: {name: {type: string}}}}`
	compositeFields = `{crossplane: {type: object, properties: {` + selectionFields + `}}}`
)

func crd(group, kind, scope, openAPI string, versions ...string) string {
	var served []string
	for i, version := range versions {
		served = append(served, fmt.Sprintf("{name: %s, served: true, storage: %t, schema: {openAPIV3Schema: %s}}", version, i == 0, openAPI))
	}
	return fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %[1]s.%[2]s},
  spec: {group: %[2]s, scope: %s, names: {kind: %s, plural: %[1]s}, versions: [%[5]s]}}`,
		strings.ToLower(kind)+"s", group, scope, kind, strings.Join(served, ", "))
}

// plainComposition does not name its machine.
func plainComposition(name, labels string) string {
	return fmt.Sprintf(`{apiVersion: apiextensions.crossplane.io/v1, kind: Composition, metadata: {name: %s, labels: {%s}},
  spec: {compositeTypeRef: {apiVersion: tanuu.dev/v1beta1, kind: XTanuuNode}}}`, name, labels)
}

// installDefinitions installs Crossplane's own kinds, what Dormouse ships for it, and the compositions of these tests.
func installDefinitions(ctx context.Context) error {
	const anything = "{type: object, x-kubernetes-preserve-unknown-fields: true}"
	first, err := shipped("v1", claimKind.Group, claimFields)
	second, secondErr := shipped("v2", compositeKind.Group, compositeFields)
	if err := cmp.Or(err, secondErr); err != nil {
		return err
	}
	// The workers of these tests use a copy of the plain one that is shipped.
	asUsual := strings.NewReplacer("name: dormouse-google", "name: usual", "{provider: google}", "{provider: google, nodetype: usual}")
	manifests := append([]string{
		crd("apiextensions.crossplane.io", "CompositeResourceDefinition", "Cluster", anything, "v1", "v2"),
		crd("apiextensions.crossplane.io", "Composition", "Cluster", anything, "v1"),
		plainComposition(soldOut, "provider: google, nodetype: "+soldOut),
		plainComposition(composed, "provider: google, nodetype: "+composed),
		asUsual.Replace(first[1]),
	}, append(first, second...)...)
	for _, manifest := range manifests {
		// The API server takes a moment to serve a new kind.
		if err := kit.Eventually(ctx, kit.Timeout, func() error { return kit.ApplyYAML(ctx, plane, "", manifest) }); err != nil {
			return err
		}
	}
	return nil
}

// shipped returns the definition and the compositions for a version of Crossplane, moved to group. The last manifest is
// the CRD that Crossplane would derive, with its own fields added.
func shipped(version, group, ownFields string) (manifests []string, err error) {
	for _, name := range []string{"definition", "google", "google-gpu"} {
		content, err := os.ReadFile("../../deploy/crossplane/" + version + "/" + name + ".yaml")
		if err != nil {
			return nil, err
		}
		text := strings.ReplaceAll(string(content), claimKind.Group, group)
		if group != claimKind.Group {
			text = strings.Replace(text, "name: dormouse-", "name: second-", 1)
		}
		manifests = append(manifests, text)
	}
	var definition struct {
		Spec struct {
			Versions []struct {
				Schema struct{ OpenAPIV3Schema map[string]any }
			}
		}
	}
	var fields map[string]any
	if err := cmp.Or(yaml.Unmarshal([]byte(manifests[0]), &definition), yaml.Unmarshal([]byte(ownFields), &fields)); err != nil {
		return nil, err
	}
	openAPI := definition.Spec.Versions[0].Schema.OpenAPIV3Schema
	for name, field := range fields {
		if err := unstructured.SetNestedField(openAPI, field, "properties", "spec", "properties", name); err != nil {
			return nil, err
		}
	}
	status := map[string]any{"type": "object", "x-kubernetes-preserve-unknown-fields": true}
	if err := unstructured.SetNestedField(openAPI, status, "properties", "status"); err != nil {
		return nil, err
	}
	text, err := json.Marshal(openAPI)
	return append(manifests, crd(group, claimKind.Kind, "Namespaced", string(text), claimKind.Version)), err
}
