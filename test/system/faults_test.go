//go:build linux

package system

import (
	"context"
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
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"dormouse.dev/dormouse/test/internal/kit"
)

const (
	// quiet is how long a namespace must stay as it is to count as settled.
	quiet           = 2 * time.Second
	trialsAtOnce    = 16
	triesForAStrike = 2
)

var trials atomic.Int32

// play runs the steps with one write failed, and calls settle after each.
func play(ctx context.Context, steps []step, injected fault, settle func(namespace string, step int) error) (*trial, error) {
	ctx, end := context.WithCancel(ctx)
	defer end()
	run := &trial{namespace: fmt.Sprint("trial-", trials.Add(1)), fault: injected}
	proxy.trials.Store(run.namespace, run)
	if err := host.NewNamespace(ctx, run.namespace); err != nil {
		return run, err
	}
	for i, step := range steps {
		run.mu.Lock()
		run.step = i
		run.mu.Unlock()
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
func rehearse(ctx context.Context, view cache.Cache, steps []step) (writes []write, states [][]string, err error) {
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
	return slices.Clone(run.writes), states, err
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
	writes := make([][]write, len(names))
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

func failEach(t *testing.T, view cache.Cache, steps []step, writes []write, states [][]string) {
	group, ctx := errgroup.WithContext(t.Context())
	group.SetLimit(trialsAtOnce)
	sameState := func(namespace string, step int) error {
		var now []string
		if kit.Eventually(ctx, kit.Timeout, func() (err error) {
			now, err = snapshot(ctx, view, namespace)
			if err == nil && !slices.Equal(now, states[step]) {
				time.Sleep(100 * time.Millisecond)
				return context.DeadlineExceeded
			}
			return err
		}) != nil {
			return fmt.Errorf("it differs from the run with no fault (-):\n%s", cmp.Diff(states[step], now))
		}
		return nil
	}
	var struck atomic.Int32
	for _, one := range writes {
		for _, injected := range []fault{{one, false}, {one, true}} {
			group.Go(func() error {
				// How often a status is written depends on timing, so a trial may never come to its write.
				for range triesForAStrike {
					run, err := play(ctx, steps, injected, sameState)
					run.mu.Lock()
					hit := run.struck
					run.mu.Unlock()
					if err != nil {
						return fmt.Errorf("%s (struck: %t): %w", injected, hit, err)
					} else if hit {
						struck.Add(1)
						break
					}
				}
				return nil
			})
		}
	}
	if err := group.Wait(); err != nil {
		t.Fatal(err)
	}
	t.Logf("%d of %d faults struck", struck.Load(), 2*len(writes))
	if int(struck.Load()) < len(writes) || len(writes) == 0 {
		t.Error("that is under half")
	}
}
