// Package directory is the gateway's view of the cluster, indexed for lookups on every connection.
package directory

import (
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/netutil/notify"
	"dormouse.dev/dormouse/internal/power/access"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// Workload identifies the controller that owns a set of pods.
type Workload struct {
	Namespace string
	// Key is "Kind/name".
	Key string
}

// Pod is a pod that has an address and has not finished. An update of the pod replaces it, so it can be read without a
// lock.
type Pod struct {
	*corev1.Pod
	Addresses []netip.Addr
	Workload  Workload
	Ready     bool

	// ProbedUntil is when the gateway's own successful probe expires, and BackoffUntil is when the pod may be dialled
	// again after a failure. Both are in Unix nanoseconds.
	ProbedUntil, BackoffUntil atomic.Int64

	name string
}

// Directory indexes pods, nodes, namespaces and NetworkPolicies.
type Directory struct {
	// Changed fires on every change to a pod.
	Changed notify.Signal

	mu sync.RWMutex
	// byAddress has a list for each address, because a new pod can get an address before the old pod's end is observed.
	byAddress  map[netip.Addr][]*Pod
	byWorkload map[Workload][]*Pod
	// replicas has the pods that have the gateway label, by the value of that label.
	replicas   map[string][]*Pod
	namespaces map[string]labels.Set
	policies   map[string]map[string]access.Policy
	starting
	now func() time.Time
}

// New returns an empty directory.
func New() *Directory {
	return &Directory{
		byAddress: map[netip.Addr][]*Pod{}, byWorkload: map[Workload][]*Pod{}, replicas: map[string][]*Pod{},
		namespaces: map[string]labels.Set{}, policies: map[string]map[string]access.Policy{},
		starting: starting{
			ranges:      map[string][]netip.Prefix{},
			unaddressed: map[types.UID]unaddressed{},
			freed:       map[netip.Addr]time.Time{},
		},
		now: time.Now,
	}
}

// SetPod handles a pod event. before is nil for a creation, and after is nil for a deletion.
func (d *Directory) SetPod(before, after *corev1.Pod) {
	defer d.Changed.Broadcast()
	d.mu.Lock()
	defer d.mu.Unlock()
	old := newPod(before)
	d.trackPod(before, after, old, d.now())
	if old != nil {
		remove(d.byWorkload, old.Workload, old)
		remove(d.replicas, old.Labels[v1alpha1.LabelGateway], old)
		for _, address := range old.Addresses {
			remove(d.byAddress, address, old)
		}
	}
	pod := newPod(after)
	if pod == nil {
		return
	}
	// The order is fixed, so that every replica sends a sticky client to the same pod.
	siblings := append(slices.Clone(d.byWorkload[pod.Workload]), pod)
	slices.SortFunc(siblings, func(a, b *Pod) int { return strings.Compare(a.Name, b.Name) })
	d.byWorkload[pod.Workload] = siblings
	if gateway := pod.Labels[v1alpha1.LabelGateway]; gateway != "" {
		d.replicas[gateway] = append(slices.Clone(d.replicas[gateway]), pod)
	}
	// A hostNetwork pod has the node's address, which does not identify it as a client.
	if !pod.Spec.HostNetwork {
		for _, address := range pod.Addresses {
			d.byAddress[address] = append(d.byAddress[address], pod)
		}
	}
}

func newPod(from *corev1.Pod) *Pod {
	if from == nil || pods.Finished(from) {
		return nil
	}
	pod := &Pod{
		Pod:      from,
		Ready:    pods.Ready(from),
		Workload: Workload{from.Namespace, pods.WorkloadKey(from)},
		name:     from.Namespace + "/" + from.Name,
	}
	for _, podIP := range from.Status.PodIPs {
		// Never dial a loopback address, which is the gateway itself, or a link-local one, such as the node's metadata
		// service.
		if address, err := netip.ParseAddr(podIP.IP); err == nil && address.IsGlobalUnicast() {
			pod.Addresses = append(pod.Addresses, address)
		}
	}
	if len(pod.Addresses) == 0 {
		return nil
	}
	return pod
}

// remove replaces the list with a copy that lacks pod, because callers may still be reading the old list.
func remove[Key comparable](index map[Key][]*Pod, key Key, pod *Pod) {
	index[key] = slices.DeleteFunc(slices.Clone(index[key]), func(p *Pod) bool { return p.UID == pod.UID })
	if len(index[key]) == 0 {
		delete(index, key)
	}
}

// SetNamespace handles a namespace event. before is nil for a creation, and after is nil for a deletion.
func (d *Directory) SetNamespace(before, after *corev1.Namespace) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if after == nil {
		delete(d.namespaces, before.Name)
	} else {
		d.namespaces[after.Name] = after.Labels
	}
}

// SetPolicy handles a NetworkPolicy event. before is nil for a creation, and after is nil for a deletion.
func (d *Directory) SetPolicy(before, after *networkingv1.NetworkPolicy) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if after == nil {
		delete(d.policies[before.Namespace], before.Name)
		if len(d.policies[before.Namespace]) == 0 {
			delete(d.policies, before.Namespace)
		}
		return
	}
	if d.policies[after.Namespace] == nil {
		d.policies[after.Namespace] = map[string]access.Policy{}
	}
	d.policies[after.Namespace][after.Name] = access.CompilePolicy(after)
}

// Pods returns the pods of a workload. The list must not be changed.
func (d *Directory) Pods(workload Workload) []*Pod {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.byWorkload[workload]
}

// Replicas returns the pods, of any namespace, that have a gateway's label. The list must not be changed.
func (d *Directory) Replicas(gateway string) []*Pod {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.replicas[gateway]
}

// Identify returns the client at address, and the pod behind it if there is one.
func (d *Directory) Identify(address netip.Addr) (access.Client, *Pod) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	candidates := d.byAddress[address]
	if len(candidates) == 0 {
		return access.Client{Address: address}, nil
	}
	// Prefer the pod that was seen last, unless it is terminating and another is not.
	pod := candidates[len(candidates)-1]
	for _, other := range candidates {
		if pod.DeletionTimestamp != nil && other.DeletionTimestamp == nil {
			pod = other
		}
	}
	namespace, known := d.namespaces[pod.Namespace]
	if !known {
		return access.Client{Address: address}, nil
	}
	return access.Client{
		Address: address,
		Pod:     &access.Pod{Name: pod.name, Namespace: pod.Namespace, Labels: pod.Labels, NamespaceLabels: namespace},
	}, pod
}

// Admit reports whether the NetworkPolicies of namespace would allow client to reach the destination without the
// gateway.
func (d *Directory) Admit(namespace string, client access.Client, to access.Destination) bool {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return access.Admit(d.policies[namespace], client, to)
}
