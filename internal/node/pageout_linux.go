package node

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"sync"
	"time"

	"dormouse.dev/dormouse/internal/node/paging"
)

const (
	// fruitlessSteps is how many steps in a row must free next to nothing for a pod to count as paged out. A page that is being
	// written is freed only by a later step. One more is allowed for each agedPerStep that the pod holds, because the kernel
	// frees no page that has lately been used until it has gone over all of them once.
	fruitlessSteps = 4
	agedPerStep    = 4 * mebibyte
	leastPause     = 10 * time.Millisecond
	// guardInterval is how often the node's memory is looked at while any pod's request is shrunk.
	guardInterval = 100 * time.Millisecond
)

// pageOutIfDue starts to page a pod out in the background, if it is time to. The caller must have locked d.mu.
func (d *dozer) pageOutIfDue(pod *dozingPod, now time.Time) {
	isConfirmed := pod.preparedAt.IsZero() || pod.named.Sub(pod.preparedAt) > confirmTime
	if pod.stopPaging != nil || !pod.isDue() || !isConfirmed {
		return
	}
	if pod.isBusy() {
		pod.obstacle = "it is busy, although nobody connects to it"
		pod.addObstacle(now)
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	pod.stopPaging = cancel
	limit := pod.PageOutLimit
	go func() {
		defer cancel()
		resident, err := d.pageOutInTurn(ctx, pod.cgroup, limit)
		d.mu.Lock()
		defer d.mu.Unlock()
		pod.stopPaging = nil
		pod.reachedLimit = errors.Is(err, errAtLimit)
		switch {
		case ctx.Err() != nil:
			// The pod may have been released while its limit was being raised.
			d.releaseAgain(pod)
		case err != nil && !pod.reachedLimit:
			pod.obstacle = err.Error()
			pod.addObstacle(time.Now())
		default:
			pod.obstacle = ""
			pod.addPageOut(time.Now(), resident)
			pod.preparedAt = time.Time{}
			d.emptied[pod.Pod.UID] = &emptiedPod{cgroup: pod.cgroup, surge: newSurge(resident, pod.awake)}
		}
	}()
}

// releaseAgain restores the limit on swap of a pod that is no longer looked after. The caller must have locked d.mu.
func (d *dozer) releaseAgain(pod *dozingPod) {
	if d.pods[pod.Pod.UID] == nil {
		d.releaseIfAwake(pod)
	}
}

var errAtLimit = errors.New("no more of it may be in swap")

// pageOutInTurn pages out all that it can, and returns what is left. It stops with errAtLimit once limit is in swap. It leaves the
// disk and the CPU to others for half the time.
func (d *dozer) pageOutInTurn(ctx context.Context, cgroup paging.Cgroup, limit int64) (resident int64, err error) {
	select {
	case <-ctx.Done():
		return 0, ctx.Err()
	case d.turn <- struct{}{}:
		defer func() { <-d.turn }()
	}
	return pageOut(cgroup, 0, func(worked time.Duration) error {
		if cgroup.Swapped() >= limit {
			return errAtLimit
		}
		memory, err := paging.ReadMemory(d.processes.root)
		if obstacle := memory.Obstacle(); err == nil && obstacle != "" {
			return errors.New(obstacle)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(max(worked, leastPause)):
			return err
		}
	})
}

// pageOut goes on until no more than target is left in memory, or the kernel finds nothing more. It calls beforeStep with the
// time that the previous step took, and stops if that fails.
func pageOut(cgroup paging.Cgroup, target int64, beforeStep func(worked time.Duration) error) (resident int64, err error) {
	var worked time.Duration
	resident, err = cgroup.Resident()
	for fruitless := int64(0); err == nil && resident > target && fruitless < fruitlessSteps+resident/agedPerStep; {
		if err := beforeStep(worked); err != nil {
			return resident, err
		}
		// The kubelet sets a container's limit on swap anew at each resize.
		if err := cgroup.AllowSwap(true); err != nil {
			return resident, err
		}
		started := time.Now()
		if err := cgroup.PageOutSome(); err != nil {
			return resident, err
		}
		worked = time.Since(started)

		before := resident
		resident, err = cgroup.Resident()
		fruitless++
		if before-resident >= mebibyte/4 {
			fruitless = 0
		}
	}
	return resident, err
}

// guard keeps the node from running out of memory when many pods wake at once, until ctx ends. The scheduler may have given
// their room to others. So while memory is short, each of them is paged out down to the request that it has now. Those pods
// are slow for a while, and no other pod is touched or evicted.
func (d *dozer) guard(ctx context.Context) {
	for wait := guardInterval; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		borrowers := d.borrowers()
		if len(borrowers) == 0 {
			wait = scanInterval
			continue
		}
		wait = guardInterval
		if !d.isShort(borrowers[0].cgroup, 0) {
			continue
		}
		var work sync.WaitGroup
		for _, one := range borrowers {
			work.Go(func() { d.takeBack(one) })
		}
		work.Wait()
	}
}

// borrower is a pod with the memory that the scheduler sets aside for it.
type borrower struct {
	*dozingPod
	request int64
}

func (d *dozer) borrowers() (found []borrower) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, pod := range d.pods {
		if pod.ShrunkBytes > 0 {
			found = append(found, borrower{pod, pod.ShrunkBytes})
		}
	}
	return found
}

// isShort reports whether the node, or the part of it that is for pods, would be short of memory if more bytes were used. pod
// is the cgroup of any pod.
func (d *dozer) isShort(pod paging.Cgroup, more int64) bool {
	memory, memoryErr := paging.ReadMemory(d.processes.root)
	if memoryErr != nil {
		return false
	}
	room, roomErr := pod.Room()
	return memory.Available-more < memory.Reserve() || roomErr == nil && room-more < memory.Reserve()
}

var errEnough = errors.New("the node has enough memory again")

func (d *dozer) takeBack(from borrower) {
	_, err := pageOut(from.cgroup, from.request, func(time.Duration) error {
		if !d.isShort(from.cgroup, 0) {
			return errEnough
		}
		return nil
	})
	d.mu.Lock()
	defer d.mu.Unlock()
	if err != nil && !errors.Is(err, errEnough) && !errors.Is(err, fs.ErrNotExist) {
		slog.Error("the node is short of memory, and a pod could not be paged out", "pod", from.Pod.UID, "error", err)
	}
	d.releaseAgain(from.dozingPod)
}
