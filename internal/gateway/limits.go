//go:build linux

package gateway

import (
	"sync"

	"golang.org/x/sys/unix"
)

// share is a bound, and how much of it one namespace and one target may take.
type share struct{ total, namespace, target int }

// spareDescriptors are kept for pipes, watches, probes and the control channel.
const spareDescriptors = 2048

func (l Limits) connections(descriptors, listeners int) share {
	total := min(l.Connections, (descriptors-listeners-min(spareDescriptors, descriptors/4))/2)
	return share{total: total, namespace: total * 4 / 5, target: total * 3 / 5}
}

func (l Limits) held() share {
	return share{total: l.Held, namespace: max(l.Held/4, min(l.HeldPerTarget, l.Held)), target: l.HeldPerTarget}
}

// unidentified is apart from held, so that strangers cannot use up the room of real clients.
func (l Limits) unidentified() share {
	return share{total: 4 * l.HeldPerTarget, namespace: 2 * l.HeldPerTarget, target: l.HeldPerTarget}
}

func descriptorLimit() (int, error) {
	var limit unix.Rlimit
	err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	return int(min(limit.Cur, 1<<30)), err
}

// quota counts connections against a share.
type quota struct {
	mu          sync.Mutex
	total       int
	byNamespace map[string]int
	byTarget    map[*target]int
}

func newQuota() *quota { return &quota{byNamespace: map[string]int{}, byTarget: map[*target]int{}} }

func (q *quota) take(t *target, bound share) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.total >= bound.total || q.byNamespace[t.namespace] >= bound.namespace || q.byTarget[t] >= bound.target {
		return false
	}
	q.total++
	q.byNamespace[t.namespace]++
	q.byTarget[t]++
	return true
}

// join counts targets, not connections: only a target's first needs room in its namespace.
func (q *quota) join(t *target, targetsPerNamespace int) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.byTarget[t] == 0 {
		if q.byNamespace[t.namespace] >= targetsPerNamespace {
			return false
		}
		q.byNamespace[t.namespace]++
	}
	q.byTarget[t]++
	return true
}

// part undoes join.
func (q *quota) part(t *target) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if decrement(q.byTarget, t) {
		decrement(q.byNamespace, t.namespace)
	}
}

// give undoes take.
func (q *quota) give(t *target) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.total--
	decrement(q.byNamespace, t.namespace)
	decrement(q.byTarget, t)
}

// counts returns what t has taken, and what its namespace has.
func (q *quota) counts(t *target) (ofTarget, ofNamespace int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.byTarget[t], q.byNamespace[t.namespace]
}

func (q *quota) used() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.total
}

func decrement[Key comparable](counts map[Key]int, key Key) (last bool) {
	counts[key]--
	if counts[key] > 0 {
		return false
	}
	delete(counts, key)
	return true
}
