//go:build linux

// Command bench runs one benchmark: go run ./test/bench NAME. It sets up all that
// it needs, prints a table, and ends with one line of JSON that holds the figures.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math"
	"os"
	"os/signal"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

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
	"converge":    {run: applications.converge},
	"android":     {run: android, programs: []programs.Program{kit.ADB}},
	"proxy":       {run: proxy, programs: []programs.Program{kit.HAProxy, kit.Wrk}},
	"flow":        {run: flow, programs: []programs.Program{kit.Wrk, nodeJS, npm, taskset}, install: installNodeRED},
	"scale":       {run: scale},
	"vm":          {run: vm, programs: []programs.Program{kit.Nsenter}, needsGuests: true},
	"wake":        {run: onCluster(wake, onlyApplications), needsNode: true},
	"race":        {run: onCluster(race, onlyApplications), needsNode: true},
	"environment": {run: onCluster(environment, onlyApplications), needsNode: true},
	"database":    {run: onCluster(database, onlyApplications), programs: []programs.Program{kit.Postgres, kit.Busybox}, needsNode: true},
	"devenv":      {run: onCluster(devenv), needsNode: true},
	"chaos":       {run: onCluster(chaos, kit.AndroidValues...), programs: []programs.Program{kit.ADB, kit.Busybox}, needsNode: true},
}

// figure is one result. Most have no target, and are there to explain those that do.
type figure struct {
	key    string
	value  float64
	target *target
}

type target struct {
	bound   float64
	atLeast bool
}

func atMost(bound float64) *target  { return &target{bound: bound} }
func atLeast(bound float64) *target { return &target{bound: bound, atLeast: true} }

func (f figure) verdict() string {
	if f.target == nil {
		return "\t"
	}
	text := fmt.Sprintf("at most %g", f.target.bound)
	met := f.value <= f.target.bound
	if f.target.atLeast {
		text = fmt.Sprintf("at least %g", f.target.bound)
		met = f.value >= f.target.bound
	}
	if met {
		return text + "\tmet"
	}
	return text + "\tMISSED"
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
	if !known || *faultCount < 1 {
		return fmt.Errorf("usage: go run ./test/bench [-seed N] [-faults N] %s", strings.Join(slices.Sorted(maps.Keys(benchmarks)), "|"))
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
	tools.Dormouse, err = unpack(tools.Dormouse)
	if err != nil {
		return err
	}
	figures, err := chosen.run(ctx, tools)
	if err != nil {
		return err
	}

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	values := map[string]float64{}
	fmt.Fprintln(table, "KEY\tVALUE\tTARGET\t")
	for _, f := range figures {
		values[f.key] = math.Round(f.value*1000) / 1000
		fmt.Fprintf(table, "%s\t%g\t%s\n", f.key, values[f.key], f.verdict())
	}
	return errors.Join(table.Flush(), json.NewEncoder(os.Stdout).Encode(values))
}

func onCluster(
	run func(context.Context, *kit.Cluster) ([]figure, error),
	values ...string,
) func(context.Context, *kit.Tools) ([]figure, error) {
	return func(ctx context.Context, tools *kit.Tools) (_ []figure, err error) {
		cluster, err := kit.StartCluster(ctx, tools)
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

// alternate measures ours, theirs, theirs, ours, and so on, so that neither always goes first.
func alternate[Side any](rounds int, ours, theirs Side, measure func(Side) (float64, error)) (samples [2][]float64, err error) {
	for turn := range 2 * rounds {
		side := (turn + 1) / 2 % 2
		sample, err := measure([]Side{ours, theirs}[side])
		if err != nil {
			return samples, err
		}
		samples[side] = append(samples[side], sample)
	}
	return samples, nil
}

func median(samples []float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}
