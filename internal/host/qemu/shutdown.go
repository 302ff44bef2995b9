//go:build linux

package qemu

import (
	"context"
	"log/slog"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"
)

// isHostShuttingDown asks the host's systemd. The runtime gets the same signal then as when only its own pod or service is stopped.
func isHostShuttingDown(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	ask := exec.CommandContext(ctx, "/usr/bin/env", "systemctl", "is-system-running")
	// In a pod, this is how the host's programs are reached.
	ask.SysProcAttr = &syscall.SysProcAttr{Chroot: "/proc/1/root"}
	ask.Dir = "/"
	// It fails for every answer but "running".
	answer, _ := ask.Output()
	return strings.TrimSpace(string(answer)) == "stopping"
}

// saveAll hibernates every guest, and must be called after the workers have ended. The next run wakes those that are to be on.
func (r *Runtime) saveAll(ctx context.Context) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var saves sync.WaitGroup
	for _, m := range r.machines {
		if m.process == nil {
			continue
		}
		saves.Go(func() {
			if err := m.save(ctx); err != nil {
				slog.Error("a guest could not be saved before its host shuts down", "id", m.id, "error", err)
				return
			}
			m.releaseNetworks()
		})
	}
	saves.Wait()
}
