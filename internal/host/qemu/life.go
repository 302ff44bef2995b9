//go:build linux

package qemu

import (
	"fmt"
	"slices"
	"time"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
)

// A QEMU that runs says nothing of its guest, which may hang, find nothing to boot, or loop in its boot loader.
// Text on the serial line is no proof either, since boot loaders write there too.

const (
	lifeRecheck = 250 * time.Millisecond
	// maxSilence is far more than a guest needs to reach its network, even when it is emulated.
	maxSilence = 5 * time.Minute
)

// listenForLife records that the guest lives, once it has sent a frame, opened its agent's channel, or written to a disk.
func (m *machine) listenForLife(want *runtimev1.Instance) error {
	if !slices.ContainsFunc(want.GetNetworkInterfaces(), m.networks.HasSpoken) && !m.hasAgent() && !m.hasWritten() {
		return nil
	}
	m.boot.Silent = false
	return store(m.dir, bootFile, m.boot)
}

// hasAgent reports whether an agent in the guest has opened its channel.
func (m *machine) hasAgent() bool {
	type chardev struct {
		Label string
		Open  bool `json:"frontend-open"`
	}
	devices, _ := query[[]chardev](m.process.monitor, "query-chardev", nil, nil)
	return slices.Contains(devices, chardev{guestAgentSocket, true})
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

// silenceProblem returns nil unless a guest that runs has had its time to show life.
func (m *machine) silenceProblem() *runtimev1.Problem {
	if !m.boot.Silent || m.process == nil || time.Since(m.watchedSince) < maxSilence {
		return nil
	}
	return &runtimev1.Problem{
		Reason: "GuestSilent",
		Message: fmt.Sprintf("its guest has shown no sign of life for %s; check that its image boots from BIOS, and see dormouse logs",
			maxSilence),
	}
}
