//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/test/internal/kit"
)

const (
	environmentRounds    = 10
	environmentNamespace = "environment"
	tiers                = 3
)

// chain is Applications that one request passes through, and what to put to sleep for all of them to.
type chain struct {
	name     string
	tiers    int
	sleepers []string
	url      string
	seconds  []float64
}

func environment(ctx context.Context, cluster *kit.Cluster) ([]figure, error) {
	// The third has the same Applications in no Environment, so each is woken by the call of the one before.
	chains := []*chain{
		{name: "one", tiers: 1, sleepers: []string{"one"}},
		{name: "three", tiers: tiers, sleepers: []string{"three"}},
		{name: "apart", tiers: tiers},
	}
	if err := cluster.NewNamespace(ctx, environmentNamespace); err != nil {
		return nil, err
	}
	from, err := cluster.NewClient(ctx, environmentNamespace, nil)
	for tier := range tiers {
		name := fmt.Sprint("apart-tier", tier+1)
		chains[2].sleepers = append(chains[2].sleepers, name)
		err = errors.Join(
			err,
			kit.ApplyYAML(
				ctx,
				cluster,
				environmentNamespace,
				kit.AppYAML(name, "image: "+kit.WorkloadImage+", port: 8080, sleep: {after: 1h}"),
			),
		)
	}
	if err := errors.Join(
		err,
		cluster.ApplyChain(ctx, environmentNamespace, "one", 1),
		cluster.ApplyChain(ctx, environmentNamespace, "three", tiers),
	); err != nil {
		return nil, err
	}
	if _, err := cluster.Kubectl(
		ctx,
		"",
		"wait",
		"-n",
		environmentNamespace,
		"--for=condition=Ready",
		"--timeout=2m",
		"--all",
		"environments,applications",
	); err != nil {
		return nil, err
	}
	for _, c := range chains {
		c.url, err = from.ChainURL(ctx, c.name, c.tiers)
		if err == nil {
			err = c.sleep(ctx, cluster)
		}
		if err != nil {
			return nil, err
		}
	}
	// Round zero warms up, and is not counted.
	for round := range environmentRounds + 1 {
		for i := range chains {
			c := chains[(round+i)%len(chains)]
			// As in wake, each starts at the same points of the kubelet's second.
			time.Sleep(time.Second + time.Duration(round)*time.Second/environmentRounds)
			started := time.Now()
			answer, err := from.Get(ctx, c.url)
			took := time.Since(started).Seconds()
			want := fmt.Sprintf("%s%s-tier%d-", strings.Repeat("200 ", c.tiers-1), c.name, c.tiers)
			if err != nil || !strings.HasPrefix(answer, want) {
				return nil, errors.Join(err, fmt.Errorf("%s answered %q, want %q", c.name, answer, want))
			}
			log.Printf("round %d: %s %.3fs", round, c.name, took)
			if round > 0 {
				c.seconds = append(c.seconds, took)
			}
			if err := c.sleep(ctx, cluster); err != nil {
				return nil, err
			}
		}
	}
	one := median(chains[0].seconds)
	three := median(chains[1].seconds)
	apart := median(chains[2].seconds)
	return []figure{
		{"wake_ratio", three / one, atMost(1.5)},
		{"wake_ratio_without_needs", apart / one, nil},
		{"one_seconds", one, nil},
		{"chain_seconds", three, nil},
		{"chain_without_needs_seconds", apart, nil},
	}, nil
}

// sleep returns once no pod of the chain is left.
func (c *chain) sleep(ctx context.Context, cluster *kit.Cluster) error {
	for _, name := range c.sleepers {
		if _, err := cluster.CLI(ctx, "sleep", "-n", environmentNamespace, name); err != nil {
			return err
		}
	}
	return kit.Eventually(ctx, time.Minute, func() error {
		var pods corev1.PodList
		err := cluster.List(ctx, &pods, client.InNamespace(environmentNamespace))
		for _, pod := range pods.Items {
			if strings.HasPrefix(pod.Name, c.name+"-tier") {
				return fmt.Errorf("pod %s is still there", pod.Name)
			}
		}
		return err
	})
}
