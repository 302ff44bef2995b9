//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/packaging/programs"
	"dormouse.dev/dormouse/test/internal/kit"
)

const (
	chainLength, chainBatch = 10, 1000
	flowRounds              = 5
	durableRuns, kills      = 10_000, 20
	routeQuery              = "/route?kind=b&name=ada"
)

var taskset = programs.Program{Name: "taskset", Debian: "util-linux"}

// flowEngine is one of the two that are compared.
type flowEngine struct {
	url string
	pid int
}

// onOneCore returns the start of a command line that confines a program to the last core.
func onOneCore(tools *kit.Tools, command ...string) []string {
	return append([]string{tools.Path(taskset), "--cpu-list", strconv.Itoa(runtime.NumCPU() - 1)}, command...)
}

// chainField is the name that the object's one text field has after a stage.
func chainField(stage int) string { return []string{"name", "label"}[stage%2] }

func benchFlowYAML() string {
	nodes := `{name: web, component: http_server, settings: {routes: [{name: chain, method: POST, path: /chain}, {name: route, method: GET, path: /route}]}},
		{name: parse, component: json_decode}, {name: split, component: split}, {name: join, component: collect}, {name: shape, component: modify}, {name: route, component: router}`
	edges := `{from: web:request_route, to: shape:in, configuration: {context: {kind: "{{$.requestParams.kind[0]}}", who: "{{$.requestParams.name[0]}}", seen: true}}},
		{from: shape:out, to: route:input, configuration: {context: "{{$}}", conditions: [{route: A, condition: "{{$.kind == 'a'}}"}, {route: B, condition: "{{$.kind == 'b'}}"}]}},
		{from: route:out_a, to: web:response, configuration: {statusCode: 400}}, {from: route:out_b, to: web:response, configuration: {body: "{{$}}"}},
		{from: web:request_chain, to: parse:request, configuration: {encoded: "{{$.body}}"}}, {from: parse:response, to: split:in, configuration: {array: "{{$.decoded}}"}},
		{from: join:response, to: web:response, configuration: {body: "{{$.items[-1]}}"}}`
	from, item := "split", "$.item"
	for stage := 1; stage <= chainLength; stage++ {
		nodes += fmt.Sprintf(", {name: s%d, component: modify}", stage)
		edges += fmt.Sprintf(
			`, {from: "%s:out", to: "s%d:in", configuration: {context: {id: "{{%s.id}}", %s: "{{%[3]s.%[5]s}}", stage: %[2]d, index: "{{$.index}}", total: "{{$.total}}"}}}`,
			from, stage, item, chainField(stage), chainField(stage-1))
		from = fmt.Sprint("s", stage)
		item = "$"
	}
	edges += `, {from: "` + from + `:out", to: join:item, configuration: {item: "{{$}}", index: "{{$.index}}", total: "{{$.total}}"}}`
	return kit.ObjectYAML("Flow", "bench", "nodes: ["+nodes+"], edges: ["+edges+"]")
}

func flow(ctx context.Context, tools *kit.Tools) ([]figure, error) {
	plane, err := kit.StartPlane(ctx, tools, false)
	if err != nil {
		return nil, err
	}
	defer plane.Stop()
	if _, err := plane.StartController(ctx); err != nil {
		return nil, err
	}
	compared, err := compareFlows(ctx, plane)
	if err != nil {
		return nil, err
	}
	durable, err := durableFlows(ctx, plane)
	return append(compared, durable...), err
}

func compareFlows(ctx context.Context, plane *kit.Plane) ([]figure, error) {
	const namespace = "compared"
	if err := errors.Join(plane.NewNamespace(ctx, namespace), kit.ApplyYAML(ctx, plane, namespace, benchFlowYAML())); err != nil {
		return nil, err
	}
	module, err := plane.StartModule(ctx, namespace, v1alpha1.StandardModule, onOneCore(plane.Tools, plane.Dormouse, "module")...)
	if err != nil {
		return nil, err
	}
	defer module.Stop()
	ours := flowEngine{pid: module.PID()}
	ours.url, err = module.URL(ctx, client.ObjectKey{Namespace: namespace, Name: "bench.web"})
	if err != nil {
		return nil, err
	}
	theirs, stop, err := startNodeRED(ctx, plane)
	if err != nil {
		return nil, err
	}
	defer stop()

	var figures []figure
	for _, load := range []struct {
		name, unit string
		rounds     int
		target     *target
		measure    func(flowEngine) (float64, error)
	}{
		{"chain", "_per_s", flowRounds, atLeast(8), func(e flowEngine) (float64, error) { return e.chain(ctx) }},
		{"http", "_per_s", flowRounds, atLeast(6), func(e flowEngine) (float64, error) { return e.route(ctx, plane.Tools) }},
		{"rss", "_mib", 1, atMost(0.5), func(e flowEngine) (float64, error) { return kit.Memory(e.pid, "RssAnon") }},
		{"rss_total", "_mib", 1, nil, func(e flowEngine) (float64, error) { return kit.Memory(e.pid, "VmRSS") }},
	} {
		// The first round is for warming up, which Node's compiler needs.
		samples, err := alternate(load.rounds+1, ours, theirs, load.measure)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", load.name, err)
		}
		a := median(samples[0][1:])
		b := median(samples[1][1:])
		figures = append(
			figures,
			figure{load.name + "_ratio", a / b, load.target},
			figure{key: load.name + load.unit, value: a},
			figure{key: load.name + "_node_red" + load.unit, value: b},
		)
	}
	return figures, nil
}

// chain returns the messages per second that pass all the stages.
func (e flowEngine) chain(ctx context.Context) (float64, error) {
	items := make([]string, chainBatch)
	for i := range items {
		items[i] = fmt.Sprintf(`{"id":%d,"name":"item-%[1]d","stage":0}`, i)
	}
	batch := "[" + strings.Join(items, ",") + "]"
	start := time.Now()
	var passed atomic.Int64
	var senders errgroup.Group
	for range 2 {
		senders.Go(func() (err error) {
			for err == nil && time.Since(start) < loadLength {
				err = e.sendBatch(ctx, batch)
				passed.Add(chainBatch)
			}
			return err
		})
	}
	err := senders.Wait()
	return float64(passed.Load()) / time.Since(start).Seconds(), err
}

func (e flowEngine) sendBatch(ctx context.Context, batch string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url+"/chain", strings.NewReader(batch))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	var last struct {
		ID, Stage int
		Name      string
	}
	body, _ := io.ReadAll(response.Body)
	if json.Unmarshal(body, &last) != nil ||
		last.ID != chainBatch-1 ||
		last.Stage != chainLength ||
		last.Name != fmt.Sprint("item-", last.ID) {
		return fmt.Errorf("%s answered %s: %.200s", e.url, response.Status, body)
	}
	return nil
}

func (e flowEngine) route(ctx context.Context, tools *kit.Tools) (float64, error) {
	body, err := kit.Fetch(ctx, http.DefaultClient, http.MethodGet, e.url+routeQuery)
	fields := strings.Split(strings.Trim(body, "{}"), ",")
	if !slices.Equal(slices.Sorted(slices.Values(fields)), []string{`"kind":"b"`, `"seen":true`, `"who":"ada"`}) {
		return 0, errors.Join(err, fmt.Errorf("%s answered %q", e.url, body))
	}
	return wrkURL(ctx, tools, e.url+routeQuery)
}

func durableFlows(ctx context.Context, plane *kit.Plane) ([]figure, error) {
	const namespace = "durable"
	if err := plane.NewNamespace(ctx, namespace); err != nil {
		return nil, err
	}
	rig, err := plane.StartDurableRig(ctx, namespace)
	if err != nil {
		return nil, err
	}
	defer rig.Stop()
	handover := func(leader *kit.FlowProcess, end func()) (float64, error) {
		var before, now v1alpha1.FlowModule
		key := client.ObjectKey{Namespace: namespace, Name: v1alpha1.StandardModule}
		if err := plane.Get(ctx, key, &before); err != nil {
			return 0, err
		}
		start := time.Now()
		go end()
		err := kit.Eventually(ctx, time.Minute, func() error {
			if err := plane.Get(ctx, key, &now); err != nil || now.Status.Leader == before.Status.Leader {
				return errors.Join(err, errors.New("the leader has not changed"))
			}
			return nil
		})
		elapsed := time.Since(start)
		leader.Stop()
		return elapsed.Seconds(), errors.Join(err, leader.Start(ctx))
	}
	afterKill, killErr := handover(rig.Processes[0], rig.Processes[0].Kill)
	afterStop, stopErr := handover(rig.Processes[1], rig.Processes[1].Stop)

	start := time.Now()
	if err := errors.Join(killErr, stopErr, rig.Submit(ctx, durableRuns, 0)); err != nil {
		return nil, err
	}
	if lost, _ := rig.Await(ctx); lost > 0 {
		return nil, fmt.Errorf("%d runs were lost with no kill", lost)
	}
	rate := durableRuns / time.Since(start).Seconds()
	if err := rig.Submit(ctx, durableRuns, kills); err != nil {
		return nil, err
	}
	lost, repeated := rig.Await(ctx)
	return []figure{
		{"durable_lost", float64(lost), atMost(0)},
		{key: "durable_steps_repeated", value: float64(repeated)},
		{key: "durable_runs_per_s", value: rate},
		{key: "handover_after_kill_s", value: afterKill},
		{key: "handover_after_stop_s", value: afterStop},
	}, nil
}
