//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

const (
	dozeNamespace = "doze"
	dozeSwap      = 24 << 30
	coldRounds    = 5
	dozeRounds    = 26
	restingTime   = 5 * time.Minute
	// throughputWindow is the time over which requests are counted, and recoveryLimit how long full throughput is waited for.
	throughputWindow = 250 * time.Millisecond
	recoveryLimit    = time.Minute
)

// dozeRow has what has been measured of one program.
type dozeRow struct {
	dozingProgram
	ip                     string
	cold, warm, resident   []float64
	awakeMiB, rate, backIn float64
}

type dozeBench struct {
	*kit.Cluster
	from *kit.Client
	rows []*dozeRow
	// podOf has the pod that each Application had when it first dozed, and dozingBegan is when the first did.
	podOf       map[string]types.UID
	dozingBegan time.Time
	// cycles counts the wakes from a doze.
	cycles int
	// swapInRate and swapOutRate are in MiB a second, for all four programs while they doze.
	swapInRate, swapOutRate float64
}

func doze(ctx context.Context, tools *kit.Tools) (_ []figure, err error) {
	cluster, err := kit.StartClusterWithSwap(ctx, tools, dozeSwap)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, cluster.Stop()) }()
	b := &dozeBench{Cluster: cluster, podOf: map[string]types.UID{}}
	for _, step := range []func(context.Context) error{b.setUp, b.wakeCold, b.runAwake, b.rest, b.recoverThroughput, b.wakeWarm} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	b.printRows()
	crowd, err := b.crowd(ctx)
	if err != nil {
		return nil, err
	}
	disturbed, err := b.disturbances(ctx)
	return slices.Concat(b.figures(), crowd, disturbed), err
}

func (b *dozeBench) setUp(ctx context.Context) (err error) {
	if _, err := b.CLI(ctx, "install", onlyApplications); err != nil {
		return err
	}
	if err := errors.Join(loadDozingPrograms(ctx, b.Cluster), b.NewNamespace(ctx, dozeNamespace)); err != nil {
		return err
	}
	b.from, err = b.NewClient(ctx, dozeNamespace, nil)
	if err != nil {
		return err
	}
	for _, program := range dozingPrograms {
		row := &dozeRow{dozingProgram: program}
		b.rows = append(b.rows, row)
		if err := kit.ApplyYAML(ctx, b, dozeNamespace, program.manifest(program.name, "never")); err != nil {
			return err
		}
		row.ip, err = b.addressOf(ctx, program.name, program.port)
		if err == nil && program.isDatabase() {
			err = kit.Eventually(ctx, time.Minute, func() error { return fillTable(ctx, b.from, row.ip) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (b *dozeBench) addressOf(ctx context.Context, name string, port int) (string, error) {
	if err := b.await(ctx, name, func(app *v1alpha1.Application) bool { return app.Status.State.Serves() }); err != nil {
		return "", err
	}
	if err := b.from.AwaitAddress(ctx, fmt.Sprint(name, ":", port)); err != nil {
		return "", err
	}
	return b.from.Resolve(ctx, name)
}

func (b *dozeBench) await(ctx context.Context, name string, check func(*v1alpha1.Application) bool) error {
	_, err := b.AwaitApp(ctx, client.ObjectKey{Namespace: dozeNamespace, Name: name}, 3*time.Minute, check)
	return err
}

// wakeCold leaves the page cache as it is, which is the best case for a pod's start.
func (b *dozeBench) wakeCold(ctx context.Context) error {
	for range coldRounds {
		for _, row := range b.rows {
			if _, err := b.CLI(ctx, "sleep", "-n", dozeNamespace, row.name); err != nil {
				return err
			}
			seconds, err := row.firstByte(ctx, b.from, row.ip)
			if err := errors.Join(err, b.await(ctx, row.name, kit.InState(v1alpha1.StateRunning))); err != nil {
				return err
			}
			log.Printf("%s wakes cold in %.3f s", row.name, seconds)
			row.cold = append(row.cold, seconds)
		}
	}
	return nil
}

// runAwake measures each program's throughput and memory, and then lets all doze.
func (b *dozeBench) runAwake(ctx context.Context) error {
	for _, row := range b.rows {
		var rates []float64
		err := b.load(ctx, row, func(rate float64, elapsed time.Duration) bool {
			rates = append(rates, rate)
			return elapsed < 12*time.Second
		})
		if err != nil {
			return err
		}
		// The first half warms the program up.
		row.rate = median(rates[len(rates)/2:])
		row.awakeMiB, err = b.residentOf(ctx, row.name)
		if err != nil {
			return err
		}
		if !row.isDatabase() && row.awakeMiB < 300 {
			return fmt.Errorf("%s holds only %.0f MiB", row.name, row.awakeMiB)
		}
	}
	for _, row := range b.rows {
		if err := kit.ApplyYAML(ctx, b, dozeNamespace, row.manifest(row.name, "2s")); err != nil {
			return err
		}
	}
	b.dozingBegan = time.Now()
	return b.notePods(ctx)
}

// load makes one request after another, and gives goesOn the rate of each throughputWindow.
func (b *dozeBench) load(ctx context.Context, row *dozeRow, goesOn func(rate float64, elapsed time.Duration) bool) error {
	request, end, err := row.session(ctx, b.from, row.ip)
	if err != nil {
		return err
	}
	defer end()
	for started := time.Now(); ; {
		count := 0
		opened := time.Now()
		for ; time.Since(opened) < throughputWindow; count++ {
			if err := request(); err != nil {
				return err
			}
		}
		if !goesOn(float64(count)/time.Since(opened).Seconds(), time.Since(started)) {
			return nil
		}
	}
}

func (b *dozeBench) residentOf(ctx context.Context, name string) (float64, error) {
	var list corev1.PodList
	err := b.List(ctx, &list, client.InNamespace(dozeNamespace), client.MatchingLabels{v1alpha1.LabelApplication: name})
	if err != nil || len(list.Items) != 1 {
		return 0, errors.Join(err, fmt.Errorf("%s has %d pods", name, len(list.Items)))
	}
	return b.ResidentMiB(&list.Items[0])
}

func (b *dozeBench) awaitAllDozing(ctx context.Context) error {
	for _, row := range b.rows {
		if err := b.await(ctx, row.name, kit.InState(v1alpha1.StateDozing)); err != nil {
			return err
		}
	}
	return nil
}

// rest samples the programs' memory once a second while they doze.
func (b *dozeBench) rest(ctx context.Context) error {
	if err := b.awaitAllDozing(ctx); err != nil {
		return err
	}
	inBefore, outBefore, err := swapTraffic()
	if err != nil {
		return err
	}
	started := time.Now()
	for ; time.Since(started) < restingTime; time.Sleep(time.Second) {
		for _, row := range b.rows {
			resident, err := b.residentOf(ctx, row.name)
			if err != nil {
				return err
			}
			row.resident = append(row.resident, resident)
		}
	}
	in, out, err := swapTraffic()
	b.swapInRate = (in - inBefore) / time.Since(started).Seconds()
	b.swapOutRate = (out - outBefore) / time.Since(started).Seconds()
	return err
}

// swapTraffic returns the MiB that this machine has read from swap and written to it.
func swapTraffic() (in, out float64, err error) {
	text, err := os.ReadFile("/proc/vmstat")
	pages := map[string]float64{}
	for line := range strings.Lines(string(text)) {
		name, count, _ := strings.Cut(strings.TrimSpace(line), " ")
		pages[name], _ = strconv.ParseFloat(count, 64)
	}
	perPage := float64(os.Getpagesize()) / (1 << 20)
	return pages["pswpin"] * perPage, pages["pswpout"] * perPage, err
}

// dropCaches makes a wake read its program's files from the disk too. Swap itself does not go through the page cache.
func dropCaches() error {
	syscall.Sync()
	return os.WriteFile("/proc/sys/vm/drop_caches", []byte("1"), 0)
}

// recoverThroughput times how long each program takes after its long doze to reach nine tenths of its rate.
func (b *dozeBench) recoverThroughput(ctx context.Context) error {
	for _, row := range b.rows {
		if err := dropCaches(); err != nil {
			return err
		}
		err := b.load(ctx, row, func(rate float64, elapsed time.Duration) bool {
			row.backIn = elapsed.Seconds()
			return rate < 0.9*row.rate && elapsed < recoveryLimit
		})
		if err != nil {
			return err
		}
		b.cycles++
	}
	return nil
}

func (b *dozeBench) wakeWarm(ctx context.Context) error {
	for range dozeRounds {
		if err := errors.Join(b.awaitAllDozing(ctx), dropCaches()); err != nil {
			return err
		}
		for _, row := range b.rows {
			seconds, err := row.firstByte(ctx, b.from, row.ip)
			if err := errors.Join(err, b.await(ctx, row.name, kit.InState(v1alpha1.StateRunning))); err != nil {
				return err
			}
			log.Printf("%s wakes from a doze in %.1f ms", row.name, 1000*seconds)
			row.warm = append(row.warm, seconds)
			b.cycles++
			// The kubelet's work on this pod's requests must not be counted against the next.
			time.Sleep(300 * time.Millisecond)
		}
	}
	return nil
}

func mean(samples []float64) (sum float64) {
	for _, sample := range samples {
		sum += sample
	}
	return sum / float64(len(samples))
}

func (b *dozeBench) printRows() {
	const format = "%-9v %9v %9v %9v %9v %9v %9v %9v %9v\n"
	fmt.Printf(format, "PROGRAM", "COLD s", "DOZE ms", "P99 ms", "RATIO", "AWAKE MiB", "DOZE MiB", "RATIO", "FULL IN s")
	for _, row := range b.rows {
		fmt.Printf("%-9s %9.2f %9.1f %9.1f %9.4f %9.0f %9.1f %9.3f %9.1f\n", row.name,
			median(row.cold), 1000*median(row.warm), 1000*percentile(row.warm, 99), median(row.warm)/median(row.cold),
			row.awakeMiB, mean(row.resident), mean(row.resident)/row.awakeMiB, row.backIn)
	}
}

func (b *dozeBench) figures() []figure {
	var wakeRatios, residentRatios, wakes, recoveries []float64
	for _, row := range b.rows {
		wakeRatios = append(wakeRatios, median(row.warm)/median(row.cold))
		residentRatios = append(residentRatios, mean(row.resident)/row.awakeMiB)
		wakes = append(wakes, row.warm...)
		recoveries = append(recoveries, row.backIn)
	}
	return []figure{
		{"wake_ratio", slices.Max(wakeRatios), atMost(0.03)},
		{"resident_ratio", median(residentRatios), atMost(0.12)},
		{"wake_p99_ms", 1000 * percentile(wakes, 99), nil},
		{"full_throughput_seconds", slices.Max(recoveries), nil},
		{"swap_in_mib_per_second", b.swapInRate, nil},
		{"swap_out_mib_per_second", b.swapOutRate, nil},
	}
}
