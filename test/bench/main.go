//go:build linux

// Command bench runs one benchmark: go run ./test/bench NAME. It sets up all that
// it needs, prints a table, and ends with one line of JSON that holds the figures.
// It then exits with 1 if a figure has missed its target.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"
	"time"

	"dormouse.dev/dormouse/internal/localcluster/state"
	"dormouse.dev/dormouse/internal/packaging/programs"
	"dormouse.dev/dormouse/test/internal/kit"
	"dormouse.dev/dormouse/test/internal/sandbox"
)

// timeLimit bounds every benchmark.
const timeLimit = 45 * time.Minute

const onlyApplications = "--set=families.machines=false,families.devenvs=false"

var (
	seed       = flag.Uint64("seed", 1, "for chaos: the same seed gives the same faults")
	faultCount = flag.Int("faults", 112, "for chaos: how many")
	roundCount = flag.Int("rounds", 5, "for converge, android and console: how many runs of each side")
)

type benchmark struct {
	run      func(context.Context, *kit.Tools) ([]figure, error)
	programs []programs.Program
	// install fetches what is no Program, while there is still a network.
	install func(context.Context, *kit.Tools) error
	// needsNode runs it on the local cluster. Otherwise it runs in a sandbox.
	needsNode bool
	// needsGuests prepares QEMU and the guest image, and makes the sandbox whole.
	needsGuests bool
}

var benchmarks = map[string]benchmark{
	"converge":    {run: converge},
	"android":     {run: android, programs: []programs.Program{kit.ADB}},
	"proxy":       {run: proxy, programs: []programs.Program{kit.HAProxy, kit.Wrk}},
	"flow":        {run: flow, programs: []programs.Program{kit.Wrk, nodeJS, npm, taskset}, install: installNodeRED},
	"console":     {run: console},
	"scale":       {run: scale},
	"vm":          {run: vm, programs: []programs.Program{kit.Nsenter}, needsGuests: true},
	"wake":        {run: onCluster(wake, onlyApplications), needsNode: true},
	"race":        {run: onCluster(race, onlyApplications), needsNode: true},
	"environment": {run: onCluster(environment, onlyApplications), needsNode: true},
	"database":    {run: onCluster(database, onlyApplications), programs: []programs.Program{kit.Postgres, kit.Busybox}, needsNode: true},
	"namespace":   {run: onClusterOf(threeNodes, namespace, onlyApplications), programs: []programs.Program{kit.Helm, kit.Wrk}, needsNode: true},
	"doze":        {run: doze, programs: []programs.Program{kit.Postgres, kit.Busybox, nodeJS}, needsNode: true},
	"preview":     {run: preview, programs: []programs.Program{kit.Helm, kit.Postgres, kit.Busybox}, needsNode: true},
	"devenv":      {run: onCluster(devenv), needsNode: true},
	"chaos":       {run: onCluster(chaos, kit.AndroidValues...), programs: []programs.Program{kit.ADB, kit.Busybox}, needsNode: true},
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run() error {
	flag.Parse()
	chosen, known := benchmarks[strings.Join(flag.Args(), " ")]
	if !known || *faultCount < 1 || *roundCount < 1 {
		names := strings.Join(slices.Sorted(maps.Keys(benchmarks)), "|")
		return fmt.Errorf("usage: go run ./test/bench [-seed N] [-faults N] [-rounds N] %s", names)
	}
	if chosen.needsNode && os.Geteuid() != 0 {
		return errors.New("this benchmark runs pods, so it needs root")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	tools, err := kit.Prepare(ctx, chosen.programs...)
	if err == nil && chosen.install != nil {
		err = chosen.install(ctx, tools)
	}
	if err != nil {
		return err
	}
	if chosen.needsGuests {
		if _, err := kit.PrepareGuests(ctx); err != nil {
			return err
		}
		sandbox.EnterWhole()
	} else if !chosen.needsNode {
		sandbox.Enter()
	}
	figures, err := chosen.run(ctx, tools)
	if err := errors.Join(err, kit.Panics()); err != nil {
		return err
	}
	return report(os.Stdout, figures)
}

func onCluster(
	run func(context.Context, *kit.Cluster) ([]figure, error),
	values ...string,
) func(context.Context, *kit.Tools) ([]figure, error) {
	return onClusterOf(state.Shape{Offline: true}, run, values...)
}

func onClusterOf(
	shape state.Shape,
	run func(context.Context, *kit.Cluster) ([]figure, error),
	values ...string,
) func(context.Context, *kit.Tools) ([]figure, error) {
	return func(ctx context.Context, tools *kit.Tools) (_ []figure, err error) {
		cluster, err := kit.StartClusterOf(ctx, tools, shape)
		if err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, cluster.Stop()) }()
		if _, err := cluster.CLI(ctx, append([]string{"install"}, values...)...); err != nil {
			return nil, err
		}
		return run(ctx, cluster)
	}
}
