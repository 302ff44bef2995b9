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

const (
	interval = 10 * time.Second
	// A process that allocates less than idleBytes in an interval is idle.
	idleBytes = 2 << 20
	// Releasing memory is worthwhile once more than burstBytes have been allocated since the last release.
	burstBytes = 32 << 20
	// A live heap above largeHeap is nearly all cache, so it need not double between collections. GOGC is then lowered
	// to largeHeapGrowth.
	largeHeap       = 48 << 20
	largeHeapGrowth = 40
)

// Keep returns memory to the operating system after each burst of work, until ctx ends. Dormouse's servers are idle
// nearly all the time, and an idle Go program collects garbage too rarely to do that by itself.
func Keep(ctx context.Context) {
	// No server offers a heap profile, and its records would only grow.
	runtime.MemProfileRate = 0
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	var lastTick, lastRelease uint64
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		metrics.Read(sample)
		if sample[1].Value.Uint64() > largeHeap && os.Getenv("GOGC") == "" {
			debug.SetGCPercent(largeHeapGrowth)
		}
		allocated := sample[0].Value.Uint64()
		if allocated-lastTick < idleBytes && allocated-lastRelease > burstBytes {
			debug.FreeOSMemory()
			lastRelease = allocated
		}
		lastTick = allocated
	}
}
