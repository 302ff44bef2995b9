//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

const (
	// awakeCopies is how many copies the crowd's room holds while they are awake, and offeredCopies how many ask for it.
	awakeCopies   = 3
	offeredCopies = 45
	// crowdIsFull is how long the scheduler must have placed no copy for the room to count as full.
	crowdIsFull = time.Minute
	leastCycles = 200
)

// crowd lets the scheduler fit copies of the Java program into a fixed amount of memory, and then wakes them all at once.
func (b *dozeBench) crowd(ctx context.Context) ([]figure, error) {
	// The four programs keep their requests from here on, so that the room stays the same.
	for _, row := range b.rows {
		if err := kit.ApplyYAML(ctx, b, dozeNamespace, row.manifest(row.name, "never")); err != nil {
			return nil, err
		}
		if err := b.await(ctx, row.name, kit.InState(v1alpha1.StateRunning)); err != nil {
			return nil, err
		}
	}
	time.Sleep(3 * time.Second)
	if err := b.FillNode(ctx, dozeNamespace, awakeCopies*requestMiB); err != nil {
		return nil, err
	}

	awake, err := b.fit(ctx, "never", crowdIsFull/3)
	if err != nil {
		return nil, err
	}
	if err := b.notePods(ctx); err != nil {
		return nil, err
	}
	dozing, err := b.fit(ctx, "2s", crowdIsFull)
	if err != nil {
		return nil, err
	}
	var wakes []float64
	for b.cycles < leastCycles || len(wakes) == 0 {
		seconds, err := b.wakeAll(ctx, dozing)
		if err != nil {
			return nil, err
		}
		wakes = append(wakes, seconds...)
	}
	return []figure{
		{"density", float64(len(dozing)) / float64(len(awake)), atLeast(8)},
		{"copies_awake", float64(len(awake)), nil},
		{"copies_dozing", float64(len(dozing)), nil},
		{"all_at_once_median_ms", 1000 * median(wakes), nil},
		{"all_at_once_p99_ms", 1000 * percentile(wakes, 99), nil},
	}, nil
}

// fit offers all copies to the scheduler, and names those that it has placed once it has placed no more for patience.
func (b *dozeBench) fit(ctx context.Context, dozeAfter string, patience time.Duration) (placed []string, err error) {
	for i := range offeredCopies {
		if err := kit.ApplyYAML(ctx, b, dozeNamespace, dozingPrograms[0].manifest(fmt.Sprint("copy-", i), dozeAfter)); err != nil {
			return nil, err
		}
	}
	for lastPlaced := time.Now(); time.Since(lastPlaced) < patience; time.Sleep(time.Second) {
		var list corev1.PodList
		if err := b.List(ctx, &list, client.InNamespace(dozeNamespace)); err != nil {
			return nil, err
		}
		before := len(placed)
		placed = nil
		for _, pod := range list.Items {
			if name := pod.Labels[v1alpha1.LabelApplication]; strings.HasPrefix(name, "copy-") && pod.Spec.NodeName != "" {
				placed = append(placed, name)
			}
		}
		if len(placed) > before {
			lastPlaced = time.Now()
			log.Printf("%d copies fit", len(placed))
		}
	}
	return placed, nil
}

func (b *dozeBench) wakeAll(ctx context.Context, names []string) ([]float64, error) {
	ips := make([]string, len(names))
	for i, name := range names {
		var err error
		ips[i], err = b.from.Resolve(ctx, name)
		if err := errors.Join(err, b.await(ctx, name, kit.InState(v1alpha1.StateDozing))); err != nil {
			return nil, err
		}
	}
	if err := dropCaches(); err != nil {
		return nil, err
	}
	seconds := make([]float64, len(names))
	var all errgroup.Group
	for i, ip := range ips {
		all.Go(func() (err error) {
			seconds[i], err = dozingPrograms[0].firstByte(ctx, b.from, ip)
			return err
		})
	}
	err := all.Wait()
	b.cycles += len(names)
	log.Printf("%d copies woke at once, the slowest in %.0f ms", len(names), 1000*percentile(seconds, 100))
	// By then each has left its doze.
	time.Sleep(10 * time.Second)
	return seconds, err
}

// notePods remembers the pod of each Application that is new.
func (b *dozeBench) notePods(ctx context.Context) error {
	var list corev1.PodList
	err := b.List(ctx, &list, client.InNamespace(dozeNamespace))
	for _, pod := range list.Items {
		name := pod.Labels[v1alpha1.LabelApplication]
		b.podOf[name] = cmp.Or(b.podOf[name], pod.UID)
	}
	return err
}

// disturbances counts what must never happen. A pod that has been replaced counts as restarted.
func (b *dozeBench) disturbances(ctx context.Context) ([]figure, error) {
	var pods corev1.PodList
	var events corev1.EventList
	inNamespace := client.InNamespace(dozeNamespace)
	if err := errors.Join(b.List(ctx, &pods, inNamespace), b.List(ctx, &events, inNamespace)); err != nil {
		return nil, err
	}
	var restarts, failedProbes float64
	for _, pod := range pods.Items {
		for _, container := range pod.Status.ContainerStatuses {
			restarts += float64(container.RestartCount)
		}
		if name := pod.Labels[v1alpha1.LabelApplication]; name != "" && b.podOf[name] != pod.UID {
			restarts++
		}
	}
	for _, event := range events.Items {
		if strings.HasPrefix(event.Message, "Liveness probe") && event.LastTimestamp.After(b.dozingBegan) {
			log.Println(event.InvolvedObject.Name, event.Message)
			failedProbes += float64(event.Count)
		}
	}
	return []figure{{"restarts", restarts, atMost(0)}, {"failed_probes", failedProbes, nil}, {"cycles", float64(b.cycles), nil}}, nil
}
