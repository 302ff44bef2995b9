package importer

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kubejson "sigs.k8s.io/json"

	"dormouse.dev/dormouse/internal/reconcile/manifest"
)

const (
	tinyLabels = "tinysystems.io/"
	// tinyGraphKind is the kind of the synthetic document in which Join collects the nodes and edges that must be
	// converted together.
	tinyGraphKind = "Nodes"
)

// Join merges the Tiny Systems documents that cannot be converted one at a time, by namespace or by file. Each merged
// document takes the position of its first part, and other documents are left in order.
func Join(documents []*manifest.Document) (joined []*manifest.Document) {
	graphs := map[string]*manifest.Document{}
	for _, document := range documents {
		if document.GroupVersionKind().Group != manifest.TinyGroup {
			joined = append(joined, document)
			continue
		}
		scope := "namespace " + document.GetNamespace()
		name := tinyName(strings.TrimSuffix(filepath.Base(cmp.Or(document.File, "imported")), filepath.Ext(document.File)))
		switch document.GetKind() {
		case manifest.TinyProjectFile:
			document.SetName(name)
			joined = append(joined, document)
			continue
		case manifest.TinyElement:
			scope = "file " + document.File
		case "TinyNode", "TinyFlow":
		default:
			joined = append(joined, document)
			continue
		}
		if graphs[scope] == nil {
			graph := &manifest.Document{File: document.File, Line: document.Line}
			graph.SetGroupVersionKind(document.GroupVersionKind().GroupVersion().WithKind(tinyGraphKind))
			graph.SetName(name)
			graph.SetNamespace(document.GetNamespace())
			graphs[scope] = graph
			joined = append(joined, graph)
		}
		elements, _ := graphs[scope].Object["elements"].([]any)
		graphs[scope].Object["elements"] = append(elements, document.Object)
	}
	return joined
}

func convertTiny(original *unstructured.Unstructured) (result Result, err error) {
	switch kind, project := original.GetKind(), original.GetLabels()[tinyLabels+"project-name"]; {
	case kind == tinyGraphKind || kind == manifest.TinyProjectFile:
		return convertTinyGraph(original)
	case kind == "TinyProject":
		result.add(
			"FlowProject",
			original.GetNamespace(),
			original.GetName(),
			object{"description": text(at(original.Object, "spec"), "description")},
		)
	case kind == "TinyTracker" && project != "":
		result.add("FlowTracker", original.GetNamespace(), original.GetName(), object{"project": project})
	case kind == "TinyTracker":
		result.warn("it names no project, so it is dropped")
	case kind == "TinySignal":
		result.warn(
			"it is dropped, as it would fire again; servers and tickers now start by themselves, and dormouse flow send starts a run")
	case kind == "TinyModule":
		result.warn("it is dropped; the standard module starts by itself, and one of your own must be built with Dormouse's SDK")
	case slices.Contains([]string{"TinyWidgetPage", "TinyScenario", "TinyComponent"}, kind):
		result.warn("it is dropped, as Dormouse has no such kind")
	default:
		err = noCounterpart(kind, "")
	}
	return result, err
}

func (r *Result) add(kind, namespace, name string, spec object) {
	dropEmpty(spec)
	made := &unstructured.Unstructured{Object: object{"kind": kind, "spec": spec}}
	made.SetName(name)
	made.SetNamespace(namespace)
	moveToDormouse(made, r)
}

func text(from object, key string) string {
	found, _ := from[key].(string)
	return found
}

// tinyGraph has the nodes and edges of Tiny Systems flows, under their original names. They come either from manifests
// or from the editor's export.
type tinyGraph struct {
	flows map[string]*tinyFlow
	nodes []*tinyNode
	edges []*tinyEdge
	// templates has the configuration of edges, keyed by "FROM TO". Manifests store it on the target node and not on
	// the edge.
	templates map[string]any
}

type tinyFlow struct {
	project, description string
	durable              bool
}

type tinyNode struct {
	id, flow, module, component string
	settings                    object
	// name and ports are set during conversion. ports is nil unless the node belongs to the standard module.
	name  string
	ports portSchemas
}

type tinyEdge struct {
	from, to      string
	configuration any
	retryPolicy   object
}

func (g *tinyGraph) flow(name string) *tinyFlow {
	if g.flows[name] == nil {
		g.flows[name] = &tinyFlow{}
	}
	return g.flows[name]
}

// decodeConfiguration accepts a value that is already decoded, a string of JSON, or JSON in base64.
func decodeConfiguration(given any) (decoded any, err error) {
	written, isText := given.(string)
	if !isText {
		return given, nil
	} else if written == "" {
		return nil, nil
	}
	raw, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(written), ""))
	if err != nil {
		raw = []byte(written)
	}
	if kubejson.UnmarshalCaseSensitivePreserveInts(raw, &decoded) != nil {
		return nil, errors.New("its configuration is not JSON in base64; export it again")
	}
	return decoded, nil
}

func (g *tinyGraph) readNode(original *unstructured.Unstructured) error {
	spec := at(original.Object, "spec")
	labels := original.GetLabels()
	prefix, _, _ := strings.Cut(original.GetName(), ".")
	node := &tinyNode{
		id:        original.GetName(),
		flow:      cmp.Or(labels[tinyLabels+"flow-name"], prefix),
		module:    text(spec, "module"),
		component: text(spec, "component"),
	}
	flow := g.flow(node.flow)
	flow.project = cmp.Or(flow.project, labels[tinyLabels+"project-name"])
	flow.durable = flow.durable || labels[tinyLabels+"execution-mode"] == "durable"
	g.nodes = append(g.nodes, node)
	for _, edge := range objects(spec["edges"]) {
		g.edges = append(g.edges, &tinyEdge{
			from:        node.id + ":" + text(edge, "port"),
			to:          text(edge, "to"),
			retryPolicy: at(edge, "retryPolicy"),
		})
	}
	// Iterate backwards, so that the first entry for a sender overwrites any later ones.
	for _, port := range slices.Backward(objects(spec["ports"])) {
		configuration, err := decodeConfiguration(port["configuration"])
		if err != nil {
			return fmt.Errorf("node %s, port %s: %w", node.id, text(port, "port"), err)
		}
		if text(port, "port") == "_settings" && text(port, "from") == "" {
			node.settings, _ = configuration.(object)
		}
		g.templates[text(port, "from")+" "+node.id+":"+text(port, "port")] = configuration
	}
	return nil
}

func (g *tinyGraph) readElement(element object, fileName string) (err error) {
	original := &unstructured.Unstructured{Object: element}
	data := at(element, "data")
	switch cmp.Or(text(element, "type"), original.GetKind()) {
	case "TinyNode":
		return g.readNode(original)
	case "TinyFlow":
		flow := g.flow(original.GetName())
		flow.project = cmp.Or(original.GetLabels()[tinyLabels+"project-name"], flow.project)
		flow.description = original.GetAnnotations()[tinyLabels+"flow-description"]
	case "tinyNode":
		node := &tinyNode{
			id:        text(element, "id"),
			flow:      cmp.Or(text(element, "flow"), fileName),
			module:    text(data, "module"),
			component: text(data, "component"),
		}
		g.flow(node.flow)
		for _, handle := range objects(data["handles"]) {
			if text(handle, "id") == "_settings" {
				var settings any
				settings, err = decodeConfiguration(handle["configuration"])
				node.settings, _ = settings.(object)
			}
		}
		// A shared node is listed once for each flow that uses it.
		if !slices.ContainsFunc(g.nodes, func(other *tinyNode) bool { return other.id == node.id }) {
			g.nodes = append(g.nodes, node)
		}
	case "tinyEdge":
		edge := &tinyEdge{
			from:        text(element, "source") + ":" + text(element, "sourceHandle"),
			to:          text(element, "target") + ":" + text(element, "targetHandle"),
			retryPolicy: at(data, "retryPolicy"),
		}
		edge.configuration, err = decodeConfiguration(data["configuration"])
		g.edges = append(g.edges, edge)
	default:
		err = errors.New("its type is neither tinyNode nor tinyEdge")
	}
	if err != nil {
		return fmt.Errorf("element %s: %w", text(element, "id"), err)
	}
	return nil
}

func convertTinyGraph(original *unstructured.Unstructured) (result Result, err error) {
	graph := &tinyGraph{flows: map[string]*tinyFlow{}, templates: map[string]any{}}
	for _, element := range objects(original.Object["elements"]) {
		if err := graph.readElement(element, original.GetName()); err != nil {
			return result, err
		}
	}
	if original.GetKind() == manifest.TinyProjectFile {
		if version := original.Object["version"]; version != nil && version != int64(1) {
			return result, fmt.Errorf("its version is %v, and only 1 is known", version)
		}
		for _, flow := range objects(original.Object["tinyFlows"]) {
			graph.flow(text(flow, "resourceName")).description = text(flow, "name")
		}
		for _, flow := range graph.flows {
			flow.project = original.GetName()
		}
		result.add("FlowProject", "", original.GetName(), object{"description": text(original.Object, "description")})
		if len(objects(original.Object["pages"]))+len(objects(original.Object["scenarios"])) > 0 {
			result.warn("its pages and scenarios are dropped")
		}
	}
	return result, graph.write(original.GetNamespace(), &result)
}
