//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/test/internal/kit"
)

const trafficInterval, requestTime = 200 * time.Millisecond, 5 * time.Second

// traffic goes on throughout: requests to an Application, and durable runs, each of which ends by calling sink.
type traffic struct {
	sink               string
	stop               func()
	requests, failures atomic.Int64

	mu       sync.Mutex
	runs     int
	accepted []string
	ended    sync.Map
}

func (w *world) listenForRuns(ctx context.Context) (*traffic, error) {
	var pod corev1.Pod
	namespace, name, _ := strings.Cut(w.from.Name, "/")
	listener, err := w.from.Listen(ctx, ":8080")
	if err := errors.Join(err, w.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, &pod)); err != nil {
		return nil, err
	}
	t := &traffic{sink: "http://" + net.JoinHostPort(pod.Status.PodIP, "8080")}
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		t.ended.Store(request.FormValue("id"), true)
	})}
	go func() { _ = server.Serve(listener) }()
	return t, nil
}

func (t *traffic) start(ctx context.Context, from *kit.Client) {
	ctx, cancel := context.WithCancel(ctx)
	var senders sync.WaitGroup
	t.stop = func() { cancel(); senders.Wait() }
	for _, send := range []func(context.Context, *kit.Client) error{t.visit, t.submit} {
		senders.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(trafficInterval) {
				t.requests.Add(1)
				if send(ctx, from) != nil && ctx.Err() == nil {
					t.failures.Add(1)
				}
			}
		})
	}
}

func (*traffic) visit(ctx context.Context, from *kit.Client) error {
	ctx, cancel := context.WithTimeout(ctx, requestTime)
	defer cancel()
	_, err := from.Get(ctx, "busy:8080/")
	return err
}

func (t *traffic) submit(ctx context.Context, from *kit.Client) error {
	ctx, cancel := context.WithTimeout(ctx, requestTime)
	defer cancel()
	t.mu.Lock()
	t.runs++
	id := fmt.Sprint(t.runs)
	t.mu.Unlock()
	_, err := kit.Fetch(ctx, from.HTTP(), http.MethodPost, "http://runs-web:80/?id="+id)
	if err == nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.accepted = append(t.accepted, id)
	}
	return err
}

// flows fails unless both sorts of request work now.
func (t *traffic) flows(ctx context.Context, from *kit.Client) error {
	return errors.Join(t.visit(ctx, from), t.submit(ctx, from))
}

func (t *traffic) acceptedSoFar() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.accepted)
}

func (t *traffic) allRunsEnded(ids []string) func() error {
	return func() error {
		ids = slices.DeleteFunc(ids, func(id string) bool { _, ended := t.ended.Load(id); return ended })
		if len(ids) > 0 {
			return fmt.Errorf("the accepted runs %v have not ended", ids)
		}
		return nil
	}
}
