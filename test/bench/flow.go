//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/packaging/programs"
	"dormouse.dev/dormouse/test/internal/kit"
)

const (
	flowRounds         = 5
	durableRuns, kills = 10_000, 20
)

var taskset = programs.Program{Name: "taskset", Debian: "util-linux"}

// flowEngine is one of the two that are compared.
type flowEngine struct {
	// urls has one address for each way in which it can do the same work. The fastest counts.
	urls []string
	pid  int
}

// fastestAt returns a measure that gives an engine's highest rate.
func fastestAt(measure func(url string) (float64, error)) func(flowEngine) (float64, error) {
	return func(e flowEngine) (best float64, _ error) {
		for _, url := range e.urls {
			rate, err := measure(url)
			if err != nil {
				return 0, err
			}
			best = max(best, rate)
		}
		return best, nil
	}
}

// onOneCore returns the start of a command line that confines a program to the last core.
func onOneCore(tools *kit.Tools, command ...string) []string {
	return append([]string{tools.Path(taskset), "--cpu-list", strconv.Itoa(runtime.NumCPU() - 1)}, command...)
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
	sink, err := serveSink(ctx)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(plane.NewNamespace(ctx, namespace), kit.ApplyYAML(ctx, plane, namespace, benchFlowYAML(sink))); err != nil {
		return nil, err
	}
	module, err := plane.StartModule(ctx, namespace, v1alpha1.StandardModule, onOneCore(plane.Tools, plane.Dormouse, "module")...)
	if err != nil {
		return nil, err
	}
	defer module.Stop()
	url, err := module.URL(ctx, client.ObjectKey{Namespace: namespace, Name: "bench.web"})
	if err != nil {
		return nil, err
	}
	ours := flowEngine{urls: []string{url}, pid: module.PID()}
	theirs, stop, err := startNodeRED(ctx, plane, sink)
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
		{"chain", "_per_s", flowRounds, atLeast(8), fastestAt(func(url string) (float64, error) { return loadChain(ctx, url) })},
		{"http", "_per_s", flowRounds, atLeast(6), fastestAt(func(url string) (float64, error) { return loadRoute(ctx, plane.Tools, url) })},
		{"webhook", "_per_s", flowRounds, nil, fastestAt(func(url string) (float64, error) { return loadWebhook(ctx, url) })},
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

func durableFlows(ctx context.Context, plane *kit.Plane) ([]figure, error) {
	const namespace = "durable"
	if err := plane.NewNamespace(ctx, namespace); err != nil {
		return nil, err
	}
	rig, err := plane.StartDurableRig(ctx, namespace, false)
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
