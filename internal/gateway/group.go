//go:build linux

package gateway

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"time"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/gateway/directory"
)

// groupBackend is the backend of a port of a group that is waking. It keeps clients from outside waiting until every
// awaited part is ready, since their first request would otherwise meet a front end that has nothing behind it.
type groupBackend struct {
	backend
	view      *view
	directory *directory.Directory
}

// podsOf returns the pods of a part that may serve.
func (b groupBackend) podsOf(part v1alpha1.Part) []*directory.Pod {
	all := b.directory.Pods(directory.Workload{Namespace: b.view.Namespace, Key: part.Workload})
	return slices.DeleteFunc(slices.Clone(all), func(pod *directory.Pod) bool {
		return pod.DeletionTimestamp != nil || slices.Contains(b.view.Spec.Retired, pod.UID)
	})
}

func (b groupBackend) isReady(part v1alpha1.Part) bool {
	return !part.NotListening && slices.ContainsFunc(b.podsOf(part), func(pod *directory.Pod) bool {
		return pod.Ready || inFuture(pod.ProbedUntil.Load())
	})
}

// missing returns the parts that from must still wait for.
func (b groupBackend) missing(from source) []v1alpha1.Part {
	if b.view.insider(from) != nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(b.view.Spec.Group.Parts), func(part v1alpha1.Part) bool {
		return !part.Awaited || b.isReady(part)
	})
}

func (b groupBackend) pick(from source, port *v1alpha1.RoutePort) (netip.AddrPort, bool) {
	if len(b.missing(from)) > 0 {
		return netip.AddrPort{}, false
	}
	return b.backend.pick(from, port)
}

func (b groupBackend) likelyReady(from source, port *v1alpha1.RoutePort) bool {
	return len(b.missing(from)) == 0 && b.backend.likelyReady(from, port)
}

func (b groupBackend) dial(ctx context.Context, from source, port *v1alpha1.RoutePort) (net.Conn, error) {
	for _, part := range b.missing(from) {
		if err := b.probe(ctx, part); err != nil {
			return nil, err
		}
	}
	return b.backend.dial(ctx, from, port)
}

// probe runs the probes of a part's pods, to learn that it is ready before the kubelet has reported that. It does so only for
// a part whose own clients the gateway holds. Those of any other part cannot find it any sooner.
func (b groupBackend) probe(ctx context.Context, part v1alpha1.Part) error {
	leadsToPart := func(port v1alpha1.RoutePort) bool {
		return port.Intercepts != nil && port.Intercepts.Pods.Workload() == part.Workload
	}
	err := errNoBackend
	if part.NotListening || !slices.ContainsFunc(b.view.Spec.Ports, leadsToPart) {
		return err
	}
	for _, pod := range b.podsOf(part) {
		err = errNotReady
		if passesProbes(ctx, pod, 0) {
			pod.ProbedUntil.Store(time.Now().Add(probeValidity).UnixNano())
			return nil
		}
	}
	return err
}
