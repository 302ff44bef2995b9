//go:build linux

package kit

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/client/remote"
)

// Race aims bursts of connections at the moments when Applications fall asleep.
type Race struct {
	// Apps run side by side until Cycles and Connections have both been reached.
	Apps, Cycles, Connections int
}

// RaceResult is what a Race saw.
type RaceResult struct {
	mu sync.Mutex
	// Cycles counts sleeps after which a new pod answered, and Drains the attempts to sleep.
	Connections, Cycles, Drains int
	Lost                        []error
}

const raceBurst = 40

// Run runs the race in a namespace of its own.
func (r Race) Run(ctx context.Context, cluster *Cluster, namespace string) (*RaceResult, error) {
	if err := cluster.NewNamespace(ctx, namespace); err != nil {
		return nil, err
	}
	from, err := cluster.NewClient(ctx, namespace, nil)
	if err != nil {
		return nil, err
	}
	result := &RaceResult{}
	apps, ctx := errgroup.WithContext(ctx)
	for i := range r.Apps {
		key := client.ObjectKey{Namespace: namespace, Name: fmt.Sprintf("racer-%d", i)}
		apps.Go(func() error { return r.raceOne(ctx, cluster, from, key, rand.New(rand.NewPCG(1, uint64(i))), result) })
	}
	return result, apps.Wait()
}

func (r Race) raceOne(
	ctx context.Context,
	cluster *Cluster,
	from *Client,
	key client.ObjectKey,
	random *rand.Rand,
	result *RaceResult,
) error {
	if err := ApplyYAML(
		ctx,
		cluster,
		key.Namespace,
		AppYAML(key.Name, "image: "+WorkloadImage+", port: 8080, sleep: {after: 1s}"),
	); err != nil {
		return err
	}
	if err := from.AwaitAddress(ctx, key.Name+":8080"); err != nil {
		return err
	}
	ip, err := from.Resolve(ctx, key.Name)
	if err != nil {
		return err
	}
	answered := map[string]bool{}
	request := func() {
		pod, err := from.Get(ctx, ip+":8080/")
		result.mu.Lock()
		defer result.mu.Unlock()
		if err != nil {
			result.Lost = append(result.Lost, fmt.Errorf("%s: %w", key.Name, err))
		} else if !answered[pod] {
			result.Cycles += min(len(answered), 1)
			answered[pod] = true
		}
	}
	for epoch := int64(0); ; {
		request()
		if _, err := cluster.AwaitApp(ctx, key, 2*time.Minute, func(app *v1alpha1.Application) bool {
			return app.Status.State == v1alpha1.StateRunning || app.Status.State == v1alpha1.StateAsleep
		}); err != nil {
			return err
		}
		request()
		latest, err := awaitMoment(ctx, cluster, key, random)
		if err != nil {
			return err
		}
		var burst sync.WaitGroup
		for i := range raceBurst {
			delay := time.Duration(min(i, 1)*random.IntN(40)) * time.Millisecond
			burst.Go(func() { time.Sleep(delay); request() })
		}
		burst.Wait()

		result.mu.Lock()
		result.Connections += raceBurst
		result.Drains += int(max(latest-epoch, 0))
		done := result.Cycles >= r.Cycles && result.Connections >= r.Connections
		result.mu.Unlock()
		epoch = max(epoch, latest)
		if done {
			return cluster.Delete(ctx, &v1alpha1.Application{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}})
		}
	}
}

// awaitMoment returns at one of four moments: as the idle time runs out, as the drain
// begins, as the sleep is recorded, or while the pod is ending. It also returns the epoch.
func awaitMoment(ctx context.Context, cluster *Cluster, key client.ObjectKey, random *rand.Rand) (epoch int64, err error) {
	moment := random.IntN(4)
	var idleRunsOut <-chan time.Time
	if moment == 0 {
		idleRunsOut = time.After(time.Second + time.Duration(random.IntN(20_000)-5_000)*time.Microsecond)
	}
	routes, err := cluster.Watch(
		ctx,
		&v1alpha1.WakeRouteList{},
		client.InNamespace(key.Namespace),
		client.MatchingFields{"metadata.name": "application-" + key.Name},
		remote.FromCache(),
	)
	if err != nil {
		return 0, err
	}
	defer routes.Stop()
	for {
		var event watch.Event
		select {
		case <-idleRunsOut:
			return epoch, nil
		case event = <-routes.ResultChan():
		}
		route, ok := event.Object.(*v1alpha1.WakeRoute)
		if !ok {
			return 0, fmt.Errorf("the watch of %s ended before it slept: %w", key, cmp.Or(ctx.Err(), io.EOF))
		}
		epoch = route.Spec.Epoch
		if route.Spec.Phase == v1alpha1.PhaseAsleep || moment == 1 && route.Spec.Phase == v1alpha1.PhaseDraining {
			if moment == 3 {
				time.Sleep(time.Duration(random.IntN(400)) * time.Millisecond)
			}
			return epoch, nil
		}
	}
}
