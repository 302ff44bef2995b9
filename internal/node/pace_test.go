package node

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

// run samples a pod once a second, and returns the seconds at which it is paged out. comesBack gives the MiB that return in each.
func run(length int, comesBack func(second int) int64) (pagedAt []int) {
	start := time.Unix(0, 0)
	p := pace{probePeriod: 10 * time.Second}
	resident := int64(400 * mebibyte)
	for second := range length {
		now := start.Add(time.Duration(second) * time.Second)
		resident = min(resident+comesBack(second)*mebibyte, 400*mebibyte)
		p.addSample(now, resident, 0)
		if p.isDue() {
			resident = 2 * mebibyte
			p.addPageOut(now, resident)
			pagedAt = append(pagedAt, second)
		}
	}
	return pagedAt
}

func TestAPodThatStaysOutIsPagedOutOnce(t *testing.T) {
	if pagedAt := run(3600, func(int) int64 { return 0 }); len(pagedAt) != 1 || pagedAt[0] != 1 {
		t.Errorf("paged out at %v", pagedAt)
	}
}

func TestMemoryThatComesBackIsPagedOutAgain(t *testing.T) {
	collection := func(second int) int64 { return map[int]int64{120: 300}[second] }
	if pagedAt := run(600, collection); len(pagedAt) != 2 || pagedAt[1] != 122 {
		t.Errorf("paged out at %v", pagedAt)
	}
}

func TestACollectionIsNotTakenForWhatProbesNeed(t *testing.T) {
	// The second begins just after the first has been paged out, and takes three seconds.
	collections := func(second int) int64 { return map[int]int64{120: 300, 124: 100, 125: 100, 126: 100}[second] }
	if pagedAt := run(600, collections); len(pagedAt) != 3 {
		t.Errorf("paged out at %v", pagedAt)
	}
}

func TestNoPodThrashes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		period := rapid.IntRange(1, 900).Draw(t, "period")
		amount := rapid.Int64Range(0, 400).Draw(t, "amount")
		pagedAt := run(3*3600, func(second int) int64 { return map[int]int64{0: amount}[second%period] })
		// Seven reach the longest back-off, and the rest are half an hour apart.
		if len(pagedAt) > 8+6 {
			t.Fatalf("paged out at %v", pagedAt)
		}
	})
}

func TestAPodAtWorkIsBusyUntilItRests(t *testing.T) {
	var p pace
	var cpuTime time.Duration
	for second := range 90 {
		if second < 30 {
			cpuTime += 900 * time.Millisecond
		}
		p.addSample(time.Unix(int64(second), 0), 0, cpuTime)
		if want := second >= 1 && second < 30; (want || second == 89) && p.isBusy() != want {
			t.Fatalf("at second %d it uses %.0fm", second, p.milliCPU)
		}
	}
}
