//go:build linux

package qemu

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/host/files"
)

const (
	// resyncInterval is how often a running guest is checked when nothing has triggered that.
	resyncInterval = 10 * time.Second
	// maxBackoff limits the delay before a retry, which starts at a second and doubles with each failure.
	maxBackoff = 2 * time.Minute
	// minUptime is how long a guest must run for its exit not to count towards a crash loop.
	minUptime = 30 * time.Second
)

// work reconciles the instance until it has been removed or ctx ends. The guest keeps running after ctx ends.
func (m *machine) work(ctx context.Context) {
	defer close(m.gone)
	last := m.want()
	for ctx.Err() == nil {
		want := m.want()
		if want != last {
			// A change of the desired state ends the backoff.
			last = want
			m.retryAt = time.Time{}
		}
		var wait time.Duration
		if want.Deleting {
			err := m.remove()
			if err == nil {
				return
			}
			m.fail(err)
			wait = time.Until(m.retryAt)
		} else {
			wait = m.step(ctx, want.Instance.Instance)
		}
		m.updateStatus(0)
		if wait > 0 {
			m.waitForChange(ctx, wait)
		}
	}
}

// forever is the wait of a worker that has nothing to do until it is enqueued.
const forever = time.Duration(1<<63 - 1)

func (m *machine) waitForChange(ctx context.Context, wait time.Duration) {
	select {
	case <-ctx.Done():
	case <-m.queued:
	case job := <-m.jobs:
		job()
	case <-time.After(wait):
	}
}

// fail records err as the instance's problem, and backs off.
func (m *machine) fail(err error) {
	reason := v1alpha1.ReasonHostError
	if known, ok := errors.AsType[problem](err); ok {
		reason = known.reason
	}
	slog.Warn("an instance has a problem", "id", m.id, "reason", reason, "error", err)
	m.problem = &runtimev1.Problem{Reason: reason, Message: err.Error()}
	m.retryAt = time.Now().Add(min(time.Second<<min(m.failures, 10), maxBackoff))
	m.failures++
}

// step takes one action towards the desired state, and returns how long to wait before the next.
func (m *machine) step(ctx context.Context, want *runtimev1.Instance) time.Duration {
	if m.process != nil && m.process.ended() {
		m.handleExit()
	}
	if m.process != nil {
		m.trimLog()
	}
	if wait := time.Until(m.retryAt); wait > 0 {
		return min(wait, resyncInterval)
	}
	power := want.GetSettings().GetPower()
	var wait time.Duration
	var err error
	switch {
	case m.want().awaitsRestore() || m.hasFile(incomingDir):
		err = m.restore(want)
	// A hibernated guest that is to be off is restored first, so that it can shut down cleanly.
	case m.process == nil && (power == runtimev1.Power_POWER_ON || power == runtimev1.Power_POWER_OFF && m.saved != nil):
		m.updateStatus(runtimev1.State_STATE_STARTING)
		err = m.start(ctx, want)
	case m.process == nil:
		m.releaseNetworks()
		wait = forever
	case m.process.lost.Load():
		err = m.reconnect()
	case !m.stopping.IsZero() ||
		power == runtimev1.Power_POWER_OFF ||
		power == runtimev1.Power_POWER_ON && m.boot.Token != want.GetSettings().GetBootToken():
		wait = m.shutDown(time.Duration(want.GetSettings().GetShutdownSeconds()) * time.Second)
	case power == runtimev1.Power_POWER_HIBERNATE:
		err = m.hibernate(ctx)
	case m.boot.IsUnrenewed:
		err = m.renew(want)
	default:
		wait, err = m.syncRunning(want)
	}
	switch {
	case err == nil:
		m.problem = nil
	case m.process == nil || !m.process.ended():
		m.fail(err)
	}
	return wait
}

// handleExit cleans up after a QEMU that has exited by itself.
func (m *machine) handleExit() {
	output := logTail(m.path(qemuLog))
	uptime := time.Since(m.started)
	expected := !m.stopping.IsZero()
	wasDamaged := m.process.isDamaged.Load()
	m.terminate()
	if expected {
		return
	}
	if wasDamaged {
		m.memoryLost = "its saved memory turned out to be damaged, so it was booted from its disks"
		return
	}
	m.memoryLost = "its guest ended, and was booted again"
	if uptime >= minUptime {
		m.failures = 0
		return
	}
	m.failures++
	if m.failures > 3 {
		m.fail(problem{
			v1alpha1.ReasonCrashLoop,
			fmt.Errorf("its guest keeps ending soon after it starts; see why with dormouse logs. QEMU said: %q", output),
		})
	}
}

// terminate kills QEMU and releases its networks. Unless there is saved state, which is kept, it releases the disks
// too.
func (m *machine) terminate() {
	m.endProcess()
	if m.saved == nil {
		m.boot = nil
		_ = files.Remove(m.path(bootFile))
		m.unlinkDisks()
	}
	m.releaseNetworks()
}

// endProcess kills QEMU, and leaves its networks. So its clients stay connected, if the guest is woken soon.
func (m *machine) endProcess() {
	if m.process != nil {
		m.process.kill()
	}
	m.process = nil
	m.stopping = time.Time{}
	m.clockBehind = false
}

func (m *machine) releaseNetworks() {
	m.dropClients()
	if err := m.networks.Use(m.id, nil); err != nil {
		slog.Warn("removing a network failed", "id", m.id, "error", err)
	}
}

// shutDown presses the guest's power button, and cuts the power after timeout. It presses at every step, because a
// guest that is still booting misses it.
func (m *machine) shutDown(timeout time.Duration) (wait time.Duration) {
	if m.stopping.IsZero() {
		m.stopping = time.Now()
	}
	if time.Since(m.stopping) < timeout && m.process.run("system_powerdown", nil) == nil {
		return time.Second
	}
	// Quitting, unlike a kill, lets QEMU flush the root disk's qcow2 metadata.
	if m.process.run("quit", nil) == nil {
		select {
		case <-m.process.exited:
		case <-time.After(monitorTimeout):
		}
	}
	m.terminate()
	return 0
}

func (m *machine) remove() error {
	m.saved = nil
	m.terminate()
	if err := files.RemoveFolder(m.dir); err != nil {
		return err
	}
	m.forget(m.id)
	return nil
}
