//go:build linux

package api

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	flowv1 "dormouse.dev/dormouse/api/flow/v1"
	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/names"
	"dormouse.dev/dormouse/internal/flow/store"
	"dormouse.dev/dormouse/internal/flow/trace"
	"dormouse.dev/dormouse/test/internal/kit"
	"dormouse.dev/dormouse/test/internal/sandbox"
)

func applyFlow(s *kit.Space, name, spec string) {
	s.T.Helper()
	s.Apply(kit.ObjectYAML("Flow", name, spec))
}

// startModule runs a replica in place of one of the module's pods.
func startModule(s *kit.Space, module string, command ...string) *kit.FlowProcess {
	s.T.Helper()
	replica, err := plane.StartModule(s.Ctx, s.Name, module, command...)
	s.Must(err)
	s.T.Cleanup(func() {
		replica.Kill()
		if s.T.Failed() {
			log, _ := os.ReadFile(replica.Log())
			s.T.Logf("%s", log[max(0, len(log)-3000):])
		}
	})
	s.Must(replica.StandForPod(s.Ctx, s.Name, module))
	return replica
}

// get returns the body, or else the error, which has it too.
func get(s *kit.Space, url string) string {
	body, err := kit.Fetch(s.Ctx, http.DefaultClient, http.MethodGet, url)
	if err != nil {
		return err.Error()
	}
	return body
}

func awaitOutput(s *kit.Space, produce func() string, parts ...string) {
	s.T.Helper()
	s.Eventually(func() error {
		if text := produce(); slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) }) {
			return fmt.Errorf("want %q in: %s", parts, text)
		}
		return nil
	})
}

func said(s *kit.Space, args ...string) func() string {
	return func() string { return fmt.Sprintln(s.Run(args...)) }
}

func TestAFlowSaysWhatIsWrongAndKeepsRunning(t *testing.T) {
	s := shared(t)
	spec := func(node, edge string) string {
		return `project: shop, secrets: [vault], nodes: [{name: web, component: http_server, expose: {port: 8080, ingress: {host: hooks.example.com}}}, ` +
			node + `],
			edges: [{from: web:request, to: web:response, configuration: {body: "[[secret:vault/key]]"}}, ` + edge + `]`
	}
	s.Apply(kit.ObjectYAML("FlowProject", "shop", ""))
	applyFlow(s, "hook", spec("{name: log, component: debug}", ""))
	replica := startModule(s, v1alpha1.StandardModule)
	s.AwaitReady("flow/hook", v1alpha1.ReasonFlowInvalid, "edge web:request -> web:response", "no Secret vault")
	s.Kube("create", "secret", "generic", "vault", "--from-literal=key=first-value")
	s.AwaitReady("flow/hook", v1alpha1.ReasonFlowRunning, "2 nodes")
	s.AwaitReady("flowproject/shop", v1alpha1.ReasonFlowRunning, "1 flow")
	s.AwaitText("flow/hook", ".status.endpoints", "http://hook-web."+s.Name+".svc:8080", "http://hooks.example.com")
	s.AwaitField("ingress/hook-web", ".spec.rules[0].http.paths[0].backend.service.name", "hook-web")
	url := s.Text(replica.URL(s.Ctx, s.Key("hook.web")))
	s.Contains(url, ":"+s.Text(s.Field("service/hook-web", ".spec.ports[0].targetPort")))
	s.Contains(get(s, url), "first-value")
	s.Contains(s.Text(s.Run("flow", "components", "--module=standard", "delay")), "input in", "(required)")

	for _, c := range [][3]string{
		{"{name: x, component: nope}", "", `node x: the module standard has no component "nope"`},
		{"{name: x, component: debug}", "{from: web:request, to: gone:in, configuration: {}}", `there is no node "gone"`},
		{
			"{name: x, component: delay}",
			`{from: web:request, to: x:in, configuration: {delay: "{{$.body}}"}}`,
			"edge web:request -> x:in: delay: want a whole number, not a string",
		},
	} {
		applyFlow(s, "hook", spec(c[0], c[1]))
		s.AwaitReady("flow/hook", v1alpha1.ReasonFlowInvalid, c[2], "generation 1 still runs")
		s.Contains(get(s, url), "first-value")
	}
	s.AwaitReady("flowproject/shop", v1alpha1.ReasonFlowsNotReady, "hook")
	s.AwaitField("flownode/hook.log", ".spec.component", "debug")
	exported := s.Text(s.Run("flow", "export", "flow/hook", "--project=shop"))
	s.Contains(exported, "kind: FlowProject", "[[secret:vault/key]]")
	if strings.Contains(exported, "status") || strings.Contains(exported, s.Name) {
		t.Errorf("the export is not portable:\n%s", exported)
	}

	applyFlow(s, "hook", "nodes: [{name: x, component: greet, module: absent}]")
	s.AwaitReady("flow/hook", v1alpha1.ReasonModuleNotFound, "absent")
	applyFlow(s, "hook", "nodes: [{name: x, component: debug}]")
	s.AwaitReady("flow/hook", v1alpha1.ReasonFlowRunning, "1 node")
	s.Gone("hook.log", &v1alpha1.FlowNode{})
	s.Gone("hook-web", &corev1.Service{})
	s.Gone("hook-web", &networkingv1.Ingress{})
	awaitOutput(s, func() string { return get(s, url) }, "refused")
	s.Kube("delete", "flow", "hook")
	s.Gone("hook.x", &v1alpha1.FlowNode{})
	s.AwaitField("deployment/dormouse-flow-standard", ".spec.replicas", "0")
}

func TestCollectIsRefusedWhileItsModuleHasSeveralReplicas(t *testing.T) {
	s := shared(t)
	applyFlow(s, "gather", `nodes: [{name: web, component: http_server}, {name: all, component: collect}],
		edges: [{from: web:request, to: all:item, configuration: {groupKey: "{{$.path}}", index: "{{number($.body)}}", total: 2}}]`)
	startModule(s, v1alpha1.StandardModule)
	s.AwaitReady("flow/gather", v1alpha1.ReasonFlowRunning)
	s.Kube("patch", "flowmodule", "standard", "--type=merge", `--patch={"spec":{"replicas":2}}`)
	s.AwaitReady("flow/gather", v1alpha1.ReasonFlowInvalid, "set replicas to 1")
	s.Kube("patch", "flowmodule", "standard", "--type=merge", `--patch={"spec":{"replicas":1}}`)
	s.AwaitReady("flow/gather", v1alpha1.ReasonFlowRunning)
}

func TestAFlowAcrossTheExampleModule(t *testing.T) {
	s := shared(t)
	text, err := os.ReadFile("../../examples/module/flow.yaml")
	example := s.Text(string(text), err)
	s.Apply(example)
	standard := startModule(s, v1alpha1.StandardModule)
	greeter := startModule(s, "greeter", plane.ExampleModule())
	s.AwaitReady("flow/greet", v1alpha1.ReasonFlowRunning)
	s.AwaitText("flowmodule/greeter", ".status.components", `"name":"greet"`, `"default":"Hello"`)
	url := s.Text(standard.URL(s.Ctx, s.Key("greet.web"))) + "/hello/"
	s.Contains(get(s, url+"%20"), "422", "NoName: the name is blank")
	s.Contains(get(s, url+"Ada"), "Good morning, Ada!")
	awaitOutput(s, said(s, "flow", "trace", "greet"), "\ngreeter:in", "\n web:response")

	// Each edit renames the node in the other module, so the two must agree on the generation of each message.
	var stop atomic.Bool
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			for ; !stop.Load(); time.Sleep(2 * time.Millisecond) {
				if answer := get(s, url+"Ada"); !strings.HasSuffix(answer, ", Ada!") {
					t.Error(answer)
					return
				}
			}
		})
	}
	for i := range 4 {
		name := fmt.Sprint("greeter", i)
		s.Apply(strings.NewReplacer("- name: greeter", "- name: "+name, " greeter:", " "+name+":", "Good morning", name).Replace(example))
		awaitOutput(s, func() string { return get(s, url+"Ada") }, name)
	}
	// Only the other module can see this mistake, and both must keep to the generation before.
	s.Apply(strings.Replace(example, "component: greet", "component: nope", 1))
	s.AwaitReady("flow/greet", v1alpha1.ReasonFlowInvalid, `no component "nope"`, "generation 5 still runs")
	s.AwaitReady("flownode/greet.web", v1alpha1.ReasonRollingOut, "greeter has yet to accept")
	s.Contains(get(s, url+"Ada"), "greeter3, Ada!")
	s.Apply(example)
	s.AwaitField("flow/greet", ".status.runningGeneration", "7")
	stop.Store(true)
	callers.Wait()

	// Neither port takes a caller without the namespace's key.
	anonymous := &tls.Config{InsecureSkipVerify: true}
	conn, err := grpc.NewClient(
		greeter.At(names.GRPCPort),
		grpc.WithTransportCredentials(credentials.NewTLS(anonymous)),
		grpc.WithNoProxy(),
	)
	s.Must(err)
	defer conn.Close()
	_, err = flowv1.NewModuleClient(conn).Deliver(s.Ctx, &flowv1.DeliverRequest{})
	s.Refused(err, "Unavailable")
	_, err = kit.Fetch(
		s.Ctx,
		&http.Client{Transport: &http.Transport{TLSClientConfig: anonymous}},
		http.MethodGet,
		"https://"+greeter.At(names.RunsPort)+"/v1/flows/greet/runs",
	)
	s.Refused(err, "403")
}

func TestLeadershipOfAModuleChangesHands(t *testing.T) {
	s := shared(t)
	var mu sync.Mutex
	var ticks []string
	var held, cancelled atomic.Int32
	sink := serveHTTP(s, func(_ http.ResponseWriter, request *http.Request) {
		if request.URL.Path == "/hold" && held.Add(1) == 1 {
			<-request.Context().Done()
			cancelled.Add(1)
		} else if request.URL.Path == "/tick" {
			mu.Lock()
			defer mu.Unlock()
			ticks = append(ticks, request.Header.Get("Idempotency-Key"))
		}
	})
	count := func() int {
		mu.Lock()
		defer mu.Unlock()
		return len(ticks)
	}
	s.Apply(kit.ObjectYAML("FlowModule", "standard", "replicas: 2"))
	applyFlow(
		s,
		"work",
		`nodes: [{name: start, component: signal}, {name: clock, component: cron, settings: {schedule: "@every 1s"}}, {name: call, component: http_client},
		{name: notes, component: kv}, {name: web, component: http_server, settings: {routes: [{name: put, path: "/put/{id}"}, {name: all, path: /all}]}}], edges: [
		{from: start:out, to: call:request, configuration: {url: "`+sink+
			`/hold", timeout: 600}}, {from: clock:out, to: call:request, configuration: {url: "`+sink+`/tick"}},
		{from: web:request_put, to: notes:store, configuration: {document: "{{$.pathParams}}"}}, {from: web:request_all, to: notes:query, configuration: {}},
		{from: notes:query_result, to: web:response, configuration: {body: "{{$.results[*].key}}"}}]`,
	)
	leader := startModule(s, v1alpha1.StandardModule)
	first := s.Text(leader.URL(s.Ctx, s.Key("work.web")))
	second := s.Text(startModule(s, v1alpha1.StandardModule).URL(s.Ctx, s.Key("work.web")))
	get(s, first+"/put/a")
	get(s, second+"/put/b")
	s.Contains(get(s, first+"/all")+get(s, second+"/all"), `["a","b"]["a","b"]`)

	s.Apply(kit.ObjectYAML("FlowSignal", "once", "flow: work, node: start"))
	awaitOutput(s, func() string { return fmt.Sprint(held.Load(), count() > 1) }, "1 true")
	// The lease is taken from a leader that lives on.
	s.Kube(
		"patch",
		"lease",
		"dormouse-flow-standard",
		"--type=merge",
		"-p",
		`{"spec":{"holderIdentity":"someone-else","leaseDurationSeconds":9}}`,
	)
	awaitOutput(s, func() string { return fmt.Sprint(cancelled.Load()) }, "1")
	s.Contains(get(s, first+"/all"), `["a","b"]`)
	s.AwaitReady("flowsignal/once", v1alpha1.ReasonSignalDelivered)
	leader.Stop()
	before := count()
	awaitOutput(s, func() string { return fmt.Sprint(count() > before+1) }, "true")
	mu.Lock()
	defer mu.Unlock()
	if distinct := slices.Compact(slices.Sorted(slices.Values(ticks))); len(distinct) != len(ticks) || held.Load() != 2 {
		t.Errorf("the signal fired %d times, and the ticks were %q", held.Load(), ticks)
	}
}

func serveHTTP(s *kit.Space, handler http.HandlerFunc) string {
	server := &http.Server{Addr: sandbox.NextAddress().String() + ":8080", Handler: handler}
	go func() { _ = server.ListenAndServe() }()
	s.T.Cleanup(func() { _ = server.Close() })
	return "http://" + server.Addr
}

func TestFlowSignalsTracesAndTrackers(t *testing.T) {
	s := shared(t)
	s.Kube("create", "secret", "generic", "vault", "--from-literal=key=hidden-value")
	s.Apply(kit.ObjectYAML("FlowSignal", "early", "flow: sum, node: start, data: {context: '[1]'}"))
	s.AwaitReady("flowsignal/early", v1alpha1.ReasonFlowNotFound)
	applyFlow(s, "sum", `secrets: [vault], nodes: [{name: start, component: signal}, {name: parse, component: json_decode},
		{name: add, component: js_eval, settings: {script: "return input.reduce((a, b) => a + b)"}}, {name: show, component: display}, {name: log, component: debug}], edges: [
		{from: start:out, to: parse:request, configuration: {encoded: "{{$}}", context: "[[secret:vault/key]]"}},
		{from: parse:response, to: add:request, configuration: {inputData: "{{$.decoded}}"}}, {from: parse:response, to: log:in, configuration: "{{$}}"},
		{from: add:response, to: show:in, configuration: {text: "sum {{$.outputData}}"}}]`)
	replica := startModule(s, v1alpha1.StandardModule)
	s.AwaitReady("flowsignal/early", v1alpha1.ReasonSignalDelivered)
	s.AwaitField("flownode/sum.show", ".status.metadata.text", "sum 1")
	s.AwaitText("flowsignal/early", ".metadata.annotations", "Succeeded")
	backup := s.Kube("get", "flowsignal/early", "-o", "json")
	s.Kube("delete", "flowsignal/early")
	s.Text(s.Kubectl(s.Ctx, backup, "create", "-f", "-"))
	s.AwaitReady("flowsignal/early", v1alpha1.ReasonSignalDelivered, "before it was restored")
	s.Must(s.FieldIs("flowsignal/early", ".status.runID", "")())
	s.Apply(kit.ObjectYAML("FlowSignal", "early", "flow: sum, node: start, data: {context: '[1,2]'}, nonce: again, ttlAfterFinished: 1s"))
	s.AwaitField("flownode/sum.show", ".status.metadata.text", "sum 3")
	s.Gone("early", &v1alpha1.FlowSignal{})

	_, err := s.Run("flow", "send", "sum", "--data", `"{"`)
	s.Refused(err, "node parse", "not JSON")
	_, err = s.Run("flow", "send", "sum", "--data", "[12345678901234567890123]")
	s.Refused(err, "would round 12345678901234567890123")
	s.Contains(s.Text(s.Run("flow", "runs", "sum", "--failed")), "Failed", "node parse")
	s.Text(s.Run("flow", "trace", "sum", "--capture=1h"))
	awaitOutput(s, func() string {
		sent := strings.Fields(s.Text(s.Run("flow", "send", "sum", "--data", `"[20,22]"`)))
		return said(s, "flow", "trace", "sum", sent[1][:12])()
	}, `{"text":"sum 42"}`, `"context":"***"`)
	log, err := os.ReadFile(replica.Log())
	visible := s.Text(string(log), err) + s.Text(s.Run("flow", "runs", "sum", "-o", "json")) +
		s.Kube("get", "flows,flownodes,flowsignals,events", "-o", "yaml")
	s.Contains(visible, `"decoded":[20,22]`)
	if strings.Contains(visible, "hidden-value") {
		t.Errorf("the secret shows in:\n%s", visible)
	}
	s.Apply(kit.ObjectYAML("FlowTracker", "brief", "flow: sum, duration: 1s"))
	s.Gone("brief", &v1alpha1.FlowTracker{})
}

func TestFiringASignalAgainLeavesItsRunAlone(t *testing.T) {
	s := shared(t)
	var begun atomic.Int32
	sink := serveHTTP(s, func(_ http.ResponseWriter, request *http.Request) {
		begun.Add(1)
		if request.URL.Path == "/hold" {
			<-request.Context().Done()
		}
	})
	applyFlow(s, "work", `nodes: [{name: start, component: signal}, {name: call, component: http_client}],
		edges: [{from: start:out, to: call:request, configuration: {url: "`+sink+`/{{$}}", timeout: 600}}]`)
	startModule(s, v1alpha1.StandardModule)
	s.Apply(kit.ObjectYAML("FlowSignal", "twice", "flow: work, node: start, data: {context: hold}"))
	awaitOutput(s, func() string { return fmt.Sprint(begun.Load()) }, "1")
	first := s.Text(s.Field("flowsignal/twice", ".status.runID"))
	s.Apply(kit.ObjectYAML("FlowSignal", "twice", "flow: work, node: start, data: {context: pass}, nonce: again"))
	s.AwaitField("flowsignal/twice", ".status.processedNonce", "again")
	s.Kube("delete", "flowsignal", "twice")
	awaitOutput(s, said(s, "flow", "trace", "work", first), "cancelled: its signal was deleted")
}

func TestAFlowActsAsItsOwnAccount(t *testing.T) {
	s := shared(t)
	const graph = `nodes: [{name: start, component: signal}, {name: apply, component: kube_apply}, {name: wait, component: kube_wait}, {name: list, component: kube_get},
		{name: delete, component: kube_delete}, {name: gone, component: kube_wait}, {name: listed, component: display}, {name: seen, component: kv, settings: {primaryKey: type}},
		{name: watch, component: kube_watch, settings: {apiVersion: v1, kind: ConfigMap, labelSelector: by=flow}}], edges: [
		{from: start:out, to: apply:request, configuration: {object: {apiVersion: v1, kind: ConfigMap, metadata: {name: made, labels: {by: flow}}, data: {say: "{{$}}"}}}},
		{from: apply:result, to: wait:request, configuration: {apiVersion: v1, kind: ConfigMap, name: made, until: "$.data.say == 'hi'"}},
		{from: wait:result, to: list:request, configuration: {apiVersion: v1, kind: ConfigMap, labelSelector: by=flow}},
		{from: list:result, to: delete:request, configuration: {apiVersion: v1, kind: ConfigMap, name: "{{$.items[0].metadata.name}}", context: "{{$.items[0].data.say}}"}},
		{from: delete:result, to: gone:request, configuration: {apiVersion: v1, kind: ConfigMap, name: made, until: "$ == null", context: "{{$.context}}"}},
		{from: gone:result, to: listed:in, configuration: {text: "{{$.context}}"}}, {from: watch:event, to: seen:store, configuration: {document: {type: "{{$.type}}"}}}]`
	applyFlow(s, "kube", graph)
	startModule(s, v1alpha1.StandardModule)
	s.AwaitReady("flow/kube", v1alpha1.ReasonNodeFailing, "node watch", s.Name+`:default" cannot list`)
	_, err := s.Run("flow", "send", "kube", "--data", `"hi"`)
	s.Refused(err, "node apply", s.Name+`:default" cannot patch`, "serviceAccountName")

	s.Kube("create", "serviceaccount", "robot")
	s.Kube("create", "rolebinding", "robot", "--clusterrole=edit", "--serviceaccount="+s.Name+":robot")
	applyFlow(s, "kube", "serviceAccountName: robot, "+graph)
	s.Eventually(func() error {
		_, err := s.Run("flow", "send", "kube", "--data", `"hi"`)
		return errors.Join(err, s.FieldIs("flownode/kube.seen", ".status.metadata.DELETED", `{"type":"DELETED"}`)())
	})
	s.AwaitField("flownode/kube.listed", ".status.metadata.text", "hi")
}

func TestAFlowGivesItsAuthorNothingElse(t *testing.T) {
	s := shared(t)
	author := userWith(s, "author",
		"{apiGroups: [dormouse.dev], resources: [applications, flows, flowmodules, flowsignals], verbs: [list, create, patch]}")
	editor := userWith(s, "editor", "edit")
	for _, c := range [][3]string{
		{"Flow", "nodes: [{name: a, component: http_server, expose: {port: 81}}]", ""},
		{"Flow", "serviceAccountName: deployer", "service account deployer"},
		{"Flow", "secrets: [vault]", "Secrets that you cannot read"},
		{"Flow", "nodes: [{name: a, component: http_server, expose: {ingress: {host: a.example.com}}}]", "create on ingresses"},
		{"FlowModule", "image: mine", "only those who can may set one up"},
		{"FlowSignal", "flow: a, node: b", ""},
		{"FlowSignal", "flow: a, node: b, port: request", "only to the port _control"},
	} {
		object := kit.ObjectYAML(c[0], "tried", c[1])
		if err := kit.ApplyYAML(s.Ctx, author, s.Name, object, client.DryRunAll); c[2] == "" {
			s.Must(err)
		} else {
			s.Refused(err, c[2])
		}
		s.Eventually(func() error { return kit.ApplyYAML(s.Ctx, editor, s.Name, object, client.DryRunAll) })
	}
	s.Refused(
		kit.ApplyYAML(s.Ctx, author, s.Name, kit.ObjectYAML("FlowModule", "standard", "store: {url: 'nats://elsewhere'}")),
		"only those who can",
	)
	s.Refused(kit.ApplyYAML(s.Ctx, editor, s.Name, kit.ObjectYAML("FlowModule", "standard", "image: mine")),
		"except for the module standard")
	s.Refused(
		kit.ApplyYAML(s.Ctx, editor, s.Name, kit.ObjectYAML("FlowNode", "a.b", "flow: a, node: b, module: c, component: d")),
		"forbidden",
	)
}

func TestDurableRunsSurviveKills(t *testing.T) {
	s := shared(t)
	rig, err := plane.StartDurableRig(s.Ctx, s.Name, false)
	s.Must(err)
	defer rig.Stop()
	s.AwaitField("persistentvolumeclaim/"+names.Store, ".spec.resources.requests.storage", "1Gi")
	s.Must(rig.Submit(s.Ctx, 600, len(rig.Processes)))
	if lost, _ := rig.Await(s.Ctx); lost > 0 {
		t.Errorf("%d accepted runs were lost", lost)
	}
}

func TestAFailedDurableRunIsRetriedFromWhereItFailed(t *testing.T) {
	s := shared(t)
	var calls atomic.Int32
	sink := serveHTTP(s, func(http.ResponseWriter, *http.Request) { calls.Add(1) })
	external := store.Server{Dir: t.TempDir(), Host: sandbox.NextAddress().String(), Port: names.StorePort}
	spec := func(text string) string {
		return `durable: true, nodes: [{name: start, component: signal}, {name: call, component: http_client}, {name: show, component: display}], edges: [
			{from: start:out, to: call:request, configuration: {url: "` + sink +
			`", context: "{{$}}"}}, {from: call:response, to: show:in, configuration: {text: "` + text + `"}}]`
	}
	s.Apply(kit.ObjectYAML("FlowModule", "standard", "store: {url: 'nats://"+external.Host+"'}"))
	applyFlow(s, "job", spec("{{'id ' + $.context}}"))
	replica := startModule(s, v1alpha1.StandardModule)
	s.AwaitReady("flow/job", v1alpha1.ReasonStoreUnavailable, "does not answer")
	var serving sync.WaitGroup
	serving.Go(func() { _ = external.Run(s.Ctx) })
	t.Cleanup(serving.Wait)
	s.AwaitReady("flow/job", v1alpha1.ReasonFlowRunning)
	s.Gone(names.Store, &corev1.Service{})

	s.Contains(s.Text(s.Run("flow", "send", "job", "--data", "9007199254740993")), "is stored")
	awaitOutput(s, said(s, "flow", "runs", "job"), "can be retried")
	replica.Stop()
	s.Must(replica.Start(s.Ctx))
	var listed struct{ Runs []trace.Run }
	s.Must(json.Unmarshal([]byte(s.Text(s.Run("flow", "runs", "job", "--failed", "-o", "json"))), &listed))
	s.Contains(fmt.Sprint(len(listed.Runs), listed.Runs[0].Failures), "1 [node show", "+ does not take")
	applyFlow(s, "job", spec("id {{$.context}}"))
	s.AwaitField("flow/job", ".status.runningGeneration", "2")
	s.Contains(s.Text(s.Run("flow", "retry", "job", listed.Runs[0].ID)), "1 step queued again")
	s.AwaitField("flownode/job.show", ".status.metadata.text", "id 9007199254740993")
	awaitOutput(s, said(s, "flow", "runs", "job"), "Succeeded after retry")
	if _, err := s.Run("flow", "retry", "job", listed.Runs[0].ID); err == nil || calls.Load() != 1 {
		t.Errorf("the step before ran %d times, and a second retry gave %v", calls.Load(), err)
	}
}
