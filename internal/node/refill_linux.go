package node

import (
	"context"
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"dormouse.dev/dormouse/internal/node/paging"
)

const (
	// surgeInterval is how often the memory of a pod that has been paged out is looked at.
	surgeInterval = 150 * time.Millisecond
	// refillWindow is how long that goes on after its doze has ended.
	refillWindow = 10 * time.Minute
)

// emptiedPod is a pod whose memory is in swap. Once it has been stored, only refill uses it.
type emptiedPod struct {
	cgroup paging.Cgroup
	surge
	// lastKnown is when the dozer was last seen to look after it.
	lastKnown time.Time
}

// refill reads all of a pod's memory back as soon as the pod begins to go through it, until ctx ends. Page by page, that would
// take it many times as long. A garbage collector would meanwhile stop the program for long enough to fail a probe.
func (d *dozer) refill(ctx context.Context) {
	for wait := scanInterval; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		wait = scanInterval
		for uid, pod := range d.emptiedPods(time.Now()) {
			wait = surgeInterval
			resident, err := pod.cgroup.Resident()
			if err == nil && !pod.look(resident) {
				continue
			}
			d.mu.Lock()
			delete(d.emptied, uid)
			d.mu.Unlock()
			if err == nil {
				go d.readAllBack(uid, pod.cgroup)
			}
		}
	}
}

func (d *dozer) emptiedPods(now time.Time) map[types.UID]*emptiedPod {
	d.mu.Lock()
	defer d.mu.Unlock()
	for uid, pod := range d.emptied {
		if d.pods[uid] != nil || pod.lastKnown.IsZero() {
			pod.lastKnown = now
		}
		if now.Sub(pod.lastKnown) > refillWindow {
			delete(d.emptied, uid)
		}
	}
	return maps.Clone(d.emptied)
}

// readAllBack does so for one pod at a time, and only if the node can well spare the memory.
func (d *dozer) readAllBack(uid types.UID, cgroup paging.Cgroup) {
	d.refilling.Lock()
	defer d.refilling.Unlock()
	if d.isShort(cgroup, 2*cgroup.Swapped()) {
		return
	}
	for _, process := range d.processes.of(uid) {
		paging.ReadAllBack(process.pid)
	}
}
