package importer

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/expr"
	"dormouse.dev/dormouse/internal/flow/schema"
	"dormouse.dev/dormouse/internal/flow/standard"
	"dormouse.dev/dormouse/internal/flow/value"
)

// laterNames maps the names that Tiny Systems later gave to some components to their earlier names, which Dormouse
// uses.
var laterNames = map[string]string{
	"transform":       "modify",
	"array_split":     "split",
	"http_request":    "http_client",
	"http_auth_parse": "auth_header_parser",
}

var (
	notInNames  = regexp.MustCompile(`[^a-z0-9]+`)
	portSwitch  = regexp.MustCompile(`^enable\w+Port$`)
	expressions = regexp.MustCompile(`\{\{.*?\}\}`)
	readsRoot   = regexp.MustCompile(`\$(\.context\b)?`)
)

// portSchemas has the schema of each input port of a node.
type portSchemas map[string]*schema.Schema

func tinyName(original string) string {
	const longest = 36
	name := strings.Trim(notInNames.ReplaceAllString(strings.ToLower(original), "-"), "-")
	name = strings.Trim(name[max(0, len(name)-longest):], "-")
	if name == "" || name[0] <= '9' {
		name = strings.TrimSuffix("n-"+name, "-")
	}
	return name
}

// uniqueName returns a valid name that is not in taken, and adds it to taken.
func uniqueName(original string, taken map[string]bool) string {
	name := tinyName(original)
	for again := 2; taken[name]; again++ {
		name = tinyName(original) + "-" + strconv.Itoa(again)
	}
	taken[name] = true
	return name
}

func (g *tinyGraph) end(reference string) (node *tinyNode, port string) {
	id, port, _ := strings.Cut(reference, ":")
	if at := slices.IndexFunc(g.nodes, func(node *tinyNode) bool { return node.id == id }); at >= 0 {
		return g.nodes[at], port
	}
	return nil, port
}

func (g *tinyGraph) write(namespace string, result *Result) error {
	for _, edge := range g.edges {
		from, _ := g.end(edge.from)
		to, _ := g.end(edge.to)
		if from == nil || to == nil {
			return fmt.Errorf("the edge from %s to %s has an end that is not in the input; add that node, or remove the edge",
				edge.from, edge.to)
		}
		if edge.configuration == nil {
			edge.configuration = g.templates[edge.from+" "+edge.to]
		}
		if gone := to.flow; gone != from.flow {
			result.warn(fmt.Sprintf("the flow %s becomes part of %s, as an edge cannot leave its flow", gone, from.flow))
			g.flows[from.flow].durable = g.flows[from.flow].durable || g.flows[gone].durable
			delete(g.flows, gone)
			for _, node := range g.nodes {
				if node.flow == gone {
					node.flow = from.flow
				}
			}
		}
	}
	taken := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(g.flows)) {
		result.add("Flow", namespace, uniqueName(name, taken), g.spec(name, result))
	}
	return nil
}

func (g *tinyGraph) spec(flow string, result *Result) object {
	var nodes, edges, secrets []any
	taken := map[string]bool{}
	drawn := map[string]bool{}
	for _, node := range g.nodes {
		if node.flow == flow {
			node.name = uniqueName(node.id[strings.LastIndexByte(node.id, '.')+1:], taken)
			nodes = append(nodes, node.convert(result))
			g.unwrap(node, result)
		}
	}
	for _, edge := range g.edges {
		if from, _ := g.end(edge.from); from.flow == flow && !drawn[edge.from+" "+edge.to] {
			drawn[edge.from+" "+edge.to] = true
			if g.keeps(edge, result) {
				edges = append(edges, g.convertEdge(edge, result))
			}
		}
	}
	written, _ := json.Marshal([]any{nodes, edges})
	for _, reference := range expr.SecretReference.FindAllStringSubmatch(string(written), -1) {
		if !slices.Contains(secrets, any(reference[1])) {
			secrets = append(secrets, reference[1])
		}
	}
	spec := object{
		"project":     g.flows[flow].project,
		"description": g.flows[flow].description,
		"nodes":       nodes,
		"edges":       edges,
		"secrets":     secrets,
	}
	if g.flows[flow].durable {
		spec["durable"] = true
	}
	return spec
}

func (n *tinyNode) convert(result *Result) object {
	warn := func(message string) { result.warn("node " + n.name + ": " + message) }
	name := cmp.Or(laterNames[n.component], n.component)
	catalog := standard.Catalog().Components
	converted := object{"name": n.name, "component": name}
	if len(n.settings) > 0 {
		converted["settings"] = n.settings
	}
	at := slices.IndexFunc(catalog, func(d component.Definition) bool { return d.Name() == name })
	if at < 0 {
		converted["module"] = tinyName(n.module)
		warn(fmt.Sprintf("the standard module has no %s; replace it, or write it with the SDK as the FlowModule %s",
			name, converted["module"]))
		return converted
	}
	if script, ok := n.settings["script"].(object); ok {
		n.settings["script"] = script["content"]
	}
	maps.DeleteFunc(n.settings, func(key string, _ any) bool { return portSwitch.MatchString(key) })
	_, settings, _ := component.Describe(catalog[at])
	pruneToSchema(n.settings, settings, func(key string) { warn("the setting " + key + " is dropped") })
	if len(n.settings) == 0 {
		delete(converted, "settings")
	}
	written, _ := json.Marshal(n.settings)
	switch {
	case name == "ticker" || name == "cron" || name == "http_server":
		warn("it now starts by itself, as soon as the flow is applied")
	case name != "go_template" && name != "js_eval" && expressions.Match(written):
		warn("settings are now literal, so move its {{ }} to an edge")
	}
	parsed, _ := value.Parse(written)
	instance, _ := component.Build(catalog[at], parsed, nil)
	n.ports = portSchemas{}
	for _, port := range cmp.Or(instance, &component.Instance{}).Ports {
		if port.Handle != nil {
			n.ports[port.Name] = port.Schema
		}
	}
	return converted
}

// pruneToSchema removes the fields that are not in the schema, which the original ignored. It also removes zero values from
// fields that have a default, because the original's editor writes zero for unset.
func pruneToSchema(fields object, to *schema.Schema, dropped func(key string)) {
	if to == nil || to.Properties == nil {
		return
	}
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		field := to.Properties[key]
		unset := fields[key] == nil || fields[key] == "" || fields[key] == int64(0)
		switch inner, _ := fields[key].(object); {
		case field == nil && !unset:
			dropped(key)
			fallthrough
		case field == nil, unset && !field.Default.IsNull():
			delete(fields, key)
		default:
			for _, item := range objects(fields[key]) {
				pruneToSchema(item, field.Items, dropped)
			}
			pruneToSchema(inner, field, dropped)
		}
	}
}

func (g *tinyGraph) keeps(edge *tinyEdge, result *Result) bool {
	from, output := g.end(edge.from)
	to, input := g.end(edge.to)
	if to.component == "http_server" && input != component.ResponsePort ||
		from.component == "http_server" && output == "status" ||
		input == "_settings" {
		result.warn(fmt.Sprintf(
			"the edge %s:%s -> %s:%s is dropped; a node now takes its settings from the flow, and a server its host from expose.ingress",
			from.name, output, to.name, input))
		return false
	}
	return true
}

func (g *tinyGraph) convertEdge(edge *tinyEdge, result *Result) object {
	from, output := g.end(edge.from)
	to, input := g.end(edge.to)
	converted := object{"from": from.name + ":" + output, "to": to.name + ":" + input, "configuration": edge.configuration}
	warn := func(message string) {
		result.warn(fmt.Sprintf("edge %s -> %s: %s", converted["from"], converted["to"], message))
	}
	if edge.configuration == nil {
		converted["configuration"] = object{}
		warn("it has no template, so its target gets only defaults")
	}
	fields, _ := edge.configuration.(object)
	pruneToSchema(fields, to.ports[input], func(key string) { warn("the field " + key + " is dropped, as its target has none such") })
	maps.DeleteFunc(edge.retryPolicy, func(_ string, field any) bool { return field == nil || field == int64(0) || field == "" })
	if len(edge.retryPolicy) > 0 {
		converted["retryPolicy"] = edge.retryPolicy
	}
	return converted
}

// unwrap rewrites $.context to $ in the edges that leave node, where that is needed. Some components originally emitted
// the context itself, as Dormouse's do, and later wrapped it in a field. An export does not record which version it
// used, unless the component has its later name, so this infers it from the expressions on the edges.
func (g *tinyGraph) unwrap(node *tinyNode, result *Result) {
	if !slices.Contains([]string{"transform", "async", "delay", "router"}, node.component) {
		return
	}
	var leaving []*tinyEdge
	wrapped, bare := false, false
	for _, edge := range g.edges {
		fields, _ := edge.configuration.(object)
		if to, _ := g.end(edge.to); to == node && at(fields, "context")["context"] != nil {
			bare = true
		}
		if from, port := g.end(edge.from); from == node && port != component.ErrorPort {
			leaving = append(leaving, edge)
			rewriteRoots(edge.configuration, func(root string) string {
				wrapped = wrapped || root != "$"
				bare = bare || root == "$"
				return root
			})
		}
	}
	if !wrapped || bare && node.component != "transform" {
		return
	}
	result.warn("node " + node.name + ": it now emits the context itself, so its edges read $ where they read $.context")
	for _, edge := range leaving {
		edge.configuration = rewriteRoots(edge.configuration, func(string) string { return "$" })
	}
}

// rewriteRoots replaces, in place, each $ or $.context in the expressions of a template.
func rewriteRoots(template any, replace func(string) string) any {
	switch template := template.(type) {
	case string:
		return expressions.ReplaceAllStringFunc(template, func(expression string) string {
			return readsRoot.ReplaceAllStringFunc(expression, replace)
		})
	case object:
		for key, field := range template {
			template[key] = rewriteRoots(field, replace)
		}
	case []any:
		for i, item := range template {
			template[i] = rewriteRoots(item, replace)
		}
	}
	return template
}
