//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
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

// goal is a state that the objects of one kind are to reach.
type goal struct {
	list    client.ObjectList
	reached func(client.Object) bool
}

func goalOf[Kind client.Object](list client.ObjectList, reached func(Kind) bool) goal {
	return goal{list, func(object client.Object) bool { return reached(object.(Kind)) }}
}

// timeUntilAll calls create count times, 16 at a time, and returns the seconds until that many objects have reached each goal.
func timeUntilAll(
	ctx context.Context,
	plane *kit.Plane,
	count int,
	create func(ctx context.Context, i int) error,
	goals ...goal,
) (float64, error) {
	work, ctx := errgroup.WithContext(ctx)
	work.SetLimit(clients + len(goals))
	for _, one := range goals {
		events, err := watchFromNow(ctx, plane, one.list)
		if err != nil {
			return 0, err
		}
		defer events.Stop()
		work.Go(func() error { return one.await(ctx, events, count) })
	}

	started := time.Now()
	for i := range count {
		work.Go(func() error { return create(ctx, i) })
	}
	err := work.Wait()
	return time.Since(started).Seconds(), err
}

func watchFromNow(ctx context.Context, plane *kit.Plane, list client.ObjectList) (watch.Interface, error) {
	if err := plane.List(ctx, list); err != nil {
		return nil, err
	}
	return watchtools.NewRetryWatcherWithContext(ctx, list.GetResourceVersion(), &toolscache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return plane.Watch(ctx, list, &client.ListOptions{Raw: &options})
		},
	})
}

func (g goal) await(ctx context.Context, events watch.Interface, count int) error {
	finished := map[client.ObjectKey]bool{}
	for len(finished) < count {
		select {
		case <-ctx.Done():
			return fmt.Errorf("%d of %d were done: %w", len(finished), count, ctx.Err())
		case event := <-events.ResultChan():
			object, ok := event.Object.(client.Object)
			if !ok {
				return errors.New("the watch ended")
			}
			if g.reached(object) {
				finished[client.ObjectKeyFromObject(object)] = true
			}
		}
	}
	return nil
}

// writesDuring returns how many writes the API server is asked for while action runs, and logs what they were.
func writesDuring(ctx context.Context, plane *kit.Plane, action func() error) (float64, error) {
	writes, err := plane.WritesDuring(ctx, action)
	log.Printf("writes: %v", writes)
	return float64(writes.Total()), err
}

func waitFor(length time.Duration) func() error {
	return func() error { time.Sleep(length); return nil }
}

// awaitQuiet returns once nothing has been written for a few seconds.
func awaitQuiet(ctx context.Context, plane *kit.Plane) error {
	for {
		if writes, err := plane.WritesDuring(ctx, waitFor(3*time.Second)); err != nil || len(writes) == 0 {
			return err
		}
	}
}

// memoryOf returns a server's anonymous memory, and its total. The rest of the total is the program's own
// file, which the kernel shares between processes and drops when it needs the room.
func memoryOf(prefix string, server *kit.Server, bound *target) ([]figure, error) {
	anonymous, err := kit.Memory(server.PID(), "RssAnon")
	if err != nil {
		return nil, err
	}
	total, err := kit.Memory(server.PID(), "VmRSS")
	return []figure{{prefix + "rss_mib", anonymous, bound}, {prefix + "rss_total_mib", total, nil}}, err
}
