package node

import (
	"net/netip"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"dormouse.dev/dormouse/internal/node/paging"
)

// A dozing pod stirs when a packet arrives that may be use. The agent then reads back the pages that the pod needed last time,
// and tells the controller. The pod answers without waiting for either. If the controller finds that it was no use, as for a
// client that allowFrom marks as passive, the pod goes on dozing.

const (
	// answerTime is how long after a stir the pod's pages are noted, for the next.
	answerTime = 250 * time.Millisecond
	// newsDelay is about how long a first answer takes.
	newsDelay = 50 * time.Millisecond
	// stirRest is the least time between two stirs that have the pages read back.
	stirRest = 30 * time.Second
	// confirmTime is how long after a stir the controller must still want a doze, for the pod to be paged out again.
	confirmTime = 3 * time.Second
	// lastNewsGap is the most by which news of a pod is held back, if that pod stirs again and again without being used.
	lastNewsGap = 10 * time.Second
)

// stirs is what a pod's stirs have led to during one doze.
type stirs struct {
	preparedAt time.Time
	// unreported is true if the controller has yet to hear of the latest.
	unreported bool
	reportedAt time.Time
	newsGap    time.Duration
}

func (d *dozer) stir(pod *dozingPod, client netip.Addr) {
	now := time.Now()
	d.mu.Lock()
	defer d.mu.Unlock()
	if pod.alarm == nil || len(pod.Clients) > 0 && !slices.Contains(pod.Clients, client) {
		return
	}
	d.prepareForUse(pod, now)
	// A front end is about to call the other pods of its group.
	for _, other := range d.pods {
		if other.Owner == pod.Owner && other.alarm != nil {
			d.prepareForUse(other, now)
		}
	}
	pod.unreported = true
	d.reportIfDue(pod, now)
}

// reportIfDue must be called with d.mu locked, as must the next.
func (d *dozer) reportIfDue(pod *dozingPod, now time.Time) {
	since := now.Sub(pod.reportedAt)
	if !pod.unreported || since < pod.newsGap {
		return
	}
	if since > 2*lastNewsGap {
		pod.newsGap = 0
	}
	pod.unreported = false
	pod.reportedAt = now
	pod.newsGap = min(2*pod.newsGap+time.Second, lastNewsGap)
	// The controller's answer is a resize, which keeps the kubelet and the runtime busy. The first answer comes first.
	uid := pod.Pod.UID
	time.AfterFunc(newsDelay, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.addNews(uid)
	})
}

// prepareForUse stops paging the pod out, and starts to read its pages back.
func (d *dozer) prepareForUse(pod *dozingPod, now time.Time) {
	if now.Sub(pod.preparedAt) < stirRest {
		return
	}
	pod.preparedAt = now
	if pod.stopPaging != nil {
		pod.stopPaging()
	}
	if pod.pagedAt.IsZero() || pod.obstacle != "" {
		return
	}
	uid := pod.Pod.UID
	known := d.wakeSets[uid]
	go func() {
		for _, process := range d.processes.of(uid) {
			known.ReadBack(process.pid)
		}
	}()
	time.AfterFunc(answerTime, func() { d.learn(uid) })
}

func (d *dozer) learn(pod types.UID) {
	var pids []int
	for _, process := range d.processes.of(pod) {
		pids = append(pids, process.pid)
	}
	learnt := paging.LearnWakeSet(pids)
	d.mu.Lock()
	defer d.mu.Unlock()
	if learnt != nil {
		d.wakeSets[pod] = learnt
	}
}
