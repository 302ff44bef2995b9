package node

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"dormouse.dev/dormouse/internal/node/paging"
	"dormouse.dev/dormouse/internal/power/control"
)

// borrowLease is how long a pod whose requests are shrunk is looked after without word from the controller. It is much longer
// than a doze lasts, because the node needs the most care when the controller is not there to grow requests back.
const borrowLease = 24 * time.Hour

// dozer makes the pods of one node doze.
type dozer struct {
	processes *processTable
	cgroups   paging.Hierarchy
	// turn is held while a pod is paged out, so that the disk has one at a time to write.
	turn chan struct{}
	// hasNews is signalled when news gets an entry.
	hasNews chan struct{}

	// ordering is held while an order is carried out, so that two for one pod cannot both start its doze.
	ordering sync.Mutex
	// refilling is held while all of a pod's memory is read back.
	refilling sync.Mutex

	mu   sync.Mutex
	pods map[types.UID]*dozingPod
	// wakeSets outlast a doze, and go with their pods.
	wakeSets map[types.UID]paging.WakeSet
	// emptied has the pods whose memory is in swap. It outlasts a doze too.
	emptied map[types.UID]*emptiedPod
	news    map[types.UID]bool
}

// dozingPod is a pod that dozes, or has yet to grow back. The dozer's lock guards its fields.
type dozingPod struct {
	control.Doze
	cgroup paging.Cgroup
	// named is when the controller last spoke of it.
	named time.Time
	// awake is the memory that it held before this doze, together with what an earlier one had left in swap.
	awake int64
	// alarm sees the first packet of a use. It is nil unless the pod dozes.
	alarm *watcher
	pace
	stirs
	// obstacle says why the latest attempt to page it out failed, or is "".
	obstacle string
	// reachedLimit is true if that attempt stopped at PageOutLimit.
	reachedLimit bool
	// stopPaging is set while it is being paged out, or waits for its turn.
	stopPaging context.CancelFunc
}

func newDozer(processes *processTable) *dozer {
	return &dozer{
		processes: processes,
		cgroups:   paging.OpenHierarchy(processes.path(1, "root/sys/fs/cgroup")),
		turn:      make(chan struct{}, 1),
		hasNews:   make(chan struct{}, 1),
		pods:      map[types.UID]*dozingPod{},
		wakeSets:  map[types.UID]paging.WakeSet{},
		emptied:   map[types.UID]*emptiedPod{},
		news:      map[types.UID]bool{},
	}
}

// follow carries out what the controller says of one pod. rules say what counts as its use.
func (d *dozer) follow(order control.Doze, rules policy) (control.DozeReport, error) {
	now := time.Now()
	memory, err := paging.ReadMemory(d.processes.root)
	if err != nil {
		return control.DozeReport{}, err
	}
	d.ordering.Lock()
	defer d.ordering.Unlock()
	pod, alarm, err := d.prepare(order, rules)
	if pod == nil || err != nil {
		return control.DozeReport{}, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.pods[order.Pod.UID] = pod
	pod.named = now
	if order.Stage != control.StageDozing {
		d.rouse(pod, now)
		pod.Doze = order
		d.releaseIfAwake(pod)
		return control.DozeReport{}, nil
	}

	pod.Doze = order
	if alarm != nil {
		pod.startDoze(alarm)
	}
	if pod.alarm == nil {
		// Its doze ended while this order was being prepared. The next order starts another.
		pod.Stage = control.StageBorrowing
		return control.DozeReport{}, nil
	}
	pod.probePeriod = order.ProbePeriod
	if err := errors.Join(pod.alarm.arm(rules), pod.sample(now)); err != nil {
		return control.DozeReport{}, err
	}
	d.pageOutIfDue(pod, now)
	return control.DozeReport{
		Obstacle:      pod.obstacle,
		ReachedLimit:  pod.reachedLimit,
		Dozes:         !pod.pagedAt.IsZero(),
		Settled:       pod.settled > 0 && pod.stopPaging == nil,
		AwakeBytes:    pod.awake,
		ResidentBytes: pod.resident,
		MilliCPU:      int64(pod.milliCPU),
		LendableBytes: memory.SwapTotal,
	}, nil
}

// prepare does the slow parts of an order, for which the first packet of another pod must not wait. It returns the order's pod,
// or nil if there is nothing to do, and an alarm if that pod is to start a doze.
func (d *dozer) prepare(order control.Doze, rules policy) (pod *dozingPod, alarm *watcher, err error) {
	d.mu.Lock()
	pod = d.pods[order.Pod.UID]
	dozes := pod != nil && pod.alarm != nil
	d.mu.Unlock()

	if pod == nil && order.Stage == control.StageAwake {
		return nil, nil, nil
	}
	if pod == nil {
		cgroup, found := d.cgroups.Pods()[order.Pod.UID]
		if !found {
			return nil, nil, errors.New("it has no cgroup")
		}
		pod = &dozingPod{cgroup: cgroup}
	}
	if dozes || order.Stage != control.StageDozing {
		return pod, nil, nil
	}
	// The watcher calls back with its own lock held, and the dozer calls the watcher with this one held.
	alarm, err = newWatcher(d.processes, rules, func(client netip.Addr) { go d.stir(pod, client) })
	return pod, alarm, err
}

func (p *dozingPod) startDoze(alarm *watcher) {
	p.alarm = alarm
	p.pace = pace{}
	p.stirs = stirs{}
	p.obstacle = ""
	p.reachedLimit = false
	// If the cgroup cannot be read, the first sample fails too.
	resident, _ := p.cgroup.Resident()
	p.awake = resident + p.cgroup.Swapped()
}

func (p *dozingPod) sample(now time.Time) error {
	resident, residentErr := p.cgroup.Resident()
	cpuTime, cpuErr := p.cgroup.CPUTime()
	if err := errors.Join(residentErr, cpuErr); err != nil {
		return err
	}
	p.addSample(now, resident, cpuTime)
	return nil
}

// rouse ends a pod's doze, if it dozes. The caller must have locked d.mu, as for the next.
func (d *dozer) rouse(pod *dozingPod, now time.Time) {
	if pod.alarm == nil {
		return
	}
	// The use may have come to a pod on another node, and be about to reach this one.
	d.prepareForUse(pod, now)
	if pod.stopPaging != nil {
		pod.stopPaging()
	}
	go pod.alarm.close()
	pod.alarm = nil
	pod.Stage = control.StageBorrowing
}

// releaseIfAwake forgets a pod that needs no more care.
func (d *dozer) releaseIfAwake(pod *dozingPod) {
	if pod.Stage != control.StageAwake {
		return
	}
	delete(d.pods, pod.Pod.UID)
	if err := pod.cgroup.AllowSwap(false); err != nil {
		slog.Error("a pod's limit on swap could not be restored", "pod", pod.Pod.UID, "error", err)
	}
}

// isIdle reports whether the dozer has nothing to look after.
func (d *dozer) isIdle() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.pods) == 0 && len(d.wakeSets) == 0 && len(d.emptied) == 0
}

// tick is called after each scan of the processes.
func (d *dozer) tick(now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.wakeSets, func(pod types.UID, _ paging.WakeSet) bool { return len(d.processes.of(pod)) == 0 })
	for _, pod := range d.pods {
		isGone := pod.sample(now) != nil
		silence := now.Sub(pod.named)
		if pod.alarm != nil && (isGone || silence > control.DozeLease || !pod.alarm.works()) {
			d.rouse(pod, now)
			d.addNews(pod.Pod.UID)
		}
		if isGone || pod.alarm == nil && silence > control.DozeLease && (pod.ShrunkBytes == 0 || silence > borrowLease) {
			pod.Stage = control.StageAwake
			d.releaseIfAwake(pod)
			continue
		}
		// A failure leaves the weight that the kubelet chose.
		_ = pod.cgroup.KeepCPUWeight(pod.AwakeMilliCPU)
		if pod.alarm == nil {
			continue
		}
		hasOutgrown := pod.ShrunkBytes > 0 && (pod.resident > pod.ShrunkBytes || pod.isBusy())
		pod.unreported = pod.unreported || hasOutgrown
		d.reportIfDue(pod, now)
		d.pageOutIfDue(pod, now)
	}
}

// restoreLimits gives all pods of the node the limits on swap that the kubelet chose. An agent that was killed had no time to.
func (d *dozer) restoreLimits() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, pod := range d.pods {
		d.rouse(pod, time.Now())
	}
	for pod, cgroup := range d.cgroups.Pods() {
		if err := cgroup.AllowSwap(false); err != nil {
			slog.Error("a pod's limit on swap could not be restored", "pod", pod, "error", err)
		}
	}
}

// addNews must be called with d.mu locked.
func (d *dozer) addNews(pod types.UID) {
	d.news[pod] = true
	select {
	case d.hasNews <- struct{}{}:
	default:
	}
}

// awaitNews returns the pods that have had news since the last call, as soon as there are any or control.NewsWait has passed.
func (d *dozer) awaitNews(ctx context.Context) control.News {
	select {
	case <-ctx.Done():
		return nil
	case <-time.After(control.NewsWait):
	case <-d.hasNews:
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	news := slices.Collect(maps.Keys(d.news))
	clear(d.news)
	return news
}
