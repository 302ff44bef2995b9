//go:build linux

package gateway

import (
	"context"
	"errors"
	"hash/crc32"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/gateway/directory"
	"dormouse.dev/dormouse/internal/gateway/relay"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

var (
	errNoBackend  = errors.New("no backend exists yet")
	errNotReady   = errors.New("the backend is not ready")
	errPortClosed = errors.New("the backend is ready but refuses the connection")
)

// backend is a way to reach a target.
type backend interface {
	// pick returns an address that should answer now, if there is one. It must not block.
	pick(from source, port *v1alpha1.RoutePort) (netip.AddrPort, bool)
	// expected reports whether a dial is worth trying before the client is counted as waiting.
	expected(from source, port *v1alpha1.RoutePort) bool
	// dial makes one attempt, and tries harder than pick to find something that is ready.
	dial(ctx context.Context, from source, port *v1alpha1.RoutePort) (net.Conn, error)
}

func (g *Gateway) newBackend(view *view) backend {
	if spec := view.Spec.Backend.Machine; spec != nil {
		return machineBackend{g, *spec}
	}
	if spec := view.Spec.Backend.Pods; spec != nil {
		return &podBackend{
			view:      view,
			directory: g.directory,
			workload:  workloadOf(view.WakeRoute),
			selector:  labels.SelectorFromValidatedSet(spec.Selector),
			sticky:    spec.Sticky,
		}
	}
	return noBackend{}
}

func workloadOf(route *v1alpha1.WakeRoute) directory.Workload {
	if spec := route.Spec.Backend.Pods; spec != nil {
		return directory.Workload{Namespace: route.Namespace, Key: kube.Key(spec.Kind, spec.Name)}
	}
	return directory.Workload{}
}

type noBackend struct{}

func (noBackend) pick(source, *v1alpha1.RoutePort) (netip.AddrPort, bool) {
	return netip.AddrPort{}, false
}

func (noBackend) expected(source, *v1alpha1.RoutePort) bool { return false }

func (noBackend) dial(context.Context, source, *v1alpha1.RoutePort) (net.Conn, error) {
	return nil, errNoBackend
}

const (
	// probeTrust is how long a probe of ours stands in for the kubelet's.
	probeTrust = time.Second
	// shunFor is how long a pod that did not answer is passed over, if there are others.
	shunFor = 2 * time.Second
)

// podBackend dials pods, and only those that the target's workload controls in its own namespace.
type podBackend struct {
	view      *view
	directory *directory.Directory
	workload  directory.Workload
	selector  labels.Selector
	sticky    bool
}

func (b *podBackend) usable(pod *directory.Pod, from source, port *v1alpha1.RoutePort) bool {
	return pod.DeletionTimestamp == nil && !slices.Contains(b.view.Spec.Retired, pod.UID) &&
		b.selector.Matches(labels.Set(pod.Labels)) && from.mayReach(b.view, port, pod.Labels)
}

func (b *podBackend) choose(from source, port *v1alpha1.RoutePort) (chosen *directory.Pod) {
	all := b.directory.Pods(b.workload)
	first := rand.Uint32()
	if b.sticky {
		first = crc32.ChecksumIEEE([]byte(from.String()))
	}
	for i := range all {
		pod := all[(int(first>>1)+i)%len(all)]
		if !pod.Ready && !inFuture(pod.ProbedUntil.Load()) || !b.usable(pod, from, port) {
			continue
		}
		chosen = pod
		if !inFuture(pod.ShunnedUntil.Load()) {
			break
		}
	}
	return chosen
}

func inFuture(unixNano int64) bool { return unixNano != 0 && time.Now().UnixNano() < unixNano }

func (b *podBackend) pick(from source, port *v1alpha1.RoutePort) (netip.AddrPort, bool) {
	pod := b.choose(from, port)
	if pod == nil {
		return netip.AddrPort{}, false
	}
	return addressOf(pod, port.TargetPort), true
}

func (b *podBackend) expected(from source, port *v1alpha1.RoutePort) bool {
	return b.choose(from, port) != nil
}

func addressOf(pod *directory.Pod, port int32) netip.AddrPort {
	return netip.AddrPortFrom(pod.Addresses[0], uint16(port))
}

func (b *podBackend) dial(ctx context.Context, from source, port *v1alpha1.RoutePort) (net.Conn, error) {
	pod := b.choose(from, port)
	if pod == nil {
		var err error
		pod, err = b.probe(ctx, from, port)
		if err != nil {
			return nil, err
		}
	}
	conn, err := (&net.Dialer{Timeout: relay.DialTimeout}).DialContext(ctx, "tcp", addressOf(pod, port.TargetPort).String())
	if err == nil {
		return conn, nil
	}
	pod.ShunnedUntil.Store(time.Now().Add(shunFor).UnixNano())
	if pod.Ready && errors.Is(err, syscall.ECONNREFUSED) {
		return nil, errPortClosed
	}
	return nil, errNotReady
}

// probe finds a pod that is ready before the kubelet has said so.
func (b *podBackend) probe(ctx context.Context, from source, port *v1alpha1.RoutePort) (*directory.Pod, error) {
	err := errNoBackend
	for _, pod := range b.directory.Pods(b.workload) {
		if !b.usable(pod, from, port) {
			continue
		}
		err = errNotReady
		if passesProbes(ctx, pod, port.TargetPort) {
			pod.ProbedUntil.Store(time.Now().Add(probeTrust).UnixNano())
			return pod, nil
		}
	}
	return nil, err
}
