//go:build linux

package kit

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/names"
	"dormouse.dev/dormouse/test/internal/sandbox"
)

// DurableRig is a durable flow on two replicas and a store. Each run is accepted over HTTP, and then calls the rig twice.
type DurableRig struct {
	// Processes are the first leader, the other replica and, unless it is external, the store.
	Processes []*FlowProcess
	// Crash kills something, and starts it again. Submit calls it with the number of earlier calls. By default it takes
	// Processes in turn.
	Crash  func(ctx context.Context, turn int) error
	urls   [2]string
	server *http.Server

	mu       sync.Mutex
	accepted int
	ended    map[int]bool
	calls    map[string]int
}

// StartDurableRig sets it up in a namespace. With externalStore, the namespace's standard FlowModule must name one.
func (p *Plane) StartDurableRig(ctx context.Context, namespace string, externalStore bool) (_ *DurableRig, err error) {
	rig := &DurableRig{Processes: make([]*FlowProcess, 2), ended: map[int]bool{}, calls: map[string]int{}}
	rig.Crash = func(ctx context.Context, turn int) error {
		victim := rig.Processes[turn%len(rig.Processes)]
		victim.Kill()
		return victim.Start(ctx)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", sandbox.NextAddress().String()+":0")
	if err != nil {
		return nil, err
	}
	rig.server = &http.Server{Handler: rig, ReadHeaderTimeout: time.Minute}
	go func() { _ = rig.server.Serve(listener) }()
	if err := ApplyYAML(ctx, p, namespace, ObjectYAML("Flow", "rig", fmt.Sprintf(`durable: true,
		nodes: [{name: web, component: http_server}, {name: first, component: http_client}, {name: last, component: http_client}], edges: [
		{from: web:request, to: first:request, configuration: {context: "{{$.requestParams.id[0]}}", url: "http://%s/first"}},
		{from: first:response, to: last:request, configuration: {url: "http://%[1]s/last?id={{$.context}}"}}]`, listener.Addr()))); err != nil {
		return nil, err
	}
	command := []string{p.Dormouse, "module"}
	if !externalStore {
		store, err := p.StartFlowStore(ctx, namespace)
		if err != nil {
			return nil, err
		}
		rig.Processes = append(rig.Processes, store)
		command = append(command, "--store-address="+store.At(names.StorePort))
	}
	for i := range rig.urls {
		rig.Processes[i], err = p.StartModule(ctx, namespace, v1alpha1.StandardModule, command...)
		if err != nil {
			return nil, err
		}
		rig.urls[i], err = rig.Processes[i].URL(ctx, client.ObjectKey{Namespace: namespace, Name: "rig.web"})
		if err != nil {
			return nil, err
		}
	}
	return rig, nil
}

// Stop ends its processes.
func (r *DurableRig) Stop() {
	for _, running := range r.Processes {
		running.Kill()
	}
	_ = r.server.Close()
}

func (r *DurableRig) ServeHTTP(_ http.ResponseWriter, request *http.Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.calls[request.Header.Get("Idempotency-Key")]++
	if id, err := strconv.Atoi(request.URL.Query().Get("id")); err == nil {
		r.ended[id] = true
	}
}

// Submit has count runs accepted, asking again where a request gets no 202. At even intervals it calls Crash,
// while the requests go on.
func (r *DurableRig) Submit(ctx context.Context, count, kills int) error {
	const senders = 32
	first := r.accepted
	caller := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: senders}}
	defer caller.CloseIdleConnections()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(senders + 1)
	var turn atomic.Int64
	restarted := make(chan struct{}, 1)
	for i, killed := 0, 0; i < count && ctx.Err() == nil; i++ {
		// It waits for the last victim some runs ahead of each kill, so that the kill finds steps under way.
		next := (killed + 1) * count / (kills + 1)
		if killed < kills && i == next-count/(kills+1)/2 {
			restarted <- struct{}{}
		}
		if killed < kills && i == next {
			earlier := killed
			killed++
			group.Go(func() error {
				defer func() { <-restarted }()
				return r.Crash(ctx, earlier)
			})
		}
		group.Go(func() error {
			return Eventually(ctx, Timeout, func() error {
				_, err := Fetch(ctx, caller, http.MethodPost, fmt.Sprintf("%s/?id=%d", r.urls[turn.Add(1)%2], first+i))
				return err
			})
		})
	}
	r.accepted += count
	return group.Wait()
}

// Await returns how many accepted runs have not ended in time, and how many calls came again with a key that had been seen.
func (r *DurableRig) Await(ctx context.Context) (lost, repeated int) {
	_ = Eventually(ctx, Timeout, func() error {
		r.mu.Lock()
		defer r.mu.Unlock()
		lost, repeated = r.accepted-len(r.ended), 0
		if lost > 0 {
			return fmt.Errorf("%d runs have not ended", lost)
		}
		for _, count := range r.calls {
			repeated += count - 1
		}
		return nil
	})
	return lost, repeated
}
