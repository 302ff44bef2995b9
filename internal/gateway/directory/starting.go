package directory

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"dormouse.dev/dormouse/internal/power/access"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// afterlife is how long a pod that has left the API may still be running, as after a forced deletion.
const afterlife = 2 * time.Minute

// Starting is a pod that has a node, and whose address the API does not have.
type Starting struct {
	Identity *access.Pod
	// Hooked is true if it has a postStart hook.
	Hooked bool
}

// unaddressed is such a pod. left is when it left the API, or zero.
type unaddressed struct {
	*corev1.Pod
	left time.Time
}

// starting is the part of a Directory that knows who may be behind an unknown address.
type starting struct {
	// ranges has each node's pod ranges, in clusters whose Nodes say them.
	ranges      map[string][]netip.Prefix
	unaddressed map[types.UID]unaddressed
	// freed has when each address was last a known pod's.
	freed map[netip.Addr]time.Time
	swept time.Time
}

// SetNode replaces what is known of a node. Either may be nil.
func (d *Directory) SetNode(before, after *corev1.Node) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if after == nil {
		delete(d.ranges, before.Name)
		return
	}
	var ranges []netip.Prefix
	for _, text := range after.Spec.PodCIDRs {
		if prefix, err := netip.ParsePrefix(text); err == nil {
			ranges = append(ranges, prefix.Masked())
		}
	}
	d.ranges[after.Name] = ranges
}

func lacksAddress(pod *corev1.Pod) bool {
	return pod != nil && pod.Spec.NodeName != "" && !pod.Spec.HostNetwork && len(pod.Status.PodIPs) == 0 && !pods.Finished(pod)
}

// follow is SetPod for this part. old is before, if that had an address.
func (s *starting) follow(before, after *corev1.Pod, old *Pod, now time.Time) {
	removed := before != nil && (after == nil || after.UID != before.UID)
	if lacksAddress(before) {
		delete(s.unaddressed, before.UID)
		if removed {
			s.unaddressed[before.UID] = unaddressed{before, now}
		}
	}
	if lacksAddress(after) {
		s.unaddressed[after.UID] = unaddressed{Pod: after}
	}
	if old != nil && removed {
		for _, address := range old.Addresses {
			s.freed[address] = now
		}
	}
	if now.Sub(s.swept) > afterlife {
		s.swept = now
		maps.DeleteFunc(s.unaddressed, func(_ types.UID, pod unaddressed) bool { return !pod.mayRun(now) })
		maps.DeleteFunc(s.freed, func(_ netip.Addr, at time.Time) bool { return now.Sub(at) > afterlife })
	}
}

func (u unaddressed) mayRun(now time.Time) bool {
	return u.left.IsZero() || now.Sub(u.left) <= afterlife
}

// nodeOf returns the node whose pod range has address, or "". The range's first two addresses are the node's own,
// and so those of whatever it masquerades.
func (s *starting) nodeOf(address netip.Addr) (node string, nodesOwn bool) {
	for name, ranges := range s.ranges {
		for _, prefix := range ranges {
			if prefix.Contains(address) {
				return name, address == prefix.Addr() || address == prefix.Addr().Next()
			}
		}
	}
	return "", false
}

// Starting returns the pods that may yet be reported to have address.
func (d *Directory) Starting(address netip.Addr) []Starting {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if _, nodesOwn := d.nodeOf(address); nodesOwn {
		return nil
	}
	return d.describe(func(pod unaddressed) bool { return pod.left.IsZero() })
}

// Suspects returns every pod that can be behind an unknown address: those of the node whose range has it.
// It returns none if the address could also be something else's.
func (d *Directory) Suspects(address netip.Addr) []Starting {
	d.mu.RLock()
	defer d.mu.RUnlock()
	now := d.now()
	node, nodesOwn := d.nodeOf(address)
	if freed, known := d.freed[address]; node == "" || nodesOwn || known && now.Sub(freed) <= afterlife {
		return nil
	}
	return d.describe(func(pod unaddressed) bool { return pod.Spec.NodeName == node && pod.mayRun(now) })
}

func (d *Directory) describe(wanted func(unaddressed) bool) (found []Starting) {
	hasHook := func(container corev1.Container) bool {
		return container.Lifecycle != nil && container.Lifecycle.PostStart != nil
	}
	for _, pod := range d.unaddressed {
		if wanted(pod) {
			found = append(found, Starting{
				Identity: &access.Pod{
					Name:            pod.Namespace + "/" + pod.Name,
					Namespace:       pod.Namespace,
					Labels:          pod.Labels,
					NamespaceLabels: d.namespaces[pod.Namespace],
				},
				Hooked: pod.left.IsZero() && slices.ContainsFunc(pods.LongRunning(&pod.Spec), hasHook),
			})
		}
	}
	return found
}
