package node

import (
	"time"

	"dormouse.dev/dormouse/internal/power/control"
)

const (
	mebibyte = 1 << 20

	// firstBackOff is the least time between paging a pod out and doing so again. It doubles each time, up to lastBackOff.
	firstBackOff = 20 * time.Second
	lastBackOff  = 30 * time.Minute
	// leastCreep is how much memory must have come back for it to be paged out again, and at least half of what was left.
	leastCreep = 8 * mebibyte
	// calmTime is how long memory must have stopped coming back before it is paged out again. A garbage collection that is still
	// under way would otherwise have to read it twice.
	calmTime = 2 * time.Second
	// mostForProbes is the most memory that a pod's probes are taken to need.
	mostForProbes = 64 * mebibyte
	// settleMargin is added to the period of a pod's probes, for the last of them to end.
	settleMargin = 2 * time.Second
	// cpuMemory is the time over which a pod's use of CPU is averaged.
	cpuMemory = 20 * time.Second
)

// pace decides when a dozing pod is paged out. It decides from samples that it is given, and reads nothing itself.
type pace struct {
	probePeriod time.Duration

	// began and sampled are the times of the first and of the latest sample.
	began, sampled time.Time
	cpuTime        time.Duration
	milliCPU       float64
	// resident is the memory in the latest sample.
	resident int64
	// roseAt is the time of the latest sample in which that had clearly grown.
	roseAt time.Time

	// pagedAt is when the latest attempt to page the pod out ended. It is zero before the first.
	pagedAt time.Time
	backOff time.Duration
	// emptied is what that attempt left, and settled what the pod held once its probes had run. settled is zero until then.
	emptied, settled int64
}

func (p *pace) addSample(now time.Time, resident int64, cpuTime time.Duration) {
	if p.began.IsZero() {
		p.began = now
	} else if elapsed := now.Sub(p.sampled); elapsed > 0 {
		current := 1000 * float64(cpuTime-p.cpuTime) / float64(elapsed)
		weight := min(1, float64(elapsed)/float64(min(now.Sub(p.began), cpuMemory)))
		p.milliCPU += (current - p.milliCPU) * weight
	}
	if resident-p.resident > 2*mebibyte {
		p.roseAt = now
	}
	p.sampled = now
	p.cpuTime = cpuTime
	p.resident = resident
	if !p.pagedAt.IsZero() && p.settled == 0 && now.Sub(p.pagedAt) >= p.probePeriod+settleMargin {
		p.settled = max(1, resident)
	}
}

func (p *pace) isBusy() bool { return p.milliCPU > control.BusyMilliCPU }

// isDue reports whether it is time to try to page the pod out.
func (p *pace) isDue() bool {
	if p.pagedAt.IsZero() {
		// It takes two samples to know whether the pod is busy.
		return p.sampled.Sub(p.began) >= scanInterval/2
	}
	if p.settled == 0 || p.sampled.Sub(p.pagedAt) < p.backOff || p.sampled.Sub(p.roseAt) < calmTime {
		return false
	}
	// Something other than a probe may have run before the pod settled. So the mark is taken to be the lower one at first, and
	// whenever more came back than probes would need.
	mark := p.settled
	if p.backOff == firstBackOff || p.settled-p.emptied > mostForProbes {
		mark = p.emptied
	}
	return p.resident-mark > max(leastCreep, mark/2)
}

// addPageOut records an attempt that has left resident in memory.
func (p *pace) addPageOut(now time.Time, resident int64) {
	switch {
	case p.pagedAt.IsZero():
		p.backOff = firstBackOff
	// Memory that has stayed out for long is worth paging out again soon.
	case now.Sub(p.pagedAt) > lastBackOff+p.backOff:
		p.backOff = 2 * firstBackOff
	default:
		p.backOff = min(2*p.backOff, lastBackOff)
	}
	p.pagedAt = now
	p.resident = resident
	p.emptied = resident
	p.settled = 0
}

// addObstacle records that the pod could not be paged out. The next attempt follows after a back-off, whatever it then holds.
func (p *pace) addObstacle(now time.Time) {
	p.pagedAt = now
	p.backOff = firstBackOff
	p.emptied = 0
	p.settled = max(1, p.resident)
}
