// Package footprint keeps a server's resident memory in proportion to its work.
package footprint

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// The values of GOGC, which is how far the heap grows between collections, in percent.
const (
	// A busy server trades memory for fewer collections, as Go does by default.
	busyGrowth = 100
	// A live heap above largeHeap is nearly all cache, so it need not double even then.
	largeHeap       = 48 << 20
	largeHeapGrowth = 40
	// A calm server allocates so little that it collects rarely even with this.
	calmGrowth = 20
)

// A small heap that fills quickly would be collected dozens of times a second. So it gets room for what is allocated in a tenth
// of an interval, up to maxHeadroom.
const (
	collectionsPerInterval = 10
	maxHeadroom            = 40 << 20
	// Go takes any heap to be at least this large.
	smallestHeap = 4 << 20
)

const (
	interval = time.Second
	// A server is busy if it allocates more in an interval than this, and than half of its live heap.
	busyBytes = 4 << 20
	// It is calm once it has not been busy for calmAfter.
	calmAfter = 10 * time.Second
)

// Keep lets the heap grow during a burst of work, and returns memory to the operating system afterwards, until ctx
// ends. Dormouse's servers are calm nearly all the time, and a calm Go program would keep twice the memory that it
// needs. Keep does nothing if GOGC is set.
func Keep(ctx context.Context) {
	// No server offers a heap profile, and its records would only grow.
	runtime.MemProfileRate = 0
	if os.Getenv("GOGC") != "" {
		return
	}
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	growth := busyGrowth
	lastBusy := time.Now()
	// peak is the most that has been allocated in one interval since the server was last calm.
	var allocatedBefore, peak uint64
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		metrics.Read(sample)
		allocated := sample[0].Value.Uint64()
		live := sample[1].Value.Uint64()
		if allocated-allocatedBefore > max(busyBytes, live/2) {
			lastBusy = time.Now()
			peak = max(peak, allocated-allocatedBefore)
		}
		allocatedBefore = allocated

		wanted := growthFor(live, peak, time.Since(lastBusy))
		if wanted == growth {
			continue
		}
		growth = wanted
		debug.SetGCPercent(growth)
		if growth == calmGrowth {
			peak = 0
			debug.FreeOSMemory()
		}
	}
}

func growthFor(live, peak uint64, sinceBusy time.Duration) int {
	switch {
	case sinceBusy >= calmAfter:
		return calmGrowth
	case live > largeHeap:
		return largeHeapGrowth
	}
	headroom := min(peak/collectionsPerInterval, maxHeadroom)
	return max(busyGrowth, int(100*headroom/max(live, smallestHeap)))
}
