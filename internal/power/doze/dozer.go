// Package doze makes pods doze. The node agent pages their memory out, and this package shrinks their requests to match.
//
// The Governor decides which pods should doze, and tells the Dozer, which only notes that down. A controller with one key for
// each pod then talks to the agent and resizes the pod. So no wake waits for any of that. The same controller grows back the
// requests of every pod that nobody wants to doze, whatever has become of its owner, its agent or the last controller.
package doze

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/control"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// orderLease is how long a pod dozes after its owner has last said so. An owner that is reconciled says so twice a minute.
const orderLease = 3 * time.Minute

type queue = workqueue.TypedRateLimitingInterface[ctrl.Request]

// Agents is the part of control.Nodes that a Dozer needs.
type Agents interface {
	Doze(ctx context.Context, node string, doze control.Doze) (control.DozeReport, error)
	News(ctx context.Context, node string) (control.News, error)
}

// Dozer knows which pods should doze, and how far each has got.
type Dozer struct {
	Client children.Client
	Agents Agents
	Clock  clock.PassiveClock
	// After is the default of spec.sleep.dozeAfter. It is zero if dozing is switched off.
	After time.Duration
	// Leaving reports whether Dormouse is being uninstalled.
	Leaving func(context.Context) bool

	mu      sync.Mutex
	entries map[client.ObjectKey]*entry
	// podsOf has the keys of the entries of each owner.
	podsOf map[types.UID][]client.ObjectKey
	// evictedAt has, for an owner, when a pod was evicted that dozed for it.
	evictedAt map[types.UID]time.Time
	// listening has the nodes whose news is being waited for.
	listening map[string]bool
	// running ends with the controller. podQueue is that controller's, and ownerQueues are those of the owners' kinds.
	running     context.Context
	podQueue    queue
	ownerQueues map[string][]queue
	// ledSince is when this process reconciled its first pod.
	ledSince time.Time
}

// entry is what is known of one pod that dozes, or has yet to grow back.
type entry struct {
	uid  types.UID
	node string
	// wasClaimed is true once an owner has said anything of the pod.
	wasClaimed bool
	wish
	progress
}

// wish is what the Governor has said of a pod.
type wish struct {
	ownerKind string
	owner     client.ObjectKey
	ownerUID  types.UID
	// order is nil unless the pod should doze. It is never changed in place.
	order   *control.Doze
	expires time.Time
	// onlyDozes is true if a sleep of the owner would leave the pod running.
	onlyDozes bool
	// replaceableAt is when its owner last found that it could do without the pod for a while. It is zero if it cannot.
	replaceableAt time.Time
}

// progress is what the pod's controller has found.
type progress struct {
	shown
	// agentKnows is true if the agent may be doing something with the pod.
	agentKnows bool
	// lent is the memory by which its request has shrunk.
	lent int64
	// refused is as in situation. It is never changed in place.
	refused map[corev1.ResourceName]string
}

// shown is the part of a pod's progress that its owner's status shows.
type shown struct {
	// Answered is true once the agent has been asked to make the pod doze, and Dozes once it has done so.
	Answered, Dozes       bool
	AwakeMiB, ResidentMiB int64
	Notes                 []string
}

// Summary says how far the pods of one owner have got.
type Summary struct {
	// Dozing is true if all that should doze do.
	Dozing bool
	// Unknown is true if some agent has yet to be asked, as after a restart of the controller.
	Unknown bool
	// Status is nil if there is nothing to show.
	Status *v1alpha1.DozeStatus
	Freed  corev1.ResourceList
}

// Wishes says what an owner wants of its pods.
type Wishes struct {
	// Pods and OnlyDoze are all that may ever doze for it. A sleep stops the former, and leaves the latter running.
	Pods, OnlyDoze []corev1.Pod
	// Order returns the order for a pod that should doze, and nil for any other. If it is nil itself, none should.
	Order func(*corev1.Pod) *control.Doze
	// Replaceable is like Order. It reports whether a pod that cannot grow back may be evicted.
	Replaceable func(*corev1.Pod) bool
}

// Want replaces all that owner has said before. It calls no server.
func (d *Dozer) Want(owner client.Object, wishes Wishes) Summary {
	d.mu.Lock()
	defer d.mu.Unlock()
	var keys []client.ObjectKey
	var known []*corev1.Pod
	all := wishes.Pods
	if len(wishes.OnlyDoze) > 0 {
		all = slices.Concat(wishes.Pods, wishes.OnlyDoze)
	}
	for i := range all {
		pod := &all[i]
		next := wish{
			ownerKind: children.KindOf(owner),
			owner:     client.ObjectKeyFromObject(owner),
			ownerUID:  owner.GetUID(),
			expires:   d.Clock.Now().Add(orderLease),
			onlyDozes: i >= len(wishes.Pods),
		}
		if wishes.Order != nil {
			next.order = wishes.Order(pod)
		}
		if wishes.Replaceable != nil && wishes.Replaceable(pod) {
			next.replaceableAt = d.Clock.Now()
		}
		if next.order != nil || IsShrunk(pod) {
			d.setWish(pod, next)
			keys = append(keys, client.ObjectKeyFromObject(pod))
			known = append(known, pod)
		}
	}
	for _, key := range d.podsOf[owner.GetUID()] {
		if e := d.entries[key]; e != nil && e.ownerUID == owner.GetUID() && !slices.Contains(keys, key) {
			e.wish = wish{}
			d.enqueuePod(key)
		}
	}
	delete(d.podsOf, owner.GetUID())
	if len(keys) > 0 {
		d.podsOf[owner.GetUID()] = keys
	}
	return d.summarize(known)
}

// entryOf adds an entry if pod has none. The caller must have locked d.mu, as for the next three.
func (d *Dozer) entryOf(pod *corev1.Pod) *entry {
	key := client.ObjectKeyFromObject(pod)
	if e := d.entries[key]; e == nil || e.uid != pod.UID {
		d.entries[key] = &entry{uid: pod.UID, node: pod.Spec.NodeName}
	}
	return d.entries[key]
}

func (d *Dozer) setWish(pod *corev1.Pod, next wish) {
	e := d.entryOf(pod)
	changed := e.ownerKind == "" || !next.replaceableAt.IsZero() || !reflect.DeepEqual(e.order, next.order)
	if (e.order == nil) != (next.order == nil) {
		e.shown = shown{}
	}
	e.wish = next
	e.wasClaimed = true
	if changed {
		d.enqueuePod(client.ObjectKeyFromObject(pod))
	}
}

// enqueuePod does nothing before the controller has started. It then begins with every pod that has an entry.
func (d *Dozer) enqueuePod(key client.ObjectKey) {
	if d.podQueue != nil {
		d.podQueue.Add(ctrl.Request{NamespacedName: key})
	}
}

func (d *Dozer) enqueueOwner(e *entry) {
	for _, to := range d.ownerQueues[e.ownerKind] {
		to.Add(ctrl.Request{NamespacedName: e.owner})
	}
}

func (d *Dozer) summarize(known []*corev1.Pod) (summary Summary) {
	status := &v1alpha1.DozeStatus{}
	summary.Freed = corev1.ResourceList{}
	var ordered int32
	for _, pod := range known {
		e := d.entryOf(pod)
		for _, note := range e.Notes {
			status.Notes = append(status.Notes, health.Clip("pod "+pod.Name+": "+note))
		}
		if e.order == nil {
			continue
		}
		ordered++
		summary.Unknown = summary.Unknown || !e.Answered
		pods.AddRequests(summary.Freed, freedBy(pod))
		if e.Dozes {
			status.Pods++
			status.AwakeMemoryMiB += e.AwakeMiB
			status.ResidentMemoryMiB += e.ResidentMiB
		}
	}
	summary.Dozing = ordered > 0 && status.Pods == ordered
	slices.Sort(status.Notes)
	status.Notes = status.Notes[:min(len(status.Notes), v1alpha1.MaxDozeNotes)]
	if status.Pods > 0 || len(status.Notes) > 0 {
		summary.Status = status
	}
	return summary
}

// read returns a copy of pod's entry, which it adds if there is none.
func (d *Dozer) read(pod *corev1.Pod) entry {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ledSince.IsZero() {
		d.ledSince = d.Clock.Now()
	}
	return *d.entryOf(pod)
}

// store keeps the progress of a copy that read has returned, and tells the owner of any change that it shows.
func (d *Dozer) store(key client.ObjectKey, updated *entry) {
	d.mu.Lock()
	defer d.mu.Unlock()
	e := d.entries[key]
	if e == nil || e.uid != updated.uid {
		return
	}
	// The owner may have changed its mind meanwhile. The pod is then in the queue again.
	if (e.order == nil) != (updated.order == nil) {
		updated.shown = e.shown
	}
	if !equality.Semantic.DeepEqual(e.shown, updated.shown) {
		d.enqueueOwner(e)
	}
	e.progress = updated.progress
	if e.ownerKind == "" && !e.agentKnows && e.lent == 0 {
		delete(d.entries, key)
	}
}

func (d *Dozer) drop(key client.ObjectKey) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.entries, key)
}

// planWithinLimit plans a pod's requests, and counts the memory that it is about to lend against its node at once.
func (d *Dozer) planWithinLimit(s situation, updated *entry) (wanted requests, notes []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, other := range d.entries {
		if other.node == updated.node && other.uid != updated.uid {
			s.lentByOthers += other.lent
		}
	}
	wanted, notes = s.plan()
	updated.lent = max(updated.lent, s.awake.total(corev1.ResourceMemory)-wanted.total(corev1.ResourceMemory))
	d.entryOf(s.pod).lent = updated.lent
	return wanted, notes
}
