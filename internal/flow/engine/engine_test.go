package engine_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/engine"
	"dormouse.dev/dormouse/internal/flow/flowtest"
	"dormouse.dev/dormouse/internal/flow/standalone"
	"dormouse.dev/dormouse/internal/flow/trace"
	"dormouse.dev/dormouse/internal/flow/value"
)

// custom is a component whose input "in" is handled by the test.
func custom(name string, handle func(context.Context, value.Value) (value.Value, error)) component.Definition {
	return component.Define(name, "", func(n *component.Node, _ struct{}) error {
		component.Input(n, "in", handle)
		return nil
	})
}

var echo = custom("echo", func(_ context.Context, message value.Value) (value.Value, error) { return message, nil })

func fails(t *testing.T, b *flowtest.Bench, to, data string, parts ...string) {
	t.Helper()
	_, err := b.Send(t.Context(), to, data)
	flowtest.Contains(t, fmt.Sprint(err), parts...)
}

func TestMistakesAreReportedWhenApplied(t *testing.T) {
	const nodes = "nodes: [{name: a, component: csv_decode}, {name: b, component: delay}], "
	edge := func(configuration string) string {
		return nodes + "edges: [{from: a:response, to: b:in, configuration: " + configuration + "}]"
	}
	for _, c := range []struct{ spec, want string }{
		{"nodes: [{name: a, component: nope}]", `node a: the module standard has no component "nope"`},
		{"nodes: [{name: a, component: ticker, settings: {dely: 1}}]", `node a: settings: there is no field "dely", only context, delay`},
		{"nodes: [{name: a, component: ticker, settings: {delay: soon}}]", "node a: settings: delay: want a whole number, not a string"},
		{"nodes: [{name: a, component: cron, settings: {schedule: '0 0 31 2 *'}}]", "that day never comes"},
		{"nodes: [{name: a, component: js_eval, settings: {script: 'return ('}}]", "node a: settings: SyntaxError"},
		{"nodes: [{name: a, component: debug, expose: {port: 80}}]", "serves nothing"},
		{"durable: true, nodes: [{name: a, component: collect}]", "a crash would lose them"},
		{
			`nodes: [{name: a, component: signal}, {name: b, component: router}],
			edges: [{from: a:out, to: b:input, configuration: {conditions: [{route: a}, {route: "{{$}}"}, {route: c}]}}]`,
			`conditions[2].route: there is no route "c"`,
		},
		{nodes + "edges: [{from: a:response, to: c:in}]", `edge a:response -> c:in: there is no node "c"`},
		{nodes + "edges: [{from: a:out, to: b:in}]", `the node a has no output "out", only error, response`},
		{nodes + "edges: [{from: a, to: b:in}]", "write NODE:PORT"},
		{nodes + "edges: [{from: a:response, to: b:in}]", "it has no configuration"},
		{edge("{delay: 1, contxt: 2}"), `the target has no field "contxt"`},
		{edge("{context: 2}"), "delay is required"},
		{edge("{delay: '{{$.rows}}'}"), "delay: want a whole number, not an array"},
		{edge("{delay: '{{$.cont}}'}"), `delay: {{$.cont}}: the source has no field "cont"`},
		{edge("{delay: 1, context: [{a: '{{1 +}}'}]}"), "context[0].a: {{1 +}}"},
		{edge("{delay: 1, context: '[[secret:vault/token]]'}"), "not in spec.secrets"},
		{"secrets: [vault], " + edge("{delay: 1, context: '[[secret:vault/nope]]'}"), "has no key nope"},
		{
			"nodes: [{name: a, component: http_server, settings: {routes: [{name: a, path: /x}, {name: b, path: /x}]}}]",
			`pattern "/x" conflicts with pattern "/x"`,
		},
	} {
		flowtest.Contains(t, flowtest.New(t).Try(c.spec), c.want)
	}
}

func TestCollectIsRefusedWhereReplicasWouldShareAGroup(t *testing.T) {
	for _, c := range []struct {
		source, key string
		replicated  bool
		refused     bool
	}{
		{source: "web:request", replicated: true},
		{source: "web:request", key: "k"},
		{source: "web:request", key: "k", replicated: true, refused: true},
		{source: "start:out", key: "k", replicated: true},
		{source: "far:out"},
		{source: "far:out", replicated: true, refused: true},
	} {
		b := flowtest.New(t)
		b.Replicated = func() bool { return c.replicated }
		problems := b.Try(`nodes: [{name: web, component: http_server}, {name: start, component: signal}, {name: far, component: x, module: other},
			{name: each, component: split}, {name: all, component: collect}], edges: [{from: ` + c.source + `, to: each:in, configuration: {array: [1]}},
			{from: each:out, to: all:item, configuration: {index: 0, total: 1, groupKey: ` + c.key + ` }}]`)
		if c.refused != (problems != "") || c.refused != strings.Contains(problems, "set replicas to 1 in the FlowModule standard") {
			t.Errorf("%+v has the problems %q", c, problems)
		}
	}
}

func TestAMistakeLeavesTheOldFlowRunning(t *testing.T) {
	b := flowtest.New(t, echo).Run("nodes: [{name: a, component: echo}]")
	flowtest.Contains(t, b.Try("nodes: [{name: a, component: nope}]"), "nope")
	if reply, err := b.Send(t.Context(), "a:in", "7"); err != nil || reply.String() != "7" {
		t.Errorf("got %s, %v", reply, err)
	}
}

func TestAFailureAtRunTimeNamesTheEdgeFieldAndExpression(t *testing.T) {
	b := flowtest.New(t).Run(`nodes: [{name: a, component: modify}, {name: b, component: delay}],
		edges: [{from: a:out, to: b:in, configuration: {delay: "{{$.d}}", context: {x: "{{1 % $.n}}"}}}]`)
	fails(t, b, "a:in", `{"context":{"d":1,"n":0}}`, "node b (edge a:out -> b:in): context.x: {{1 % $.n}}: division by zero")
	fails(t, b, "a:in", `{"context":{"d":"1","n":1}}`, "node b", "delay: want a whole number, not a string")
}

func TestOnlyTheHopThatFailedIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var keys []string
		b := flowtest.New(t, custom("flaky", func(ctx context.Context, message value.Value) (value.Value, error) {
			keys = append(keys, component.IdempotencyKey(ctx))
			err := component.Coded(message.Text(), errors.New("no"))
			switch message.Text() {
			case "panic":
				panic("boom")
			case "slow":
				<-ctx.Done()
			case "plain":
			default:
				err = component.Retryable(err)
			}
			return value.Value{}, err
		})).Run(`nodes: [{name: a, component: modify}, {name: b, component: modify}, {name: c, component: flaky}], edges: [
			{from: a:out, to: b:in, configuration: {context: "{{$}}"}},
			{from: b:out, to: c:in, configuration: "{{$}}", retryPolicy: {maxAttempts: 4, timeoutMs: 50, nonRetryableErrorCodes: [never]}}]`)
		seen := map[string]bool{}
		for message, want := range map[string]struct {
			attempts int
			text     string
		}{"busy": {4, "no"}, "plain": {1, "no"}, "never": {1, "no"}, "panic": {1, "panicked: boom"}, "slow": {4, "timeoutMs of 50ms"}} {
			keys = nil
			fails(t, b, "a:in", `{"context":"`+message+`"}`, "node c", want.text)
			if len(keys) != want.attempts || len(slices.Compact(keys)) != 1 || seen[keys[0]] {
				t.Errorf("%s was tried with the keys %q; want %d times with one new key", message, keys, want.attempts)
			}
			seen[keys[0]] = true
		}
	})
}

func TestFlowsOfOneNameShareNoIdempotencyKey(t *testing.T) {
	b := flowtest.New(t, custom("key", func(ctx context.Context, _ value.Value) (value.Value, error) {
		return value.OfString(component.IdempotencyKey(ctx)), nil
	}))
	var keys []string
	for _, uid := range []types.UID{"staging", "staging", "production"} {
		flow := &v1alpha1.Flow{Spec: v1alpha1.FlowSpec{Nodes: []v1alpha1.Node{{Name: "a", Component: "key"}}}}
		flow.Name, flow.UID = flowtest.Name, uid
		b.Apply(t.Context(), flow)
		key, _ := b.Send(component.NameRun(t.Context(), "noon"), "a:in", "1")
		keys = append(keys, key.Text())
	}
	if keys[0] != keys[1] || keys[1] == keys[2] {
		t.Errorf("the keys are %q", keys)
	}
}

func TestAnErrorPortCatchesOnlyItsOwnNode(t *testing.T) {
	b := flowtest.New(t, echo).Run(
		`nodes: [{name: a, component: json_decode}, {name: b, component: array_get}, {name: caught, component: echo}], edges: [
		{from: a:response, to: b:request, configuration: {array: "{{$.decoded}}", index: 2}}, {from: a:error, to: caught:in, configuration: "{{$}}"}]`)
	reply, err := b.Send(t.Context(), "a:request", `{"context":1,"encoded":"{"}`)
	flowtest.Contains(t, fmt.Sprint(reply, err), `"context":1`, "this is not JSON", `"code":"InvalidMessage"`, "<nil>")
	fails(t, b, "a:request", `{"encoded":"[1]"}`, "node b", "no item 2")
}

func TestAReplyDoesNotWaitForOtherBranchesNorHideTheirFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := flowtest.New(t, echo).Run(
			`nodes: [{name: a, component: modify}, {name: quiet, component: modify}, {name: soon, component: delay},
			{name: late, component: delay}, {name: answer, component: echo}, {name: bad, component: json_decode}], edges: [
			{from: a:out, to: quiet:in, configuration: {}}, {from: a:out, to: soon:in, configuration: {delay: 1000}}, {from: a:out, to: late:in, configuration: {delay: 60000}},
			{from: soon:out, to: answer:in, configuration: 42}, {from: late:out, to: bad:request, configuration: {encoded: x}}]`)
		ctx, cancel := context.WithCancel(t.Context())
		start := time.Now()
		if reply, err := b.Send(ctx, "a:in", "{}"); err != nil || reply.String() != "42" || time.Since(start) != time.Second {
			t.Errorf("got %s, %v after %s", reply, err, time.Since(start))
		}
		cancel()
		_ = b.Drain(t.Context())
		flowtest.Contains(t, fmt.Sprint(b.Runs(flowtest.Name)[0].Failures), "node bad", "not JSON")
	})
}

func TestCancellationTravelsDownTheChain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := flowtest.New(t).Run(
			`nodes: [{name: a, component: modify}, {name: b, component: delay}, {name: c, component: delay}, {name: d, component: debug}], edges: [
			{from: a:out, to: b:in, configuration: {delay: 9000}}, {from: a:out, to: c:in, configuration: {delay: 9000}}, {from: b:out, to: d:in, configuration: 1}]`)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := b.Send(ctx, "a:in", "{}")
		flowtest.Contains(t, fmt.Sprint(err), "cancelled")
		time.AfterFunc(time.Second, func() { b.Remove(flowtest.Name) })
		fails(t, b, "a:in", "{}", "the flow was deleted")
		time.Sleep(time.Minute)
		if b.Shown() != nil {
			t.Error("a cancelled message went on")
		}
	})
}

func TestEndlessCyclesEnd(t *testing.T) {
	const nodes = "nodes: [{name: a, component: modify}, {name: b, component: modify}], "
	const back = "{from: b:out, to: a:in, configuration: {}}"
	for edges, want := range map[string]string{
		"{from: a:out, to: b:in, configuration: {}}, " + back:                                             "256 hops",
		"{from: a:out, to: a:in, configuration: {}}, {from: a:out, to: b:in, configuration: {}}, " + back: "keeps multiplying",
		`{from: a:out, to: a:in, configuration: {context: "x{{$}}{{$}}"}}`:                                "larger than 16 MiB",
		`{from: a:out, to: a:in, configuration: {context: ["{{$}}", "{{$}}"]}}`:                           "larger than 16 MiB",
		`{from: a:out, to: a:in, configuration: {context: ["{{$}}"]}}`:                                    "nested more than 128",
	} {
		fails(t, flowtest.New(t).Run(nodes+"edges: ["+edges+"]"), "a:in", "{}", "node ", want)
	}
}

func TestRunsThatMultiplyAreStoppedEarly(t *testing.T) {
	edge := func(from, to string) string {
		return `{from: "` + from + `:out", to: "` + to + `:in", configuration: {delay: 1}},`
	}
	// Each node of the ladder leads to the next two, so there are millions of ways down.
	nodes := "{name: a, component: delay}, {name: b, component: delay}"
	ladder := ""
	for i := range 40 {
		nodes += fmt.Sprintf(", {name: d%d, component: delay}", i)
		if i < 38 {
			ladder += edge(fmt.Sprint("d", i), fmt.Sprint("d", i+1)) + edge(fmt.Sprint("d", i), fmt.Sprint("d", i+2))
		}
	}
	synctest.Test(t, func(t *testing.T) {
		b := flowtest.New(t).Run("nodes: [" + nodes + "], edges: [" + ladder + edge("a", "a") + edge("a", "b") + edge("b", "a") + "]")
		fails(t, b, "a:in", `{"delay":1}`, "a cycle keeps multiplying")
		fails(t, b, "d0:in", `{"delay":1}`, "20000 branches")

		b = flowtest.New(t).Run(`nodes: [{name: a, component: async, settings: {maxConcurrency: 3}}, {name: b, component: split}],
			edges: [{from: a:out, to: b:in, configuration: {array: [1, 2, 3]}}, {from: b:out, to: a:in, configuration: {}}]`)
		_, err := b.Send(t.Context(), "a:in", "{}")
		flowtest.Contains(t, fmt.Sprint(err, b.Drain(t.Context()), b.Runs(flowtest.Name)[0].Failures), "256 hops")
	})
}

func TestAStepThatTheStoreCouldNotHoldFails(t *testing.T) {
	b := flowtest.New(t).Run(
		`durable: true, nodes: [{name: a, component: signal}, {name: parse, component: json_decode}, {name: each, component: split}, {name: b, component: debug}], edges: [
		{from: a:out, to: parse:request, configuration: {encoded: "{{$}}"}}, {from: parse:response, to: b:in, configuration: 1},
		{from: a:out, to: each:in, configuration: {array: "{{split($, '')}}", context: "{{$}}"}}, {from: each:out, to: b:in, configuration: 1}]`)
	for _, c := range [][3]string{
		{"parse:request", strings.Repeat("[", value.MaxDepth) + strings.Repeat("]", value.MaxDepth), "nested more than 128"},
		{"each:in", strings.Repeat("x", 10_000), "adds up to more than 16 MiB"},
	} {
		_, err := b.Perform(t.Context(), engine.Step{Flow: flowtest.Name, Edge: "a:out -> " + c[0], Data: value.OfString(c[1])})
		flowtest.Contains(t, fmt.Sprint(err), "node b", c[2])
	}
}

func TestEditsUnderLoadDropNothing(t *testing.T) {
	// Each edit renames the node in the middle, and makes the server anew.
	spec := func(edit int) string {
		return fmt.Sprintf(
			`nodes: [{name: web, component: http_server, settings: {readTimeout: %d}}, {name: m%[1]d, component: delay}], edges: [
			{from: web:request, to: "m%[1]d:in", configuration: {delay: 2, context: %[1]d}}, {from: "m%[1]d:out", to: web:response, configuration: {body: "{{$ == %[1]d}}"}}]`,
			edit)
	}
	b := flowtest.New(t).Run(spec(1))
	url := b.URL("web")
	var answered atomic.Int64
	var clients sync.WaitGroup
	const each = 100
	for range 8 {
		clients.Go(func() {
			for range each {
				response, err := http.Get(url)
				answered.Add(1)
				if err != nil {
					t.Error(err)
					continue
				}
				if body, _ := io.ReadAll(response.Body); string(body) != "true" {
					t.Errorf("got %s %q", response.Status, body)
				}
				response.Body.Close()
			}
		})
	}
	for edit := 2; answered.Load() < 8*each; edit++ {
		b.Run(spec(edit%3000 + 1))
		time.Sleep(time.Millisecond)
	}
	clients.Wait()
}

func TestOnlyALeaderTicksAndAnEditLetsItsRunEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		spec := func(name string) string {
			return `nodes: [{name: a, component: ticker, settings: {context: ` + name +
				`}}, {name: b, component: delay}, {name: c, component: debug}],
				edges: [{from: a:out, to: b:in, configuration: {delay: 500, context: "{{$}}"}}, {from: b:out, to: c:in, configuration: "{{$}}"}]`
		}
		b := flowtest.New(t).Run(spec("old"))
		after := func(wait time.Duration, want ...string) {
			t.Helper()
			time.Sleep(wait)
			if diff := cmp.Diff(want, b.Shown()); diff != "" {
				t.Error(diff)
			}
		}
		after(time.Minute)
		term, lose := context.WithCancel(t.Context())
		b.Lead(term)
		after(1200 * time.Millisecond)
		b.Run(spec("new"))
		after(2700*time.Millisecond, `"old"`, `"new"`)
		lose()
		after(time.Minute)
		b.Lead(t.Context())
		after(1600*time.Millisecond, `"new"`)
	})
}

func TestARunKeepsTheAccountThatItBeganWith(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := flowtest.New(t, component.Define("whoami", "", func(n *component.Node, _ struct{}) error {
			component.Input(n, "in", func(context.Context, value.Value) (value.Value, error) {
				config, _, err := n.Cluster()
				return value.OfString(config.Username), err
			})
			return nil
		}))
		b.Host.(*standalone.Host).Connect = func(flow *v1alpha1.Flow) (*rest.Config, string, error) {
			return &rest.Config{Username: flow.Spec.ServiceAccountName}, "", nil
		}
		const graph = "nodes: [{name: a, component: delay}, {name: b, component: whoami}], edges: [{from: a:out, to: " +
			"b:in, configuration: 1}]"
		b.Run("serviceAccountName: guest, " + graph)
		time.AfterFunc(time.Second, func() { b.Run("serviceAccountName: admin, " + graph) })
		for _, want := range []string{"guest", "admin"} {
			if reply, err := b.Send(t.Context(), "a:in", `{"delay":5000}`); reply.Text() != want {
				t.Errorf("it acted as %s, %v; want %s", reply, err, want)
			}
		}
	})
}

func TestSecretsAreMaskedEverywhere(t *testing.T) {
	var got string
	b := flowtest.New(t, custom("leak", func(_ context.Context, message value.Value) (value.Value, error) {
		got = message.Text()
		return value.Value{}, errors.New("refused " + got)
	})).Run(
		`secrets: [vault], nodes: [{name: a, component: signal, settings: {context: "[[secret:vault/token]]"}}, {name: b, component: leak},
		{name: c, component: debug}, {name: d, component: display}], edges: [
		{from: a:out, to: b:in, configuration: "Bearer [[secret:vault/token]]"}, {from: a:out, to: d:in, configuration: {text: "{{$}}"}},
		{from: a:out, to: c:in, configuration: {a: "{{b64encode($)}}", b: "{{urlencode($)}}", dbPassword: hunter2, h: [{key: Authorization, value: hunter2}], plain: visible}}]`)
	record := func() string {
		fails(t, b, "a:_control", "{}", "node ")
		_ = b.Drain(t.Context())
		text, _ := json.Marshal(trace.Merge(b.Runs(flowtest.Name)))
		return string(text)
	}
	if runs := record(); strings.Contains(runs, "payload") {
		t.Errorf("with no tracker, a trace has messages: %s", runs)
	}
	b.Capture(flowtest.Name, time.Now().Add(time.Hour))
	seen := record() + fmt.Sprint(b.Shown(), b.Host.Metadata(flowtest.Name, "d"))
	flowtest.Contains(t, seen, `"payload":"Bearer ***"`, "refused Bearer ***", "would put a secret", `"plain":"visible"`)
	if got != "Bearer "+flowtest.Token ||
		strings.Contains(seen, "s3cr3t") ||
		strings.Contains(seen, "czNjcjN0") ||
		strings.Contains(seen, "hunter2") {
		t.Errorf("the node got %q, and people see %s", got, seen)
	}
}

func TestSecretsFromElsewhereAreMasked(t *testing.T) {
	b := flowtest.New(t).Run(
		`secrets: [vault], nodes: [{name: a, component: x, module: other, settings: {key: "[[secret:vault/token]]"}}, {name: b, component: debug}]`)
	_, err := b.Send(
		t.Context(),
		"b:in",
		`["`+flowtest.Token+`", {"kind":"Secret","data":{"k":"aGlkZGVu"}}, {"kind":"ConfigMap","data":{"k":"v"}}]`,
	)
	flowtest.Contains(t, fmt.Sprint(b.Shown(), err), `["***",{"kind":"Secret","data":"***"},{"kind":"ConfigMap","data":{"k":"v"}}]`)

	b = flowtest.New(t, component.Define("picky", "", func(_ *component.Node, settings string) error {
		return errors.New("bad key " + settings)
	}))
	b.Host.(*standalone.Host).Secrets["vault"]["pem"] = []byte("first line\nsecond line")
	problems := b.Try(`secrets: [vault], nodes: [{name: a, component: picky, settings: "[[secret:vault/pem]]"}]`)
	if problems != "node a: settings: bad key ***" {
		t.Errorf("the problems are %q", problems)
	}
}

func TestStateThatBecomesASecretBlocksNoOtherChange(t *testing.T) {
	b := flowtest.New(t).Run("nodes: [{name: a, component: kv}]")
	_, before := b.Send(t.Context(), "a:store", `{"document":{"id":"`+flowtest.Token+`"}}`)
	b.Run(
		`secrets: [vault], nodes: [{name: a, component: kv}, {name: b, component: signal, settings: {context: "[[secret:vault/token]]"}}]`)
	if _, after := b.Send(t.Context(), "a:store", `{"document":{"id":2}}`); before != nil || after != nil {
		t.Error(before, after)
	}
}

func BenchmarkChain(b *testing.B) {
	nodes := "{name: m0, component: modify}"
	edges := ""
	for i := range 10 {
		nodes += fmt.Sprintf(", {name: m%d, component: modify}", i+1)
		edges += fmt.Sprintf(
			`{from: "m%d:out", to: "m%d:in", configuration: {context: {id: "{{$.id}}", name: "{{$.name}}", stage: %[1]d}}},`,
			i, i+1)
	}
	bench := flowtest.New(b).Run("nodes: [" + nodes + "], edges: [" + edges + "]")
	message, _ := value.Parse([]byte(`{"context":{"id":1,"name":"a"}}`))
	for b.Loop() {
		if _, err := bench.Signal(b.Context(), flowtest.Name, "m0", "in", message); err != nil {
			b.Fatal(err)
		}
	}
}
