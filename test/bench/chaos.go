//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/test/internal/kit"
)

const (
	chaosNamespace = "chaos"
	// recovery is how long the cluster has to be whole again after a fault.
	recovery = 2 * time.Minute
	// maxViolations ends a run early, since what is broken usually stays so.
	maxViolations = 3
)

// theirs is what somebody else has installed: a front end, and a store with a volume.
var theirs = kit.PartYAML("their-front") + `---
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: their-store}, spec: {selector: {matchLabels: {app: their-store}},
  volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}],
  template: {metadata: {labels: {app: their-store}}, spec: {containers: [{name: main, image: ` + kit.WorkloadImage + `,
    volumeMounts: [{name: data, mountPath: /data}], readinessProbe: {periodSeconds: 1, httpGet: {port: 8080}}}]}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: their-store}, spec: {selector: {app: their-store}, ports: [{port: 8080}]}}
`

// world is objects of every family, and all that is known of them.
type world struct {
	*kit.Cluster
	random  *rand.Rand
	from    *kit.Client
	adb     *kit.ADBServer
	traffic *traffic
	// marks is what has been written to every store, and bootID the guest's.
	marks, bootID string
	// children and facts are as they were before the first fault.
	children []string
	facts    string
}

func chaos(ctx context.Context, cluster *kit.Cluster) (_ []figure, err error) {
	log.Print("seed ", *seed)
	w := &world{Cluster: cluster, random: rand.New(rand.NewPCG(*seed, 0))}
	w.adb, err = cluster.StartADB(ctx)
	if err != nil {
		return nil, err
	}
	defer w.adb.Stop()
	if err := w.create(ctx); err != nil {
		return nil, err
	}
	defer w.traffic.stop()

	var deck []fault
	var recoveries []float64
	violations := 0
	violated := func(err error) {
		if err != nil {
			violations++
			state, _ := w.Kubectl(ctx, "", "get", "-A", "-o", "wide", "dormouse,pods")
			log.Printf("VIOLATION: %v\n%s", err, state)
		}
	}
	for len(recoveries) < *faultCount && violations < maxViolations && ctx.Err() == nil {
		// Dealt from a deck, every sort of fault comes as often as it is listed.
		if len(deck) == 0 {
			deck = slices.Clone(faults)
			w.random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		}
		if err := w.mark(ctx, len(recoveries)); err != nil {
			violated(fmt.Errorf("writing: %w", err))
			continue
		}
		sleeper, sleepErr := w.startASleep(ctx)
		started := time.Now()
		what, err := deck[0](w, ctx)
		if err := errors.Join(sleepErr, err); err != nil {
			return nil, fmt.Errorf("%s: %w", what, err)
		}
		violated(w.check(ctx))
		deck = deck[1:]
		recoveries = append(recoveries, time.Since(started).Seconds())
		log.Printf("%3d %4.1fs %s%s", len(recoveries), time.Since(started).Seconds(), what, sleeper)
	}
	w.traffic.stop()
	violated(kit.Eventually(ctx, recovery, w.traffic.allRunsEnded(w.traffic.acceptedSoFar())))
	violated(w.remove(ctx))
	return []figure{
		{"faults", float64(len(recoveries)), atLeast(100)},
		{"violations", float64(violations), atMost(0)},
		{"median_recovery_seconds", median(recoveries), nil},
		{"slowest_recovery_seconds", slices.Max(recoveries), nil},
		{"durable_runs", float64(len(w.traffic.acceptedSoFar())), nil},
		{"requests", float64(w.traffic.requests.Load()), nil},
		{"failed_requests", float64(w.traffic.failures.Load()), nil},
	}, ctx.Err()
}

func (w *world) create(ctx context.Context) (err error) {
	if err := errors.Join(w.NewNamespace(ctx, chaosNamespace), w.LoadAndroid(ctx), w.AllowAndroid(ctx, chaosNamespace)); err != nil {
		return err
	}
	w.from, err = w.NewClient(ctx, chaosNamespace, nil)
	if err != nil {
		return err
	}
	w.traffic, err = w.listenForRuns(ctx)
	if err != nil {
		return err
	}
	const app, volume = "image: " + kit.WorkloadImage +
		", port: 8080, replicas: 1, sleep: {after: 1h}, ", "storage: {mountPath: /data, size: 1Gi}"
	const member = "object: {apiVersion: dormouse.dev/v1alpha1, kind: Application, spec: {" + app + "%s}}"
	object := kit.ObjectYAML
	if err := kit.ApplyYAML(ctx, w, "",
		"{apiVersion: dormouse.dev/v1alpha1, kind: InstanceType, metadata: {name: tiny}, capabilities: {cpu: 1, memory: 128Mi}}"); err != nil {
		return err
	}
	if err := kit.ApplyYAML(ctx, w, chaosNamespace, strings.Join([]string{
		object("Application", "busy", app),
		object("Application", "db", app+volume),
		object("Application", "idle", app),
		object("Application", "held", app),
		object(
			"Application",
			"once",
			"job: {ttlSecondsAfterFinished: 0, template: {spec: {containers: [{name: main, image: '"+kit.WorkloadImage+
				"', args: [exit, '0']}]}}}",
		),
		object("RedroidInstance", "pixel", "index: 0, disableBinderCheck: true, sleep: {after: 1h}, image: '"+kit.StandInImage+"'"),
		object(
			"RedroidTask",
			"yearly",
			"schedule: '0 0 29 2 *', instances: [{name: pixel}], integrations: [{name: tool, image: '"+kit.ToolsImage+"'}]",
		),
		object("Disk", "data", "resources: {storage: 1Mi}"),
		object(
			"Instance",
			"box",
			fmt.Sprintf(
				"image: 'host:tiny', instanceTypeRef: {name: tiny}, rootDiskSize: 128Mi, sshKeys: [%q], sleep: {after: 1h}, disks: "+
					"[{name: data, diskRef: {name: data}}]",
				kit.AuthorizedKey),
		),
		object("Devenv", "mine", "sleep: {after: 1h}"),
		object("Flow", "runs", `durable: true, nodes: [{name: web, component: http_server}, {name: call, component: http_client}],
			edges: [{from: 'web:request', to: 'call:request', configuration: {url: "`+w.traffic.sink+
			`/?id={{$.requestParams.id[0]}}"}, retryPolicy: {maxAttempts: 10}}]`),
		"{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: members}, roleRef: {kind: ClusterRole, name: " +
			"dormouse-edit}, subjects: [{kind: ServiceAccount, name: default}]}\n",
		object(
			"EnvironmentTemplate",
			"shop",
			fmt.Sprintf("members: [{name: store, "+member+"}, {name: front, needs: [store], "+member+"}]", volume, ""),
		),
		object("Environment", "pr", "template: shop"),
		theirs,
		object("SleepGroup", "theirs", "sleep: {after: 1h}, workloads: [Deployment/their-front, StatefulSet/their-store]"),
	}, "---\n")); err != nil {
		return err
	}
	if err := kit.Eventually(ctx, 2*recovery, func() error { return w.allReady(ctx) }); err != nil {
		return err
	}
	if err := errors.Join(
		w.run(ctx, "sleep", "idle"),
		w.run(ctx, "suspend", "held", "--actor=qa"),
		w.run(ctx, "wake", "busy", "--actor=qa", "--for=24h"),
	); err != nil {
		return err
	}
	if err := kit.Eventually(ctx, recovery, func() (err error) {
		w.bootID, err = w.ssh(ctx, bootID)
		return err
	}); err != nil {
		return err
	}
	var factsErr error
	w.children, err = w.describeChildren(ctx)
	w.facts, factsErr = w.readFacts(ctx)
	w.traffic.start(ctx, w.from)
	return errors.Join(err, factsErr)
}

func (w *world) run(ctx context.Context, args ...string) error {
	_, err := w.CLI(ctx, append([]string{"-n", chaosNamespace}, args...)...)
	return err
}

// startASleep has every other fault meet something that is asleep, or on its way there.
func (w *world) startASleep(ctx context.Context) (string, error) {
	sleepers := []string{"app/db", "device/pixel", "vm/box", "devenv/mine", "env/pr", "sleepgroup/theirs"}
	at := w.random.IntN(2 * len(sleepers))
	pause := time.Duration(w.random.Int64N(int64(time.Second)))
	if at >= len(sleepers) {
		return "", nil
	}
	defer time.Sleep(pause)
	return ", after a sleep of " + sleepers[at], w.run(ctx, "sleep", sleepers[at], "--wait=false")
}

// remove deletes the namespace, and says what that leaves behind.
func (w *world) remove(ctx context.Context) error {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: chaosNamespace}}
	if err := w.Delete(ctx, namespace); err != nil {
		return err
	}
	return kit.Eventually(ctx, recovery, func() error {
		if err := w.Get(ctx, client.ObjectKeyFromObject(namespace), namespace); !apierrors.IsNotFound(err) {
			return fmt.Errorf("the namespace is still there: %v", namespace.Status.Conditions)
		}
		for _, folder := range []string{"instances", "disks", "networks"} {
			if left, _ := os.ReadDir(w.Dir.Path("machines", folder)); len(left) > 0 {
				return fmt.Errorf("the host still has %s/%s", folder, left[0].Name())
			}
		}
		return w.noLeaks(ctx, 0)
	})
}
