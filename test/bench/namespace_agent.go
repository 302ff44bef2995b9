//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

const (
	throughputRounds = 20
	idlePods         = 100
	measuredNode     = "dormouse-3"
	agentWatch       = 90 * time.Second
)

// serversYAML returns a Deployment of web servers on measuredNode, which are probed as usual, and a Service for them.
func serversYAML(name string, replicas int) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s}, spec: {replicas: %[2]d,
  selector: {matchLabels: {app: %[1]s}}, template: {metadata: {labels: {app: %[1]s}}, spec: {nodeName: %[3]s,
    containers: [{name: main, image: %[4]s, readinessProbe: {httpGet: {port: 8080}}}]}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: %[1]s}, spec: {selector: {app: %[1]s}, ports: [{port: 8080}]}}
`, name, replicas, measuredNode, kit.WorkloadImage)
}

// observe returns once the node agent watches all pods of a Deployment.
func observe(ctx context.Context, cluster *kit.Cluster, namespace, name string) error {
	if _, err := cluster.Kubectl(ctx, "", "rollout", "status", "-n", namespace, "deployment/"+name, "--timeout=10m"); err != nil {
		return err
	}
	group := kit.ObjectYAML("SleepGroup", name, "sleep: {after: 1h}, workloads: [Deployment/"+name+"]")
	if err := kit.ApplyYAML(ctx, cluster, namespace, group); err != nil {
		return err
	}
	_, err := cluster.Kubectl(ctx, "", "wait", "-n", namespace, "sleepgroup/"+name, "--for=condition=Ready", "--timeout=1m")
	return err
}

// expectReason fails unless a group is awake for that reason, as it would not be if its pods went unwatched.
func expectReason(ctx context.Context, cluster *kit.Cluster, namespace, name, part string) error {
	return kit.Eventually(ctx, time.Minute, func() error {
		var group v1alpha1.SleepGroup
		if err := cluster.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, &group); err != nil || !strings.Contains(group.Status.Why, part) {
			return errors.Join(err, fmt.Errorf("the group %s says %q", name, group.Status.Why))
		}
		return nil
	})
}

func observedThroughput(ctx context.Context, cluster *kit.Cluster, from *kit.Client) ([]figure, error) {
	const namespace = "throughput"
	err := cluster.NewNamespace(ctx, namespace)
	if err == nil {
		err = kit.ApplyYAML(ctx, cluster, namespace, serversYAML("plain", 1)+"---\n"+serversYAML("observed", 1))
	}
	if err := errors.Join(err, observe(ctx, cluster, namespace, "observed"), from.AwaitAddress(ctx, "plain."+namespace+":8080")); err != nil {
		return nil, err
	}
	rates, err := alternate(throughputRounds, "observed", "plain", func(name string) (rate float64, err error) {
		address, err := from.Resolve(ctx, name+"."+namespace)
		if err != nil {
			return 0, err
		}
		err = from.Do(func() (err error) {
			rate, err = wrkURL(ctx, cluster.Tools, "http://"+address+":8080/")
			return err
		})
		return rate, err
	})
	if err := errors.Join(err, expectReason(ctx, cluster, namespace, "observed", from.Name)); err != nil {
		return nil, err
	}
	_, err = cluster.Kubectl(ctx, "", "delete", "namespace", namespace)
	return []figure{
		{"awake_ratio", median(rates[0]) / median(rates[1]), atLeast(0.97)},
		{"observed_requests_per_second", median(rates[0]), nil},
		{"plain_requests_per_second", median(rates[1]), nil},
	}, err
}

func agentCost(ctx context.Context, cluster *kit.Cluster, _ *kit.Client) ([]figure, error) {
	const namespace = "idle"
	err := cluster.NewNamespace(ctx, namespace)
	if err == nil {
		err = kit.ApplyYAML(ctx, cluster, namespace, serversYAML("idle", idlePods))
	}
	if err := errors.Join(err, observe(ctx, cluster, namespace, "idle")); err != nil {
		return nil, err
	}
	var agents corev1.PodList
	err = cluster.List(ctx, &agents, client.HasLabels{v1alpha1.LabelNodeAgent}, client.MatchingFields{"spec.nodeName": measuredNode})
	if err != nil || len(agents.Items) != 1 {
		return nil, errors.Join(err, fmt.Errorf("%s has %d agents", measuredNode, len(agents.Items)))
	}
	pids := processesOf(&agents.Items[0])
	if len(pids) != 1 {
		return nil, fmt.Errorf("the agent has %d processes", len(pids))
	}

	time.Sleep(agentWatch / 4)
	before, err := cpuTime(pids[0])
	time.Sleep(agentWatch)
	after, afterErr := cpuTime(pids[0])
	anonymous, anonymousErr := kit.Memory(pids[0], "RssAnon")
	total, totalErr := kit.Memory(pids[0], "VmRSS")
	return []figure{
		{"agent_mib", anonymous, atMost(40)},
		{"agent_total_mib", total, nil},
		{"agent_cpu", 100 * float64(after-before) / float64(agentWatch), atMost(1)},
	}, errors.Join(err, afterErr, anonymousErr, totalErr, expectReason(ctx, cluster, namespace, "idle", "sleeps after 1h unused"))
}

// cpuTime returns how long a process's threads have run.
func cpuTime(pid int) (total time.Duration, err error) {
	threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
	if len(threads) == 0 {
		return 0, errors.Join(err, fmt.Errorf("process %d has no statistics of the scheduler", pid))
	}
	for _, path := range threads {
		text, readErr := os.ReadFile(path)
		var ran time.Duration
		_, scanErr := fmt.Sscan(string(text), &ran)
		total += ran
		err = errors.Join(err, readErr, scanErr)
	}
	return total, err
}
