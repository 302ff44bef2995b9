//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/client/remote"
	"dormouse.dev/dormouse/test/internal/kit"
)

const (
	racingGroups    = 3
	cyclesPerGroup  = 17
	connectionPause = 40 * time.Millisecond
	// proxyLag is how long connections go on after the gateway's EndpointSlice has gone, for kube-proxy to follow.
	proxyLag = 1200 * time.Millisecond
)

// routeRace is groups of one pod each, at whose sleeps and wakes connections are aimed.
type routeRace struct {
	*kit.Cluster
	from                      *kit.Client
	namespace                 string
	connections, cycles, lost atomic.Int64
}

func routeChanges(ctx context.Context, cluster *kit.Cluster, from *kit.Client) ([]figure, error) {
	graceful := &routeRace{Cluster: cluster, from: from, namespace: "graceful"}
	abrupt := &routeRace{Cluster: cluster, from: from, namespace: "abrupt"}
	if err := errors.Join(graceful.run(ctx, "2s"), abrupt.run(ctx, "0s")); err != nil {
		return nil, err
	}
	return []figure{
		{"cycles", float64(graceful.cycles.Load()), atLeast(50)},
		{"connections", float64(graceful.connections.Load()), atLeast(3000)},
		{"lost", float64(graceful.lost.Load()), atMost(0)},
		{"connections_abrupt", float64(abrupt.connections.Load()), nil},
		{"lost_abrupt", float64(abrupt.lost.Load()), nil},
	}, nil
}

// run races pods that go on serving for drain after they are told to stop.
func (r *routeRace) run(ctx context.Context, drain string) error {
	if err := r.NewNamespace(ctx, r.namespace); err != nil {
		return err
	}
	var groups errgroup.Group
	for i := range racingGroups {
		name := fmt.Sprint("racer-", i)
		manifests := kit.PartYAML(name, "--drain="+drain) + "---\n" +
			kit.ObjectYAML("SleepGroup", name, "sleep: {after: 1s}, workloads: [Deployment/"+name+"]")
		groups.Go(func() error {
			if err := kit.ApplyYAML(ctx, r, r.namespace, manifests); err != nil {
				return err
			}
			return r.race(ctx, name, rand.New(rand.NewPCG(1, uint64(i))))
		})
	}
	err := groups.Wait()
	_, deleteErr := r.Kubectl(ctx, "", "delete", "namespace", r.namespace)
	return errors.Join(err, deleteErr)
}

// race starts a stream of connections as each sleep is recorded, or a moment later. That is while the Service changes from the
// pod to the gateway. The stream lasts until it has changed back. Some streams start as the gateway is added, and call the sleep off.
func (r *routeRace) race(ctx context.Context, name string, random *rand.Rand) error {
	for cycles := 0; cycles < cyclesPerGroup; {
		moment := []v1alpha1.Phase{v1alpha1.PhaseAsleep, v1alpha1.PhaseAsleep, v1alpha1.PhaseAsleep, v1alpha1.PhaseDraining}[random.IntN(4)]
		if err := r.awaitPhase(ctx, name, moment); err != nil {
			return err
		}
		time.Sleep(time.Duration(random.IntN(2)*random.IntN(300)) * time.Millisecond)
		if err := r.stream(ctx, name); err != nil {
			return err
		}
		if moment == v1alpha1.PhaseAsleep {
			cycles++
			r.cycles.Add(1)
		}
	}
	return nil
}

func (r *routeRace) awaitPhase(ctx context.Context, name string, phase v1alpha1.Phase) error {
	watching, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	named := client.MatchingFields{"metadata.name": "sleepgroup-" + name}
	events, err := r.Watch(watching, &v1alpha1.WakeRouteList{}, client.InNamespace(r.namespace), named, remote.FromCache())
	if err != nil {
		return err
	}
	defer events.Stop()
	for event := range events.ResultChan() {
		route, ok := event.Object.(*v1alpha1.WakeRoute)
		// A stream whose last connection took long to fail ends only after the next drain.
		if ok && (route.Spec.Phase == phase || phase == v1alpha1.PhaseDraining && route.Spec.Phase == v1alpha1.PhaseAsleep) {
			return nil
		}
	}
	if watching.Err() == nil {
		log.Printf("the API server ended the watch of %s/%s", r.namespace, name)
		return r.awaitPhase(ctx, name, phase)
	}
	objects, _ := r.Kubectl(ctx, "", "get", "-n", r.namespace, "-o=yaml", "sleepgroup/"+name, "wakeroute/sleepgroup-"+name)
	return fmt.Errorf("%s/%s was never %s:\n%s", r.namespace, name, phase, objects)
}

// stream opens connections, none of which is retried, until the gateway is out of the path again.
func (r *routeRace) stream(ctx context.Context, name string) error {
	address, err := r.from.Resolve(ctx, name+"."+r.namespace)
	if err != nil {
		return err
	}
	sending, stop := context.WithCancel(ctx)
	var requests sync.WaitGroup
	defer requests.Wait()
	defer stop()
	requests.Go(func() {
		for ; sending.Err() == nil; time.Sleep(connectionPause) {
			requests.Go(func() {
				ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
				defer cancel()
				r.connections.Add(1)
				if answer, err := r.from.Get(ctx, address+":80/"); err != nil || !strings.HasPrefix(answer, name) {
					r.lost.Add(1)
					log.Printf("%s/%s lost a connection: %v", r.namespace, name, err)
				}
			})
		}
	})
	if err := r.awaitPhase(ctx, name, v1alpha1.PhaseAwake); err != nil {
		return err
	}
	ours := client.MatchingLabels{discoveryv1.LabelServiceName: name, v1alpha1.LabelManagedBy: v1alpha1.ManagedBy}
	err = kit.Eventually(ctx, time.Minute, func() error {
		var slices discoveryv1.EndpointSliceList
		if err := r.List(ctx, &slices, client.InNamespace(r.namespace), ours); err != nil || len(slices.Items) > 0 {
			return errors.Join(err, errors.New("the gateway is still in the path of "+name))
		}
		return nil
	})
	time.Sleep(proxyLag)
	return err
}
