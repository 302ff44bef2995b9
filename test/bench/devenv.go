//go:build linux

package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/host/process"
	"dormouse.dev/dormouse/internal/localcluster/controlplane"
	"dormouse.dev/dormouse/internal/localcluster/state"
	"dormouse.dev/dormouse/internal/packaging/programs"
	"dormouse.dev/dormouse/test/internal/kit"
)

const clusterRounds = 5

type devenvBench struct {
	*kit.Cluster
	from *kit.Client
	// bare is the floor's folder.
	bare state.Dir
	made int
}

func (b *devenvBench) name() string { return fmt.Sprint("dev", b.made) }

func (b *devenvBench) run(ctx context.Context, args ...string) error {
	_, err := b.CLI(ctx, append([]string{"-n", "bench"}, args...)...)
	return err
}

func devenv(ctx context.Context, cluster *kit.Cluster) (_ []figure, err error) {
	b := &devenvBench{Cluster: cluster, bare: state.Dir(cluster.Dir.Path("floor"))}
	if err := cluster.NewNamespace(ctx, "bench"); err != nil {
		return nil, err
	}
	b.from, err = cluster.NewClient(ctx, "bench", nil)
	if err != nil {
		return nil, err
	}
	var memory, totalMemory []float64
	var asleepPods float64
	measure := func(side func() (float64, error)) (float64, error) {
		time.Sleep(time.Second + time.Duration(len(memory))*time.Second/clusterRounds%time.Second)
		return side()
	}
	// Each turn of ours ends asleep, so that the floor has the machine to itself.
	ours := func(start func(context.Context) (float64, error)) func() (float64, error) {
		return func() (float64, error) {
			took, err := start(ctx)
			if err != nil {
				return 0, err
			}
			_, err = b.Kubectl(ctx, "", "wait", "-n", "bench", "devenv/"+b.name(), "--for=condition=Ready", "--timeout=2m")
			time.Sleep(3 * time.Second)
			memory = append(memory, residentOf("/etc/kubernetes", "RssAnon"))
			totalMemory = append(totalMemory, residentOf("/etc/kubernetes", "VmRSS"))
			var left corev1.PodList
			err = errors.Join(err, b.run(ctx, "sleep", b.name()), b.List(ctx, &left, client.HasLabels{v1alpha1.LabelDevenv}))
			asleepPods = max(asleepPods, float64(len(left.Items)))
			return took, err
		}
	}
	creates, err := alternate(clusterRounds, ours(b.create), func() (float64, error) {
		return b.startBare(ctx, os.RemoveAll(string(b.bare)))
	}, measure)
	if err != nil {
		return nil, err
	}
	wakes, err := alternate(clusterRounds, ours(b.answer), func() (float64, error) { return b.startBare(ctx, nil) }, measure)
	if err != nil {
		return nil, err
	}
	log.Printf("seconds: creates %.2f, floor %.2f; wakes %.2f, floor %.2f", creates[0], creates[1], wakes[0], wakes[1])
	join, wake, err := b.timeWorker(ctx)
	return []figure{
		{"create_ratio", median(creates[0]) / median(creates[1]), atMost(2)},
		{"create_seconds", median(creates[0]), nil},
		{"floor_create_seconds", median(creates[1]), nil},
		{"wake_ratio", median(wakes[0]) / median(wakes[1]), atMost(1.6)},
		{"wake_seconds", median(wakes[0]), nil},
		{"floor_restart_seconds", median(wakes[1]), nil},
		{"asleep_pods", asleepPods, atMost(0)},
		{"awake_rss_mib", median(memory), nil},
		{"awake_rss_total_mib", median(totalMemory), nil},
		{"worker_join_seconds", join, nil},
		{"worker_wake_seconds", wake, nil},
	}, err
}

// residentOf adds up a field of their status, such as RssAnon, for the processes that have text in their command lines.
func residentOf(text, field string) (mib float64) {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		var pid int
		if line, _ := os.ReadFile(path); strings.Contains(string(line), text) {
			_, _ = fmt.Sscanf(path, "/proc/%d/", &pid)
			resident, _ := kit.Memory(pid, field)
			mib += resident
		}
	}
	return mib
}

func (b *devenvBench) create(ctx context.Context) (float64, error) {
	b.made++
	started := time.Now()
	err := kit.ApplyYAML(ctx, b, "bench", kit.ObjectYAML("Devenv", b.name(), "sleep: {after: 1h}"))
	// By its address, since DNS would remember a name that was asked for too soon.
	var service corev1.Service
	if err := errors.Join(err, kit.Eventually(ctx, time.Minute, func() error {
		return b.Get(ctx, client.ObjectKey{Namespace: "bench", Name: b.name()}, &service)
	})); err != nil {
		return 0, err
	}
	if err := b.from.AwaitAddress(ctx, service.Spec.ClusterIP+":443"); err != nil {
		return 0, err
	}
	err = b.ask(ctx, service.Spec.ClusterIP)
	return time.Since(started).Seconds(), err
}

func (b *devenvBench) answer(ctx context.Context) (float64, error) {
	address, err := b.from.Resolve(ctx, b.name())
	started := time.Now()
	err = errors.Join(err, b.ask(ctx, address))
	return time.Since(started).Seconds(), err
}

// ask makes one request, with no retry.
func (b *devenvBench) ask(ctx context.Context, address string) error {
	with := b.from.HTTP()
	with.Transport.(*http.Transport).TLSClientConfig = &tls.Config{InsecureSkipVerify: true} //nolint:gosec // Only its time is wanted.
	_, err := kit.Fetch(ctx, with, http.MethodGet, "https://"+address+"/readyz")
	return err
}

func (b *devenvBench) startBare(ctx context.Context, prepared error) (float64, error) {
	port, err := controlplane.FreePort(0)
	if err := errors.Join(prepared, err, os.MkdirAll(string(b.bare), 0o700)); err != nil {
		return 0, err
	}
	group := process.NewGroup(string(b.bare), b.Env())
	group.PollInterval = 10 * time.Millisecond
	defer group.Stop()
	started := time.Now()
	_, err = controlplane.Start(ctx, group, controlplane.Config{Dir: b.bare, Programs: b.Set, Port: port})
	return time.Since(started).Seconds(), err
}

// timeWorker returns the seconds until a first worker is ready, and until its kubelet answers after a sleep.
func (b *devenvBench) timeWorker(ctx context.Context) (join, wake float64, err error) {
	if err := b.run(ctx, "wake", b.name()); err != nil {
		return 0, 0, err
	}
	started := time.Now()
	env := &v1alpha1.Devenv{}
	if err := b.run(ctx, "devenv", "scale", b.name(), "--workers=1"); err != nil {
		return 0, 0, err
	}
	join = time.Since(started).Seconds()
	time.Sleep(10 * time.Second)
	if err := errors.Join(
		b.run(ctx, "sleep", b.name()),
		b.Get(ctx, client.ObjectKey{Namespace: "bench", Name: b.name()}, env),
	); err != nil {
		return 0, 0, err
	}
	started = time.Now()
	err = b.run(
		ctx,
		"devenv",
		"shell",
		b.name(),
		"--",
		b.Path(programs.Kubectl),
		"get",
		"--raw",
		"/api/v1/nodes/"+env.Status.Workers[0].Name+"/proxy/healthz",
	)
	return join, time.Since(started).Seconds(), err
}
