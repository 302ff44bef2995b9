//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

const (
	clients   = 16
	idleWatch = time.Minute
)

func newApp(namespace string, i int) *v1alpha1.Application {
	return &v1alpha1.Application{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprintf("app-%d", i)},
		Spec:       v1alpha1.ApplicationSpec{Image: "never-run", Port: 8080},
	}
}

// timeUntilAll calls create count times, 16 at a time, and returns the seconds until a watch has seen that many
// objects of list's kind done.
func timeUntilAll[Kind client.Object](
	ctx context.Context,
	plane *kit.Plane,
	list client.ObjectList,
	count int,
	create func(ctx context.Context, i int) error,
	done func(Kind) bool,
) (float64, error) {
	if err := plane.List(ctx, list); err != nil {
		return 0, err
	}
	events, err := watchtools.NewRetryWatcherWithContext(ctx, list.GetResourceVersion(), &toolscache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return plane.Watch(ctx, list, &client.ListOptions{Raw: &options})
		},
	})
	if err != nil {
		return 0, err
	}
	defer events.Stop()

	started := time.Now()
	work, ctx := errgroup.WithContext(ctx)
	work.SetLimit(clients + 1)
	work.Go(func() error {
		for finished := map[client.ObjectKey]bool{}; len(finished) < count; {
			select {
			case <-ctx.Done():
				return fmt.Errorf("%d of %d were done: %w", len(finished), count, ctx.Err())
			case event := <-events.ResultChan():
				object, ok := event.Object.(Kind)
				if !ok {
					return errors.New("the watch ended")
				}
				if done(object) {
					finished[client.ObjectKeyFromObject(object)] = true
				}
			}
		}
		return nil
	})
	for i := range count {
		work.Go(func() error { return create(ctx, i) })
	}
	err = work.Wait()
	return time.Since(started).Seconds(), err
}

// writesDuring returns how many writes the API server is asked for while action runs.
func writesDuring(ctx context.Context, plane *kit.Plane, action func() error) (float64, error) {
	before, err := plane.Writes(ctx)
	if err != nil {
		return 0, err
	}
	if err := action(); err != nil {
		return 0, err
	}
	after, err := plane.Writes(ctx)
	return float64(after - before), err
}

func waitFor(length time.Duration) func() error {
	return func() error { time.Sleep(length); return nil }
}

// awaitQuiet returns once nothing has been written for a few seconds.
func awaitQuiet(ctx context.Context, plane *kit.Plane) error {
	for {
		if writes, err := writesDuring(ctx, plane, waitFor(3*time.Second)); err != nil || writes == 0 {
			return err
		}
	}
}

// memoryOf returns a server's resident memory, and the part of it that is not the program's own file.
func memoryOf(prefix string, server *kit.Server, bound *target) ([]figure, error) {
	resident, residentErr := kit.Memory(server.PID(), "VmRSS")
	private, privateErr := kit.Memory(server.PID(), "RssAnon")
	return []figure{{prefix + "rss_mib", resident, bound}, {prefix + "rss_anon_mib", private, nil}}, errors.Join(residentErr, privateErr)
}
