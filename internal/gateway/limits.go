//go:build linux

package gateway

import (
	"sync"

	"golang.org/x/sys/unix"
)

// quotaLimits is a total limit, and how much of it one namespace and one target may use.
type quotaLimits struct{ total, namespace, target int }

// spareDescriptors is how many file descriptors are reserved for pipes, watches, probes and the control channel.
const spareDescriptors = 2048

// connections returns the limits on all connections. Each connection needs two descriptors.
func (l Limits) connections(descriptors, listeners int) quotaLimits {
	total := min(l.Connections, (descriptors-listeners-min(spareDescriptors, descriptors/4))/2)
	return quotaLimits{total: total, namespace: total * 4 / 5, target: total * 3 / 5}
}

func (l Limits) held() quotaLimits {
	return quotaLimits{total: l.Held, namespace: max(l.Held/4, min(l.HeldPerTarget, l.Held)), target: l.HeldPerTarget}
}

// unidentified returns the limits on clients whose pod is not known yet. They are counted separately from held
// connections, so that unknown clients cannot use up the quota of allowed ones.
func (l Limits) unidentified() quotaLimits {
	return quotaLimits{total: 4 * l.HeldPerTarget, namespace: 2 * l.HeldPerTarget, target: l.HeldPerTarget}
}

func descriptorLimit() (int, error) {
	var limit unix.Rlimit
	err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	return int(min(limit.Cur, 1<<30)), err
}

// quota counts connections in total, by namespace and by target.
type quota struct {
	mu          sync.Mutex
	total       int
	byNamespace map[string]int
	byTarget    map[*target]int
}

func newQuota() *quota { return &quota{byNamespace: map[string]int{}, byTarget: map[*target]int{}} }

// acquire counts one connection of t. It reports false, and counts nothing, if that would exceed a limit.
func (q *quota) acquire(t *target, bound quotaLimits) bool {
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

// acquireTarget is like acquire, but limits targets instead of connections: only the first connection of a target
// counts against its namespace.
func (q *quota) acquireTarget(t *target, targetsPerNamespace int) bool {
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

// releaseTarget undoes acquireTarget.
func (q *quota) releaseTarget(t *target) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if decrement(q.byTarget, t) {
		decrement(q.byNamespace, t.namespace)
	}
}

// release undoes acquire.
func (q *quota) release(t *target) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.total--
	decrement(q.byNamespace, t.namespace)
	decrement(q.byTarget, t)
}

// counts returns how much t and its namespace are using.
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

// decrement lowers a count. If that reaches zero, it deletes the key and reports true.
func decrement[Key comparable](counts map[Key]int, key Key) (last bool) {
	counts[key]--
	if counts[key] > 0 {
		return false
	}
	delete(counts, key)
	return true
}
