//go:build linux

package qemu

import (
	"fmt"
	"slices"
	"time"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/api/v1alpha1"
)

// A running QEMU does not prove that its guest works: that may hang, find nothing to boot, or loop in its boot loader.
// Output on the serial console is no proof either, because boot loaders write there too.

const (
	activityRecheck = 250 * time.Millisecond
	// maxSilence is how long a guest may show no activity before that is reported. It is far more than a guest needs to
	// bring up its network, even when emulated.
	maxSilence = 5 * time.Minute
)

// checkActivity clears boot.Silent once the guest has sent a frame, opened its agent's channel, or written to a disk.
func (m *machine) checkActivity(want *runtimev1.Instance) error {
	if !slices.ContainsFunc(want.GetNetworkInterfaces(), m.networks.HasSentFrame) && !m.isOpenInGuest(guestAgentSocket) && !m.hasWritten() {
		return nil
	}
	m.boot.Silent = false
	return store(m.dir, bootFile, m.boot)
}

func (m *machine) hasWritten() bool {
	type disk struct {
		Stats struct {
			Writes int64 `json:"wr_operations"`
		}
	}
	disks, _ := query[[]disk](m.process.monitor, "query-blockstats", nil, nil)
	return slices.ContainsFunc(disks, func(d disk) bool { return d.Stats.Writes > 0 })
}

// silenceProblem returns a problem if a running guest has shown no activity for maxSilence, and otherwise nil.
func (m *machine) silenceProblem() *runtimev1.Problem {
	if !m.boot.Silent || m.process == nil || time.Since(m.watchedSince) < maxSilence {
		return nil
	}
	return &runtimev1.Problem{
		Reason: v1alpha1.ReasonGuestSilent,
		Message: fmt.Sprintf(
			"its guest has shown no sign of life for %s; see dormouse logs, and whether its image needs the other firmware, BIOS or UEFI",
			maxSilence),
	}
}

// spaceProblem returns a problem if QEMU has had to pause the guest, because its host has no space for a write.
func (m *machine) spaceProblem() *runtimev1.Problem {
	if !m.isStarved || m.process == nil {
		return nil
	}
	return &runtimev1.Problem{
		Reason:  v1alpha1.ReasonHostDiskFull,
		Message: "its guest is paused, because its host's disk is full; it goes on once an administrator has freed some space",
	}
}
