//go:build linux

package system

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"dormouse.dev/dormouse/test/internal/kit"
)

const (
	// quiet is how long a namespace must stay as it is to count as settled.
	quiet        = 2 * time.Second
	trialsAtOnce = 16
	// triesForAStrike allows for a write that a controller leaves out when it sees two changes at once.
	triesForAStrike = 4
)

var trials atomic.Int32

// play runs the steps with one sort of write failed, and calls settle after each.
func play(ctx context.Context, steps []step, injected fault, settle func(namespace string, step int) error) (*trial, error) {
	ctx, end := context.WithCancel(ctx)
	defer end()
	run := &trial{namespace: fmt.Sprint("trial-", trials.Add(1)), fault: injected, writes: sets.New[string]()}
	proxy.trials.Store(run.namespace, run)
	if err := host.NewNamespace(ctx, run.namespace); err != nil {
		return run, err
	}
	for i, step := range steps {
		err := step.do(ctx, run.namespace)
		if err == nil {
			err = settle(run.namespace, i)
		}
		if err != nil {
			return run, fmt.Errorf("in %s, after step %d: %w", run.namespace, i+1, err)
		}
	}
	return run, nil
}

// rehearse runs the steps with no fault, and returns their writes and the snapshot after each.
func rehearse(ctx context.Context, view cache.Cache, steps []step) (writes []string, states [][]string, err error) {
	run, err := play(ctx, steps, fault{}, func(namespace string, i int) error {
		var last []string
		since := time.Now()
		defer func() { states = append(states, last) }()
		return kit.Eventually(ctx, kit.Timeout, func() error {
			now, err := snapshot(ctx, view, namespace)
			if !slices.Equal(now, last) {
				last = now
				since = time.Now()
			}
			shows := steps[i].shows
			switch shown := slices.ContainsFunc(now, func(line string) bool { return strings.HasPrefix(line, shows) }); {
			case err != nil:
				return err
			case shown == (shows == "") || time.Since(since) < quiet:
				return fmt.Errorf("want it settled with %q, got:\n%s", shows, strings.Join(now, "\n"))
			}
			return nil
		})
	})
	run.mu.Lock()
	defer run.mu.Unlock()
	return slices.DeleteFunc(sets.List(run.writes), racesWithGarbageCollector), states, err
}

// racesWithGarbageCollector reports whether write is one that no scenario can bring about at will. When an object is
// deleted, its route prunes the EndpointSlice only if the garbage collector takes the Service before the route.
func racesWithGarbageCollector(write string) bool {
	return strings.HasPrefix(write, "delete endpointslices/")
}

func TestEachWriteMayFailBeforeOrAfterItTakesEffect(t *testing.T) {
	ctx := t.Context()
	view, err := cache.New(host.Config, cache.Options{Scheme: host.Scheme(), DefaultTransform: cache.TransformStripManagedFields()})
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = view.Start(ctx) }()
	view.WaitForCacheSync(ctx)
	if _, err := snapshot(ctx, view, kit.System); err != nil {
		t.Fatal(err)
	}

	// All are rehearsed first, since under the load of the trials a namespace could be quiet and yet not settled.
	names := slices.Sorted(maps.Keys(scenarios))
	if testing.Short() {
		names = []string{"server"}
	}
	writes := make([][]string, len(names))
	states := make([][][]string, len(names))
	var rehearsals sync.WaitGroup
	for i, name := range names {
		rehearsals.Go(func() {
			var err error
			writes[i], states[i], err = rehearse(ctx, view, scenarios[name])
			if err != nil {
				t.Errorf("%s, with no fault: %v", name, err)
			}
		})
	}
	rehearsals.Wait()
	if t.Failed() {
		return
	}
	for i, name := range names {
		t.Run(name, func(t *testing.T) { failEach(t, view, scenarios[name], writes[i], states[i]) })
	}
}

// awaitState waits until a namespace has the wanted snapshot, and has kept it for a moment.
func awaitState(ctx context.Context, view cache.Cache, namespace string, want []string) error {
	var now []string
	lastDiffered := time.Now()
	err := kit.Eventually(ctx, kit.Timeout, func() (err error) {
		time.Sleep(100 * time.Millisecond)
		now, err = snapshot(ctx, view, namespace)
		if err != nil || !slices.Equal(now, want) {
			lastDiffered = time.Now()
		}
		if time.Since(lastDiffered) < quiet {
			return errors.Join(err, errors.New("it has not settled"))
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("%w, and differs from the run with no fault (-):\n%s", err, cmp.Diff(want, now))
	}
	return nil
}

func failEach(t *testing.T, view cache.Cache, steps []step, writes []string, states [][]string) {
	if len(writes) == 0 {
		t.Fatal("the scenario writes nothing")
	}
	group, ctx := errgroup.WithContext(t.Context())
	group.SetLimit(trialsAtOnce)
	sameState := func(namespace string, step int) error { return awaitState(ctx, view, namespace, states[step]) }
	var failures atomic.Int32
	for _, write := range writes {
		for _, injected := range []fault{{write, false}, {write, true}} {
			group.Go(func() error {
				for range triesForAStrike {
					run, err := play(ctx, steps, injected, sameState)
					if err != nil {
						return fmt.Errorf("%s: %w", injected, err)
					}
					if failed := run.failed(); failed > 0 {
						failures.Add(int32(failed))
						return nil
					}
				}
				t.Errorf("this fault never struck: %s", injected)
				return nil
			})
		}
	}
	if err := group.Wait(); err != nil {
		t.Fatal(err)
	}
	t.Logf("%d faults failed %d writes", 2*len(writes), failures.Load())
}
