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
	// Less than calm allocated in an interval is rest, and more than burst since the last release is worth another.
	calm, burst = 2 << 20, 32 << 20
	// A heap that is large is nearly all cache, and need not be let double before each collection.
	largeHeap, largeHeapGrowth = 48 << 20, 40
)

// Keep gives memory back whenever a burst of work has ended, until ctx ends. These servers rest
// nearly all the time, and a resting Go program collects too rarely to do that by itself.
func Keep(ctx context.Context) {
	// No server offers a heap profile, and its records would only grow.
	runtime.MemProfileRate = 0
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for lastTick, lastRelease := uint64(0), uint64(0); ; {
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
		if allocated-lastTick < calm && allocated-lastRelease > burst {
			debug.FreeOSMemory()
			lastRelease = allocated
		}
		lastTick = allocated
	}
}
