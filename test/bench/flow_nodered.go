//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"dormouse.dev/dormouse/internal/packaging/programs"
	"dormouse.dev/dormouse/test/internal/kit"
	"dormouse.dev/dormouse/test/internal/sandbox"
)

const nodeREDVersion = "4.1.18"

var (
	nodeJS = programs.Program{Name: "node", Conda: "nodejs"}
	npm    = programs.Program{Name: "npm", Conda: "nodejs"}
)

func nodeREDDir() (string, error) {
	cache, err := programs.CacheDir()
	return filepath.Join(cache, "node-red-"+nodeREDVersion), err
}

func installNodeRED(ctx context.Context, tools *kit.Tools) error {
	dir, err := nodeREDDir()
	// npm writes this last.
	if _, missing := os.Stat(filepath.Join(dir, "package-lock.json")); err != nil || missing == nil {
		return err
	}
	fmt.Fprintln(os.Stderr, "installing Node-RED into", dir)
	install := tools.Command(
		ctx,
		npm,
		"install",
		"--prefix",
		dir,
		"--ignore-scripts",
		"--no-audit",
		"--no-fund",
		"node-red@"+nodeREDVersion,
	)
	install.Env = append(install.Env, "PATH="+filepath.Dir(tools.Path(nodeJS))+":"+os.Getenv("PATH"))
	_, err = kit.Output(install)
	return err
}

// nodeREDWays are the two quick ways to reshape a message in Node-RED. Its expressions, and its rule move, are slower than
// either. Each way is served under a path of that name.
var nodeREDWays = []string{"rules", "functions"}

// nodeREDFlow collects the nodes of one way.
type nodeREDFlow struct {
	way   string
	nodes []string
}

// add adds a node, with one wire from each output.
func (f *nodeREDFlow) add(id, kind, fields string, next ...string) {
	var wires []string
	for _, to := range next {
		wires = append(wires, `["`+f.way+to+`"]`)
	}
	f.nodes = append(f.nodes,
		fmt.Sprintf(`{"id":%q,"type":%q,"z":"tab","x":1,"y":1,%s,"wires":[%s]}`, f.way+id, kind, fields, strings.Join(wires, ",")))
}

func (f *nodeREDFlow) function(id, code string, next ...string) {
	f.add(id, "function", fmt.Sprintf(`"outputs":%d,"func":%q`, len(next), code), next...)
}

// reshape renames one field of the payload, and sets another to a number or a boolean. The other fields stay where they are.
func (f *nodeREDFlow) reshape(id, from, to, field, constant, kind, next string) {
	if f.way == "functions" {
		f.function(id, fmt.Sprintf("const p = msg.payload; p.%s = p.%s; delete p.%[2]s; p.%s = %s; return msg", to, from, field, constant), next)
		return
	}
	f.add(id, "change", fmt.Sprintf(`"rules":[{"t":"set","p":"payload.%s","pt":"msg","to":"payload.%s","tot":"msg"},
		{"t":"delete","p":"payload.%[2]s","pt":"msg"},{"t":"set","p":"payload.%s","pt":"msg","to":%q,"tot":%q}]`, to, from, field, constant, kind), next)
}

func (f *nodeREDFlow) choose(id, property string, values []string, next ...string) {
	var rules []string
	for _, value := range values {
		rules = append(rules, fmt.Sprintf(`{"t":"eq","v":%q,"vt":"str"}`, value))
	}
	f.add(id, "switch", fmt.Sprintf(`"property":%q,"propertyType":"msg","checkall":"false","outputs":%d,"rules":[%s]`,
		property, len(rules), strings.Join(rules, ",")), next...)
}

// build does the work of benchFlowYAML.
func (f *nodeREDFlow) build(sink string) {
	f.add("get", "http in", `"url":"/`+f.way+`/route","method":"get"`, "shape")
	f.reshape("shape", "name", "who", "seen", "true", "bool", "route")
	f.choose("route", "payload.kind", []string{"a", "b"}, "refuse", "reply")
	f.add("refuse", "http response", `"statusCode":"400"`)
	f.add("reply", "http response", `"statusCode":"200"`)

	// One chain serves objects of every size.
	f.add("post", "http in", `"url":"/`+f.way+`/chain:size","method":"post"`, "split")
	f.add("split", "split", `"splt":"\\n","spltType":"str","arraySplt":1,"arraySpltType":"len","property":"payload"`, "s1")
	for stage := 1; stage <= chainLength; stage++ {
		next := fmt.Sprint("s", stage+1)
		if stage == chainLength {
			next = "join"
		}
		f.reshape(fmt.Sprint("s", stage), chainField(stage-1), chainField(stage), "stage", fmt.Sprint(stage), "num", next)
	}
	f.add("join", "join", `"mode":"auto"`, "last")
	f.add("last", "change", fmt.Sprintf(`"rules":[{"t":"set","p":"payload","pt":"msg","to":"payload[%d]","tot":"msg"}]`, chainBatch-1), "reply")

	// No built-in node checks a signature, so both ways do that in a function.
	verify := fmt.Sprintf(`const crypto = global.get("crypto");
		const want = Buffer.from("sha256=" + crypto.createHmac("sha256", %q).update(msg.payload).digest("hex"));
		const given = Buffer.from(msg.req.headers["x-hub-signature-256"] ?? "");
		if (given.length !== want.length || !crypto.timingSafeEqual(given, want)) return [null, msg];`, webhookKey)
	f.add("hook", "http in", `"url":"/`+f.way+`/hook","method":"post","skipBodyParsing":true`, "verify")
	f.add("unsigned", "http response", `"statusCode":"401"`)
	f.add("notify", "http request", fmt.Sprintf(`"method":"POST","ret":"txt","persist":true,"url":%q`, sink), "reply")
	if f.way == "functions" {
		f.function("verify", verify+`const event = JSON.parse(msg.payload);
			msg.payload = {number: event.number, author: event.sender.login};
			return event.action === "opened" ? [msg, null] : null`, "notify", "unsigned")
		return
	}
	f.function("verify", verify+"msg.payload = msg.payload.toString(); return [msg, null]", "decode", "unsigned")
	f.add("decode", "json", `"property":"payload","action":"obj"`, "action")
	f.choose("action", "payload.action", []string{"opened"}, "notice")
	f.add("notice", "change", `"rules":[{"t":"set","p":"notice.number","pt":"msg","to":"payload.number","tot":"msg"},
		{"t":"set","p":"notice.author","pt":"msg","to":"payload.sender.login","tot":"msg"},
		{"t":"set","p":"payload","pt":"msg","to":"notice","tot":"msg"}]`, "notify")
}

func nodeREDFlows(sink string) string {
	nodes := []string{`{"id":"tab","type":"tab"}`}
	for _, way := range nodeREDWays {
		flow := &nodeREDFlow{way: way}
		flow.build(sink)
		nodes = append(nodes, flow.nodes...)
	}
	return "[" + strings.Join(nodes, ",\n") + "]"
}

// startNodeRED runs it with its editor off.
func startNodeRED(ctx context.Context, plane *kit.Plane, sink string) (_ flowEngine, stop func(), err error) {
	installed, err := nodeREDDir()
	home := plane.Dir.Path("node-red")
	address := sandbox.NextAddress().String()
	settings := fmt.Sprintf(`module.exports = {uiHost: %q, uiPort: 1880, httpAdminRoot: false, flowFile: "flows.json", credentialSecret: false,
		functionGlobalContext: {crypto: require("crypto")},
		telemetry: {enabled: false, updateNotification: false}, logging: {console: {level: "warn"}}}`, address)
	if err := errors.Join(err, os.Mkdir(home, 0o755), os.WriteFile(filepath.Join(home, "settings.js"), []byte(settings), 0o644),
		os.WriteFile(filepath.Join(home, "flows.json"), []byte(nodeREDFlows(sink)), 0o644)); err != nil {
		return flowEngine{}, nil, err
	}
	command := onOneCore(
		plane.Tools,
		plane.Path(nodeJS),
		filepath.Join(installed, "node_modules/node-red/red.js"),
		"--userDir",
		home,
		"--settings",
		filepath.Join(home, "settings.js"),
	)
	server := plane.Group.Start("node-red", command[0], command[1:]...)
	var engine flowEngine
	for _, way := range nodeREDWays {
		engine.urls = append(engine.urls, "http://"+address+":1880/"+way)
	}
	ctx, cancel := context.WithTimeout(ctx, kit.Timeout)
	defer cancel()
	err = plane.Group.Await(ctx, "Node-RED", func(ctx context.Context) error {
		_, err := kit.Fetch(ctx, http.DefaultClient, http.MethodGet, engine.urls[0]+routeQuery)
		return err
	})
	engine.pid = server.PID()
	return engine, server.Stop, err
}
