package doze

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"

	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// evictionMemory is how long an owner has to act on the eviction of a dozing pod.
const evictionMemory = 30 * time.Second

// IsEvicted reports whether pod is being evicted, as by a drain.
func IsEvicted(pod corev1.Pod) bool {
	return pods.Condition(&pod, corev1.DisruptionTarget).Status == corev1.ConditionTrue
}

// noteEviction remembers that a dozing pod has been evicted. By the time its owner is reconciled, the pod may be gone, and the
// owner's status may no longer say that it dozed.
func (d *Dozer) noteEviction(_ context.Context, update event.UpdateEvent, _ queue) {
	before := update.ObjectOld.(*corev1.Pod)
	pod := update.ObjectNew.(*corev1.Pod)
	if IsEvicted(*before) || !IsEvicted(*pod) {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	e := d.entries[client.ObjectKeyFromObject(pod)]
	if e == nil || e.uid != pod.UID || e.order == nil || e.onlyDozes {
		return
	}
	d.evictedAt[e.ownerUID] = d.Clock.Now()
	d.enqueueOwner(e)
}

// SawEviction reports whether a dozing pod that a sleep of owner would stop has just been evicted.
func (d *Dozer) SawEviction(owner client.Object) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	at, saw := d.evictedAt[owner.GetUID()]
	return saw && d.Clock.Since(at) < evictionMemory
}

// ForgetEviction is for when owner has gone to sleep, or has found that it must not.
func (d *Dozer) ForgetEviction(owner client.Object) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.evictedAt, owner.GetUID())
}
