package omni

import (
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

const (
	// crossplaneAPI is served by Crossplane 1 and 2 alike.
	crossplaneAPI = "apiextensions.crossplane.io/v1"

	// The labels of a composition, which say what it makes.
	providerLabel = "provider"
	nodeTypeLabel = "nodetype"
)

// definition is the part of a CompositeResourceDefinition's spec that says how to ask for a machine.
type definition struct {
	Group string `json:"group"`
	// Scope is Namespaced for a definition of Crossplane 2, which has no claims. Its composite resource takes their place.
	Scope string `json:"scope"`
	Names struct {
		Kind string `json:"kind"`
	} `json:"names"`
	ClaimNames struct {
		Kind string `json:"kind"`
	} `json:"claimNames"`
	Enforced struct {
		Name string `json:"name"`
	} `json:"enforcedCompositionRef"`
}

func (d definition) hasClaims() bool { return d.Scope != "Namespaced" }

// requestKind is the kind of the object that asks for a machine.
func (d definition) requestKind() string {
	if d.hasClaims() {
		return d.ClaimNames.Kind
	}
	return d.Names.Kind
}

// listCrossplane returns nothing if Crossplane is not installed.
func (c *cluster) listCrossplane(ctx context.Context, kind string, options ...client.ListOption) ([]unstructured.Unstructured, error) {
	var list unstructured.UnstructuredList
	list.SetAPIVersion(crossplaneAPI)
	list.SetKind(kind + "List")
	if err := c.Client.List(ctx, &list, options...); err != nil && !unknownKind(err) {
		return nil, health.Unobserved("Crossplane's "+kind+"s", err)
	}
	return list.Items, nil
}

// readDefinition returns the definition of the kind of claim that the chart names.
func (c *cluster) readDefinition(ctx context.Context) (definition, error) {
	all, err := c.listCrossplane(ctx, "CompositeResourceDefinition")
	if err != nil {
		return definition{}, err
	}
	wanted := schema.FromAPIVersionAndKind(c.Claims.APIVersion, c.Claims.Kind)
	for _, item := range all {
		var found definition
		spec, _, _ := unstructured.NestedMap(item.Object, "spec")
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(spec, &found); err != nil {
			return definition{}, health.Unobserved("the definition "+item.GetName(), err)
		}
		if found.Group == wanted.Group && found.requestKind() == wanted.Kind {
			return found, nil
		}
	}
	return definition{}, health.Stalled(v1alpha1.ReasonProviderUnavailable,
		"Crossplane defines no claim or namespaced composite resource %s; an administrator must install its definition, "+
			"such as the one in Dormouse's deploy/crossplane, or correct the chart's devenvs.omni.claims",
		wanted.GroupKind())
}

// findComposition returns the name of the composition for a pool's machines. Left to itself, Crossplane would pick at
// random among those that match, and could give a control plane a GPU.
func (c *cluster) findComposition(ctx context.Context, defined definition, pool v1alpha1.Pool) (string, error) {
	if defined.Enforced.Name != "" {
		return defined.Enforced.Name, nil
	}
	all, err := c.listCrossplane(ctx, "Composition", client.MatchingLabels{providerLabel: string(c.spec.CloudProvider)})
	if err != nil {
		return "", err
	}
	nodeTypes := map[string]string{}
	for _, item := range all {
		makes, _, _ := unstructured.NestedStringMap(item.Object, "spec", "compositeTypeRef")
		kind := schema.FromAPIVersionAndKind(makes["apiVersion"], makes["kind"])
		if kind.Group == defined.Group && kind.Kind == defined.Names.Kind {
			nodeTypes[item.GetName()] = item.GetLabels()[nodeTypeLabel]
		}
	}
	selector := string(c.pool(pool).Selector)
	fitting := fittingCompositions(nodeTypes, pool, selector)
	if len(fitting) == 1 {
		return fitting[0], nil
	}
	wanted := providerLabel + "=" + string(c.spec.CloudProvider)
	if selector != "" {
		wanted += "," + nodeTypeLabel + "=" + selector
	}
	if len(fitting) == 0 {
		return "", health.Stalled(v1alpha1.ReasonNoComposition,
			"no composition for the %s pool has the labels %s; correct cloudProvider or the pool's selector, "+
				"or ask an administrator to add one",
			pool, wanted)
	}
	return "", health.Stalled(v1alpha1.ReasonNoComposition,
		"several compositions fit the %s pool (%s); set the pool's selector to a nodetype that only one of them has; "+
			"an administrator can list them with: kubectl get compositions -l %s -L %s",
		pool, health.Some(fitting), wanted, nodeTypeLabel)
}

// fittingCompositions returns the names of the compositions that fit a pool best. nodeTypes has the label nodetype of
// each, by name. With no selector, those that are labelled with the pool's name come first, then those with no label,
// and then all.
func fittingCompositions(nodeTypes map[string]string, pool v1alpha1.Pool, selector string) []string {
	all := slices.Sorted(maps.Keys(nodeTypes))
	labelled := func(nodeType string) []string {
		return slices.DeleteFunc(slices.Clone(all), func(name string) bool { return nodeTypes[name] != nodeType })
	}
	if selector != "" {
		return labelled(selector)
	}
	for _, nodeType := range []string{string(pool), ""} {
		if names := labelled(nodeType); len(names) > 0 {
			return names
		}
	}
	return all
}
