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

// deletedPodGrace is how long a pod that has been deleted from the API may still be running, as after a forced
// deletion.
const deletedPodGrace = 2 * time.Minute

// Starting is a pod that has been scheduled, and whose address has not been reported yet.
type Starting struct {
	Identity *access.Pod
	Workload Workload
	// HasPostStartHook is true if the pod still exists and one of its containers has a postStart hook.
	HasPostStartHook bool
}

// unaddressed is a scheduled pod without a reported address. deletedAt is zero unless it has been deleted from the API.
type unaddressed struct {
	*corev1.Pod
	deletedAt time.Time
}

// starting is the part of a Directory that tracks which pods may be behind an unknown address.
type starting struct {
	// ranges has each node's pod CIDRs, in clusters that set them on Nodes.
	ranges      map[string][]netip.Prefix
	unaddressed map[types.UID]unaddressed
	// freed records when the pod that last had each address was deleted.
	freed map[netip.Addr]time.Time
	swept time.Time
}

// SetNode handles a node event. before is nil for a creation, and after is nil for a deletion.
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

// trackPod is this part's share of SetPod. old is the Pod made from before, or nil if that had no address.
func (s *starting) trackPod(before, after *corev1.Pod, old *Pod, now time.Time) {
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
	if now.Sub(s.swept) > deletedPodGrace {
		s.swept = now
		maps.DeleteFunc(s.unaddressed, func(_ types.UID, pod unaddressed) bool { return !pod.mayRun(now) })
		maps.DeleteFunc(s.freed, func(_ netip.Addr, at time.Time) bool { return now.Sub(at) > deletedPodGrace })
	}
}

func (u unaddressed) mayRun(now time.Time) bool {
	return u.deletedAt.IsZero() || now.Sub(u.deletedAt) <= deletedPodGrace
}

// nodeOf returns the node whose pod CIDR contains address, or "". nodesOwn is true for the first two addresses of the
// CIDR. Those belong to the node, so any traffic that it masquerades comes from them.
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
	return d.describe(func(pod unaddressed) bool { return pod.deletedAt.IsZero() })
}

// Candidates returns every pod that can be behind an unknown address: the pods without an address on the node whose
// CIDR contains it. It returns none if the address could also belong to something else, such as the node or a recently
// deleted pod.
func (d *Directory) Candidates(address netip.Addr) []Starting {
	d.mu.RLock()
	defer d.mu.RUnlock()
	now := d.now()
	node, nodesOwn := d.nodeOf(address)
	if freed, known := d.freed[address]; node == "" || nodesOwn || known && now.Sub(freed) <= deletedPodGrace {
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
				Workload:         Workload{pod.Namespace, pods.WorkloadKey(pod.Pod)},
				HasPostStartHook: pod.deletedAt.IsZero() && slices.ContainsFunc(pods.LongRunning(&pod.Spec), hasHook),
			})
		}
	}
	return found
}
