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

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/gateway/directory"
	"dormouse.dev/dormouse/internal/gateway/relay"
)

var (
	errNoBackend  = errors.New("no backend exists yet")
	errNotReady   = errors.New("the backend is not ready")
	errPortClosed = errors.New("the backend is ready but refuses the connection")
	errForbidden  = errors.New("NetworkPolicies let the client reach none of the pods")
)

// backend is a way to reach a target: through its pods, or through the agent of its virtual machine's host.
type backend interface {
	// pick returns an address that should accept a connection now, if there is one. It runs on an event loop, and must
	// not block.
	pick(from source, port *v1alpha1.RoutePort) (netip.AddrPort, bool)
	// likelyReady reports whether a dial is worth trying before the connection is held.
	likelyReady(from source, port *v1alpha1.RoutePort) bool
	// dial makes one attempt to connect. Unlike pick, it may block to find out whether something is ready.
	dial(ctx context.Context, from source, port *v1alpha1.RoutePort) (net.Conn, error)
}

func (g *Gateway) newBackend(view *view, port *v1alpha1.RoutePort) backend {
	if spec := view.Spec.Backend.Machine; spec != nil {
		return machineBackend{g, *spec}
	}
	spec := view.Spec.PodsOf(port)
	if spec == nil {
		return noBackend{}
	}
	pods := &podBackend{
		view:      view,
		directory: g.directory,
		workload:  directory.Workload{Namespace: view.Namespace, Key: spec.Workload()},
		selector:  labels.SelectorFromValidatedSet(spec.Selector),
		sticky:    spec.Sticky,
		family:    spec.IPFamily,
	}
	if group := view.Spec.Group; group != nil && slices.ContainsFunc(group.Parts, func(part v1alpha1.Part) bool { return part.Awaited }) {
		return groupBackend{backend: pods, view: view, directory: g.directory}
	}
	return pods
}

// noBackend is the backend of a WakeRoute that names none. It is never ready.
type noBackend struct{}

func (noBackend) pick(source, *v1alpha1.RoutePort) (netip.AddrPort, bool) {
	return netip.AddrPort{}, false
}

func (noBackend) likelyReady(source, *v1alpha1.RoutePort) bool { return false }

func (noBackend) dial(context.Context, source, *v1alpha1.RoutePort) (net.Conn, error) {
	return nil, errNoBackend
}

const (
	// probeValidity is how long a pod counts as ready after it has passed a probe that the gateway ran itself.
	probeValidity = time.Second
	// dialFailureBackoff is how long a pod is skipped after a failed dial, provided that another pod is ready.
	dialFailureBackoff = 2 * time.Second
)

// podBackend dials pods. It only considers those that the target's workload controls, in the target's namespace.
type podBackend struct {
	view      *view
	directory *directory.Directory
	workload  directory.Workload
	selector  labels.Selector
	sticky    bool
	family    corev1.IPFamily
}

func (b *podBackend) usable(pod *directory.Pod, from source, port *v1alpha1.RoutePort) bool {
	return pod.DeletionTimestamp == nil && !slices.Contains(b.view.Spec.Retired, pod.UID) &&
		b.selector.Matches(labels.Set(pod.Labels)) && from.mayReach(b.view, port, pod.Labels)
}

// choose returns a ready pod, or nil. It starts at a random pod or, if the route is sticky, at one derived from the
// client. A pod that is in backoff is returned only if all ready pods are.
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
		if !inFuture(pod.BackoffUntil.Load()) {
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
	return b.addressOf(pod, port.TargetPort), true
}

func (b *podBackend) likelyReady(from source, port *v1alpha1.RoutePort) bool {
	return b.choose(from, port) != nil
}

// addressOf returns a port of pod in the IP family of the target's Service, since a program may listen only on that.
func (b *podBackend) addressOf(pod *directory.Pod, port int32) netip.AddrPort {
	for _, address := range pod.Addresses {
		if b.family == "" || address.Is4() == (b.family == corev1.IPv4Protocol) {
			return netip.AddrPortFrom(address, uint16(port))
		}
	}
	return addressOf(pod, port)
}

// addressOf returns a port at the pod's first address, which is the one that the kubelet probes.
func addressOf(pod *directory.Pod, port int32) netip.AddrPort {
	return netip.AddrPortFrom(pod.Addresses[0], uint16(port))
}

func (b *podBackend) dial(ctx context.Context, from source, port *v1alpha1.RoutePort) (net.Conn, error) {
	pod := b.choose(from, port)
	if pod == nil && b.forbids(from, port) {
		return nil, errForbidden
	}
	if pod == nil {
		var err error
		pod, err = b.probe(ctx, from, port)
		if err != nil {
			return nil, err
		}
	}
	conn, err := (&net.Dialer{Timeout: relay.DialTimeout}).DialContext(ctx, "tcp", b.addressOf(pod, port.TargetPort).String())
	if err == nil {
		return conn, nil
	}
	pod.BackoffUntil.Store(time.Now().Add(dialFailureBackoff).UnixNano())
	if pod.Ready && errors.Is(err, syscall.ECONNREFUSED) {
		return nil, errPortClosed
	}
	return nil, errNotReady
}

// forbids reports whether some pod is ready, and yet the client may reach none. Admission cannot see that if a
// NetworkPolicy selects labels that the pod template lacks, such as the name of a StatefulSet's pod.
func (b *podBackend) forbids(from source, port *v1alpha1.RoutePort) bool {
	all := b.directory.Pods(b.workload)
	serves := func(pod *directory.Pod) bool { return pod.Ready && pod.DeletionTimestamp == nil }
	reachable := func(pod *directory.Pod) bool { return from.mayReach(b.view, port, pod.Labels) }
	return slices.ContainsFunc(all, serves) && !slices.ContainsFunc(all, reachable)
}

// probe runs the pods' probes from the gateway, to find one that is ready before the kubelet has reported it.
func (b *podBackend) probe(ctx context.Context, from source, port *v1alpha1.RoutePort) (*directory.Pod, error) {
	err := errNoBackend
	for _, pod := range b.directory.Pods(b.workload) {
		if !b.usable(pod, from, port) {
			continue
		}
		err = errNotReady
		if passesProbes(ctx, pod, port.TargetPort) {
			pod.ProbedUntil.Store(time.Now().Add(probeValidity).UnixNano())
			return pod, nil
		}
	}
	return nil, err
}
