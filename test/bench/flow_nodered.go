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

// nodeREDFlows does the work of benchFlowYAML with plain rules, which are much faster than Node-RED's expressions.
func nodeREDFlows() string {
	nodes := []string{`{"id":"tab","type":"tab"}`}
	add := func(id, kind, fields string, next ...string) {
		var wires []string
		for _, to := range next {
			wires = append(wires, `["`+to+`"]`)
		}
		nodes = append(
			nodes,
			fmt.Sprintf(`{"id":%q,"type":%q,"z":"tab","x":1,"y":1,%s,"wires":[%s]}`, id, kind, fields, strings.Join(wires, ",")),
		)
	}
	// A set and a delete are quicker than the rule move, which goes through a temporary field.
	reshape := func(from, to, field, constant, kind string) string {
		rules := []string{
			fmt.Sprintf(`{"t":"set","p":"payload.%s","pt":"msg","to":"payload.%s","tot":"msg"}`, to, from),
			fmt.Sprintf(`{"t":"delete","p":"payload.%s","pt":"msg"}`, from),
			fmt.Sprintf(`{"t":"set","p":"payload.%s","pt":"msg","to":%q,"tot":%q}`, field, constant, kind),
		}
		return `"rules":[` + strings.Join(rules, ",") + "]"
	}
	add("get", "http in", `"url":"/route","method":"get"`, "shape")
	add("shape", "change", reshape("name", "who", "seen", "true", "bool"), "route")
	add("route", "switch",
		`"property":"payload.kind","propertyType":"msg","checkall":"false","outputs":2,"rules":[{"t":"eq","v":"a","vt":"str"},{"t":"eq","v":"b","vt":"str"}]`,
		"refuse", "reply")
	add("refuse", "http response", `"statusCode":"400"`)
	add("reply", "http response", `"statusCode":"200"`)

	add("post", "http in", `"url":"/chain","method":"post"`, "split")
	add("split", "split", `"splt":"\\n","spltType":"str","arraySplt":1,"arraySpltType":"len","property":"payload"`, "s1")
	for stage := 1; stage <= chainLength; stage++ {
		next := fmt.Sprint("s", stage+1)
		if stage == chainLength {
			next = "join"
		}
		add(fmt.Sprint("s", stage), "change", reshape(chainField(stage-1), chainField(stage), "stage", fmt.Sprint(stage), "num"), next)
	}
	add("join", "join", `"mode":"auto"`, "last")
	add(
		"last",
		"change",
		fmt.Sprintf(`"rules":[{"t":"set","p":"payload","pt":"msg","to":"payload[%d]","tot":"msg"}]`, chainBatch-1),
		"reply",
	)
	return "[" + strings.Join(nodes, ",\n") + "]"
}

// startNodeRED runs it with its editor off.
func startNodeRED(ctx context.Context, plane *kit.Plane) (_ flowEngine, stop func(), err error) {
	installed, err := nodeREDDir()
	home := plane.Dir.Path("node-red")
	address := sandbox.NextAddress().String()
	settings := fmt.Sprintf(`module.exports = {uiHost: %q, uiPort: 1880, httpAdminRoot: false, flowFile: "flows.json", credentialSecret: false,
		telemetry: {enabled: false, updateNotification: false}, logging: {console: {level: "warn"}}}`, address)
	if err := errors.Join(err, os.Mkdir(home, 0o755), os.WriteFile(filepath.Join(home, "settings.js"), []byte(settings), 0o644),
		os.WriteFile(filepath.Join(home, "flows.json"), []byte(nodeREDFlows()), 0o644)); err != nil {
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
	url := "http://" + address + ":1880"
	ctx, cancel := context.WithTimeout(ctx, kit.Timeout)
	defer cancel()
	err = plane.Group.Await(ctx, "Node-RED", func(ctx context.Context) error {
		_, err := kit.Fetch(ctx, http.DefaultClient, http.MethodGet, url+routeQuery)
		return err
	})
	return flowEngine{url: url, pid: server.PID()}, server.Stop, err
}
