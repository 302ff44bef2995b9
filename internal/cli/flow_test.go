package cli

import (
	"encoding/base64"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"dormouse.dev/dormouse/internal/flow/flowtest"
)

const report = "../../examples/flows/report.yaml"

func flowYAML(spec string) string {
	return "{apiVersion: dormouse.dev/v1alpha1, kind: Flow, metadata: {name: f}, spec: {" + spec + "}}"
}

func TestFlowRun(t *testing.T) {
	const stored = "\n---\n{apiVersion: v1, kind: Secret, metadata: {name: vault}, stringData: {key: hidden}}"
	const two = `nodes: [{name: a, component: signal}, {name: b, component: signal}, {name: c, component: async}, {name: d, component: delay}, {name: e, component: debug}],
 edges: [{from: b:out, to: c:in, configuration: {context: "{{$}}"}}, {from: c:out, to: d:in, configuration: {delay: 20, context: "{{1 / $}}"}}, {from: d:out, to: e:in, configuration: "{{$}}"}]`
	for _, c := range []struct {
		input, args, want string
		fails             bool
	}{
		{"", report, `"data":{"restarting":["web","worker"],"summary":"19 restarts in 3 pods"}}`, false},
		{"", report + ` --data {"csv":"name,restarts\na,12345678901234567890"}`, `"12345678901234567890 restarts in 1 pods"`, false},
		{"", report + ` --signal table:request --data {"encoded":"name,restarts"}`, `"restarting":[]`, false},
		{"", report + ` --data {"csv":1}`, "error: node table (edge start:out -> table:request): encoded: want a string", true},
		{"", report + " --data {", "--data: this is not JSON", true},
		{"", report + " --signal table", `the node table has no input "_control", only request`, true},
		{flowYAML(two), "-", "choose one of a, b with --signal", true},
		{flowYAML(two), "- --signal b --data 4", `"node":"e"`, false},
		{flowYAML(two), "- --signal b --data 0", "node d (edge c:out -> d:in): context: {{1 / $}}: division by zero", true},
		{flowYAML("nodes: [{name: a, component: debug}]"), "-", "has no signal node", true},
		{
			flowYAML("nodes: [{name: a, component: sginal}]"),
			"-",
			`standard input:1: Flow f: node a: the module standard has no component "sginal"`,
			true,
		},
		{flowYAML("nodes: [{name: a, component: x, module: other}]"), "-", "runs only in a cluster", true},
		{
			flowYAML(
				`secrets: [vault], nodes: [{name: a, component: signal, settings: {context: "[[secret:vault/key]]"}}, {name: b, component: debug}],
 edges: [{from: a:out, to: b:in, configuration: ["{{$}}", "{{$ == 'hidden'}}"]}]`) + stored,
			"-",
			`"data":["***",true]`,
			false,
		},
	} {
		stdout, stderr, err := run(t, c.input, append([]string{"flow", "run"}, strings.Fields(c.args)...)...)
		flowtest.Contains(t, fmt.Sprint(stdout, stderr, err), c.want)
		if (err != nil) != c.fails {
			t.Errorf("%s gave %v", c.args, err)
		}
	}
}

func TestFlowExamplesAreValid(t *testing.T) {
	if _, stderr, err := run(t, "", "validate", "../../examples/flows", "../../examples/module"); err != nil {
		t.Error(stderr)
	}
}

func TestTheManualNamesEveryComponent(t *testing.T) {
	manual, err := os.ReadFile("../../docs/flow-components.md")
	listing, _, runErr := run(t, "", "flow", "components")
	if err != nil || runErr != nil {
		t.Fatal(err, runErr)
	}
	for _, name := range regexp.MustCompile(`(?m)^[a-z_]+`).FindAllString(listing, -1) {
		if !strings.Contains(string(manual), "`"+name+"`") {
			t.Errorf("it lacks %s", name)
		}
	}
}

func importAndRun(t *testing.T, input string, args ...string) (converted, warnings, printed string) {
	t.Helper()
	converted, warnings, err := run(t, input, "import", "-")
	if err != nil {
		t.Fatal(warnings)
	}
	printed, stderr, err := run(t, converted, append([]string{"flow", "run", "-"}, args...)...)
	if err != nil {
		t.Fatal(converted, stderr, err)
	}
	return converted, warnings, printed
}

func TestImportOfTinyNodes(t *testing.T) {
	node := func(name, component, rest string) string {
		return fmt.Sprintf(
			"---\napiVersion: operator.tinysystems.io/v1alpha1\nkind: TinyNode\n"+
				"metadata: {name: x.common.%s, labels: {tinysystems.io/flow-name: Sums, tinysystems.io/project-name: ci}}\n"+
				"spec: {module: common, component: %s, %s}\n",
			name,
			component,
			rest,
		)
	}
	port := func(name, from, configuration string) string {
		return fmt.Sprintf("{port: %s, from: %q, configuration: %s}", name, from, base64.StdEncoding.EncodeToString([]byte(configuration)))
	}
	// Whether a delay wraps the context shows only in what the next edge reads.
	for _, read := range []string{"$.id", "$.context.id"} {
		converted, warnings, printed := importAndRun(t, node(
			"go",
			"signal",
			"edges: [{port: out, to: 'x.common.wait:in'}], ports: ["+
				port("_settings", "", `{"context":{"id":9007199254740993},"auto":true}`)+"]",
		)+
			node(
				"wait",
				"delay",
				"edges: [{port: out, to: 'x.common.log:in'}], ports: ["+
					port("in", "x.common.go:out", `{"context":"{{$}}","delay":1,"colour":"red"}`)+"]",
			)+
			node("log", "debug", "ports: ["+port("in", "x.common.wait:out", `{"id":"{{`+read+`}}"}`)+"]"))
		flowtest.Contains(t, converted, "name: sums", "project: ci", "from: go:out")
		flowtest.Contains(t, warnings, "the setting auto is dropped", "the field colour is dropped")
		flowtest.Contains(t, printed, `"data":{"id":9007199254740993}`)
	}
	durable := strings.Replace(node("log", "debug", ""), "flow-name: Sums", "flow-name: Logs, tinysystems.io/execution-mode: durable", 1)
	joined, _, _ := run(t, node("go", "signal", "edges: [{port: out, to: 'x.common.log:in'}]")+durable, "import", "-")
	flowtest.Contains(t, joined, "durable: true")
	_, stderr, _ := run(t, node("go", "signal", "edges: [{port: out, to: 'x.common.gone:in'}]"), "import", "-")
	flowtest.Contains(t, stderr, "x.common.gone:in has an end that is not in the input")
}

func TestImportOfTinyProjectFiles(t *testing.T) {
	const elements = `[
 {"type":"tinyNode","id":"p.m.signal-1","flow":"one","data":{"module":"m","component":"signal"}},
 {"type":"tinyNode","id":"p.m.transform-2","flow":"one","data":{"module":"m","component":"transform"}},
 {"type":"tinyNode","id":"p.m.hash-3","flow":"one","data":{"module":"m","component":"hash","handles":[{"id":"_settings","configuration":{"enableErrorPort":true}}]}},
 {"type":"tinyNode","id":"p.m.debug-4","flow":"two","data":{"module":"m","component":"debug"}},
 {"type":"tinyEdge","source":"p.m.signal-1","sourceHandle":"out","target":"p.m.transform-2","targetHandle":"in","data":{"configuration":{"context":{"word":"{{$}}"}}}},
 {"type":"tinyEdge","source":"p.m.transform-2","sourceHandle":"out","target":"p.m.hash-3","targetHandle":"request",
  "data":{"configuration":{"data":"{{$.context.word}}","algorithm":""},"retryPolicy":{"maxAttempts":2,"timeoutMs":0}}},
 {"type":"tinyEdge","source":"p.m.hash-3","sourceHandle":"response","target":"p.m.debug-4","targetHandle":"in","data":{"configuration":{"context":"{{$.digest}}"}}}]`
	for _, file := range []string{
		elements,
		"\ufeff" + `{"version":1,"tinyFlows":[{"resourceName":"one","name":"First"},{"resourceName":"two"}],"elements":` + elements + "}",
	} {
		converted, warnings, printed := importAndRun(t, file, "--data", `"abc"`)
		flowtest.Contains(t, converted, "component: modify", "maxAttempts: 2")
		flowtest.Contains(t, warnings, "the flow two becomes part of one")
		flowtest.Contains(t, printed, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad")
	}
}
