package engine

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/expr"
	"dormouse.dev/dormouse/internal/flow/schema"
	"dormouse.dev/dormouse/internal/flow/value"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/restore"
)

// program is one compiled generation of a Flow. A run stays on the program that it started on.
type program struct {
	source *v1alpha1.Flow
	// id identifies the flow in the store. It survives a backup and restore.
	id    string
	nodes map[string]*node
	edges map[string]*edge
	mask  masker
}

type node struct {
	name, module string
	// instance is nil if the node belongs to another module, or could not be set up.
	instance *instance
	// outputs lists the outgoing edges of each port, indexed like the instance's Ports.
	outputs [][]*edge
	// next lists the nodes that this one sends to. It leaves out edges to a response port, because a message ends
	// there.
	next []*node
	// longestPath is an upper bound on the hops that a message needs to get here. A message with more has been round a
	// cycle.
	longestPath int32
}

type edge struct {
	id       string
	hash     uint64
	from, to *node
	port     string
	// input is nil if the target is in another module. template is nil for a signal.
	input    *component.Port
	template *expr.Template
	// relayed is set if the target only re-emits one field of its input, and builds that field directly.
	relayed *expr.Template
	retry   retryPolicy
	// stored is set if messages on this edge go through the store. cyclic is set if the edge is part of a cycle.
	stored, cyclic bool
}

// Catalog is the components of one module.
type Catalog struct {
	Module     string
	Components []component.Definition
	// Replicated reports whether the module is meant to have several replicas. It is nil if that is not known.
	Replicated func() bool
}

// Check validates a flow without running it. Only nodes of the catalog's module are checked against their components,
// so an empty Catalog finds just the problems that do not depend on a component.
func (c Catalog) Check(flow *v1alpha1.Flow) []v1alpha1.FlowProblem {
	_, problems := c.compile(flow, nil, nil, nil)
	return problems
}

// Inspect validates a flow like Check, and also returns the ports of each node that could be set up.
func (c Catalog) Inspect(flow *v1alpha1.Flow) (map[string][]component.Port, []v1alpha1.FlowProblem) {
	compiled, problems := c.compile(flow, nil, nil, nil)
	ports := map[string][]component.Port{}
	for name, node := range compiled.nodes {
		if node.instance != nil {
			ports[name] = node.instance.built.Ports
		}
	}
	return ports, problems
}

type compiler struct {
	Catalog
	*program
	owner    *flow
	previous *program
	// secretData is nil if the flow is only being validated, or has no node in this module.
	secretData func(name string) (map[string][]byte, error)
	// revealed lists the secret values that were read, which must be masked.
	revealed []string
	problems []v1alpha1.FlowProblem
	// gathering lists the edges into nodes that keep messages in memory.
	gathering []gatheringEdge
}

func (c Catalog) compile(
	source *v1alpha1.Flow,
	owner *flow,
	previous *program,
	secretData func(string) (map[string][]byte, error),
) (*program, []v1alpha1.FlowProblem) {
	if !slices.ContainsFunc(source.Spec.Nodes, func(n v1alpha1.Node) bool { return n.ModuleName() == c.Module }) {
		secretData = nil
	}
	build := &compiler{
		Catalog: c, owner: owner, previous: previous, secretData: secretData,
		program: &program{source: source, id: string(restore.ID(source)), nodes: map[string]*node{}, edges: map[string]*edge{}},
	}
	for i := range source.Spec.Nodes {
		spec := &source.Spec.Nodes[i]
		build.report(spec.Name, "", build.addNode(spec))
	}
	for i := range source.Spec.Edges {
		build.addEdge(&source.Spec.Edges[i])
	}
	build.classifyEdges()
	build.checkGathering()
	build.mask = newMasker(build.revealed)
	var problems []v1alpha1.FlowProblem
	for _, found := range build.problems {
		// Mask before splitting into lines, because a secret may span several lines.
		for line := range strings.SplitSeq(build.mask.text(found.Message), "\n") {
			problems = append(problems, v1alpha1.FlowProblem{Node: found.Node, Edge: found.Edge, Message: health.Clip(line)})
		}
	}
	return build.program, problems
}

func (c *compiler) report(node, edge string, err error) {
	if err != nil {
		c.problems = append(c.problems, v1alpha1.FlowProblem{Node: node, Edge: edge, Message: err.Error()})
	}
}

// secrets returns the resolver for [[secret:NAME/KEY]]. It is used for other modules' nodes too: a message can carry
// their secrets into this module, which must know the values in order to mask them.
func (c *compiler) secrets() expr.Secrets {
	return func(name, key string) (string, error) {
		switch {
		case name == "" || key == "":
			return "", errors.New("write a reference to a Secret as [[secret:NAME/KEY]]")
		case !slices.Contains(c.source.Spec.Secrets, name):
			return "", fmt.Errorf("the Secret %s is not in spec.secrets; add it there", name)
		case c.secretData == nil:
			return masked, nil
		}
		data, err := c.secretData(name)
		if err != nil {
			return "", err
		}
		secret, ok := data[key]
		if !ok {
			return "", fmt.Errorf("the Secret %s has no key %s; add it", name, key)
		}
		c.revealed = append(c.revealed, string(secret))
		return string(secret), nil
	}
}

// ParseJSON parses a free-form JSON field of an API object. An unset field is null.
func ParseJSON(raw *apiextensionsv1.JSON) (value.Value, error) {
	if raw == nil || len(raw.Raw) == 0 {
		return value.Value{}, nil
	}
	return value.Parse(raw.Raw)
}

func (c *compiler) addNode(spec *v1alpha1.Node) error {
	if c.nodes[spec.Name] != nil {
		return errors.New("two nodes have this name; rename one")
	}
	added := &node{name: spec.Name, module: spec.ModuleName()}
	c.nodes[spec.Name] = added
	settings, err := ParseJSON(spec.Settings)
	settings = settings.Rewrite(func(v value.Value) value.Value {
		if v.Kind() != value.String {
			return v
		}
		expanded, expandErr := c.secrets().Expand(v.Text())
		err = errors.Join(err, expandErr)
		return value.OfString(expanded)
	})
	if err != nil || added.module != c.Module {
		return err
	}
	at := slices.IndexFunc(c.Components, func(d component.Definition) bool { return d.Name() == spec.Component })
	if at < 0 {
		return fmt.Errorf("the module %s has no component %q; to see those it has, run: dormouse flow components", c.Module, spec.Component)
	}
	made := c.previous.reusableInstance(&c.source.Spec, spec, settings)
	if made == nil {
		made = &instance{flow: c.owner, name: spec.Name, component: spec.Component, settings: settings}
		made.built, err = component.Build(c.Components[at], settings, made)
		if err != nil {
			return fmt.Errorf("settings: %w", err)
		}
	}
	added.instance = made
	added.outputs = make([][]*edge, len(made.built.Ports))
	switch {
	case made.built.Volatile && c.source.Spec.Durable:
		return fmt.Errorf("%s holds messages in memory, where a crash would lose them; move it to a flow that is not durable",
			spec.Component)
	case spec.Expose != nil && made.built.HTTP == nil:
		return fmt.Errorf("%s serves nothing; remove expose", spec.Component)
	}
	return nil
}

// reusableInstance returns a node's existing instance if the edit leaves the node unchanged, so that it keeps its
// state. Runs in progress share that instance, so it is not reused if the flow's ServiceAccount or durability has
// changed: those runs would switch to the new one halfway.
func (p *program) reusableInstance(edit *v1alpha1.FlowSpec, spec *v1alpha1.Node, settings value.Value) *instance {
	if p == nil ||
		p.nodes[spec.Name] == nil ||
		p.source.Spec.ServiceAccountName != edit.ServiceAccountName ||
		p.source.Spec.Durable != edit.Durable {
		return nil
	}
	if old := p.nodes[spec.Name].instance; old != nil && old.component == spec.Component && old.settings.Equal(settings) {
		return old
	}
	return nil
}

// end resolves one end of an edge, written as NODE:PORT, and reports any problem. place is the index of the port, or -1
// if the node has no instance in this module.
func (c *compiler) end(id, reference string, input bool) (_ *node, port string, place int, ok bool) {
	name, port, _ := strings.Cut(reference, ":")
	found := c.nodes[name]
	switch {
	case found == nil:
		c.report("", id, fmt.Errorf("there is no node %q; the flow has %s", name, health.Some(slices.Sorted(maps.Keys(c.nodes)))))
	case port == "":
		c.report(name, id, fmt.Errorf("%q names no port; write NODE:PORT", reference))
	case found.instance == nil:
		return found, port, -1, true
	default:
		place = found.instance.built.Find(port, input)
		if place >= 0 {
			return found, port, place, true
		}
		c.report(name, id, found.noSuchPort(port, input))
	}
	return nil, "", -1, false
}

func (n *node) noSuchPort(port string, input bool) error {
	side := "output"
	names := n.instance.built.Names(input)
	if input {
		side = "input"
	}
	if len(names) == 0 {
		return fmt.Errorf("the node %s has no %ss", n.name, side)
	}
	return fmt.Errorf("the node %s has no %s %q, only %s", n.name, side, port, strings.Join(names, ", "))
}

func (c *compiler) addEdge(spec *v1alpha1.Edge) {
	id := spec.ID()
	from, _, output, fromOK := c.end(id, spec.From, false)
	to, port, input, toOK := c.end(id, spec.To, true)
	if !fromOK || !toOK {
		return
	}
	if c.edges[id] != nil {
		c.report(to.name, id, errors.New("the flow has this edge twice; remove one"))
		return
	}
	added := &edge{id: id, hash: hashText(id), from: from, to: to, port: port, retry: newRetryPolicy(spec.RetryPolicy)}
	c.edges[id] = added
	if port != component.ResponsePort {
		from.next = append(from.next, to)
	}
	var emits, takes *schema.Schema
	// A template that does not fit is reported on a node of this module, preferably the target.
	checker := to
	if output >= 0 {
		from.outputs[output] = append(from.outputs[output], added)
		emits = from.instance.built.Ports[output].Schema
		checker = from
	}
	if input >= 0 {
		added.input = &to.instance.built.Ports[input]
		takes, checker = added.input.Schema, to
	}
	source, err := ParseJSON(spec.Configuration)
	if err == nil && source.IsNull() {
		err = errors.New(`it has no configuration; write the input's fields there, or "{{$}}" to pass the message on as it is`)
	}
	if err == nil {
		added.template, err = expr.CompileTemplate(source, c.secrets())
	}
	if err != nil {
		c.report(to.name, id, err)
		return
	}
	if input >= 0 && added.input.RelayField != "" && added.retry.timeout == 0 {
		added.relayed = added.template.Only(added.input.RelayField)
	}
	c.report(checker.name, id, errors.Join(added.template.Check(emits, takes)...))
	if input >= 0 && added.input.Vet != nil {
		c.report(to.name, id, added.input.Vet(added.template.Constants()))
	}
	if input >= 0 && to.instance.built.Volatile {
		// A configuration that is one expression may bring any field.
		keyed := source.Kind() != value.Object || !source.Get(to.instance.built.GroupField).IsNull()
		c.gathering = append(c.gathering, gatheringEdge{added, keyed})
	}
}

// classifyEdges decides which edges are stored and which are cyclic. It looks only at the graph and not at components,
// so every module gets the same result.
func (p *program) classifyEdges() {
	reach := map[*node]map[*node]bool{}
	for _, start := range p.nodes {
		reach[start] = map[*node]bool{}
		start.visit(reach[start])
		for reached := range reach[start] {
			reached.longestPath++
		}
	}
	var answering []*node
	for _, e := range p.edges {
		if e.port == component.ResponsePort {
			answering = append(answering, e.from)
		}
	}
	for _, e := range p.edges {
		// A caller waits for the reply, so an edge that can lead to a response port bypasses the store.
		awaited := e.port == component.ResponsePort || slices.ContainsFunc(answering, func(n *node) bool { return reach[e.to][n] })
		e.stored = p.source.Spec.Durable && !awaited
		e.cyclic = e.port != component.ResponsePort && reach[e.to][e.from]
	}
}

func (n *node) visit(seen map[*node]bool) {
	if !seen[n] {
		seen[n] = true
		for _, next := range n.next {
			next.visit(seen)
		}
	}
}
