package footprint

import (
	"testing"
	"time"
)

func TestOnlyASmallHeapThatFillsQuicklyGetsMoreRoom(t *testing.T) {
	for _, c := range []struct {
		liveMiB, peakMiB uint64
		sinceBusy        time.Duration
		want             int
	}{
		{10, 50, 0, 100},
		{10, 200, 0, 200},
		{10, 5000, 0, 400},
		{0, 5000, 0, 1000},
		{100, 5000, 0, 40},
		{10, 5000, time.Minute, 20},
	} {
		if got := growthFor(c.liveMiB<<20, c.peakMiB<<20, c.sinceBusy); got != c.want {
			t.Errorf("%+v: the heap may grow by %d%%", c, got)
		}
	}
}
