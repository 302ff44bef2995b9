//go:build linux

package qemu

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/internal/host/files"
)

const (
	// tendEvery is how often a guest that runs is looked at for no reason.
	tendEvery = 10 * time.Second
	// A failure is tried again after a second, and then after twice as long each time.
	maxBackoff = 2 * time.Minute
	// A guest that ends sooner than this after its start has failed.
	shortLife = 30 * time.Second
)

// machine is one instance.
type machine struct {
	*Runtime
	id, dir string
	uid     uint32
	// poked holds a reason for another step.
	poked chan struct{}

	mu     sync.Mutex
	wanted *wanted
	// published is what the worker has last said, and interrupt ends its wait for an image.
	published *runtimev1.InstanceStatus
	interrupt context.CancelFunc

	// The rest is the worker's. boot is nil if no guest runs or is saved.
	process  *process
	boot     *boot
	saved    *saved
	problem  *runtimev1.Problem
	started  time.Time
	stopping time.Time
	// watchedSince is when this runtime started its QEMU, or found it running.
	watchedSince time.Time
	// memoryLost is to be told of the next boot.
	memoryLost string
	diskSizes  map[string]int64
	failures   int
	retryAt    time.Time
}

// problem is a failure with a reason of its own.
type problem struct {
	reason string
	error
}

func (m *machine) path(name string) string { return filepath.Join(m.dir, name) }

func (m *machine) poke() {
	select {
	case m.poked <- struct{}{}:
	default:
	}
}

// want returns what is wanted, which must not be changed.
func (m *machine) want() *wanted {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.wanted
}

// change stores what edit makes of a copy of what is wanted.
func (m *machine) change(edit func(*wanted)) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	next := *m.wanted
	next.Instance.Instance = proto.CloneOf(next.Instance.Instance)
	edit(&next)
	if proto.Equal(next.Instance.Instance, m.wanted.Instance.Instance) &&
		next.Deleting == m.wanted.Deleting &&
		slices.Equal(next.DockerConfig, m.wanted.DockerConfig) {
		return nil
	}
	// A deletion is how a full disk gets room again, so it must not need any.
	if err := store(m.dir, wantedFile, &next); err != nil && !next.Deleting {
		return err
	}
	m.wanted = &next
	if m.interrupt != nil && (next.Deleting || next.Instance.GetSettings().GetPower() != runtimev1.Power_POWER_ON) {
		m.interrupt()
	}
	m.poke()
	return nil
}

// describe returns the instance with its status. A state that is about to be left is given as the one that follows.
func (m *machine) describe() *runtimev1.Instance {
	m.mu.Lock()
	defer m.mu.Unlock()
	instance := proto.CloneOf(m.wanted.Instance.Instance)
	instance.Status = proto.CloneOf(m.published)
	state := &instance.Status.State
	power := instance.GetSettings().GetPower()
	down := *state == runtimev1.State_STATE_STOPPED || *state == runtimev1.State_STATE_HIBERNATED
	switch {
	case m.wanted.Deleting, *state == runtimev1.State_STATE_HIBERNATED && power == runtimev1.Power_POWER_OFF:
		*state = runtimev1.State_STATE_STOPPING
	case down && power == runtimev1.Power_POWER_ON:
		*state = runtimev1.State_STATE_STARTING
	}
	return instance
}

// publish says what the worker knows. doing is the state to give, or zero for the one that it is in.
func (m *machine) publish(doing runtimev1.State) {
	status := &runtimev1.InstanceStatus{State: doing, Problem: m.problem}
	switch {
	case doing != 0:
	case m.process != nil && !m.stopping.IsZero():
		status.State = runtimev1.State_STATE_STOPPING
	case m.process != nil:
		status.State = runtimev1.State_STATE_RUNNING
	case m.saved != nil:
		status.State = runtimev1.State_STATE_HIBERNATED
		status.SavedBytes = m.saved.Bytes
	default:
		status.State = runtimev1.State_STATE_STOPPED
	}
	if b := m.boot; b != nil {
		status.Cpus = b.CPUs
		status.MemoryBytes = b.MemoryBytes
		status.BootToken = b.Token
		status.Accelerator = b.Accelerator
		status.MemoryLost = b.MemoryLost
		status.Silent = b.Silent
		if status.Problem == nil {
			status.Problem = m.silenceProblem()
		}
		for _, d := range b.Devices {
			status.Devices = append(status.Devices, d.ID)
		}
	}
	m.mu.Lock()
	changed := !proto.Equal(m.published, status)
	m.published = status
	m.mu.Unlock()
	if changed {
		m.announce(m.id)
	}
}

// work takes steps until the instance has been removed, or ctx ends. A guest runs on after that.
func (m *machine) work(ctx context.Context) {
	for last := m.want(); ctx.Err() == nil; {
		want := m.want()
		if want != last {
			last, m.retryAt = want, time.Time{}
		}
		var wait time.Duration
		if !want.Deleting {
			wait = m.step(ctx, want.Instance.Instance)
		} else if err := m.remove(); err != nil {
			m.fail(err)
			wait = time.Until(m.retryAt)
		} else {
			return
		}
		m.publish(0)
		if wait > 0 {
			m.sleep(ctx, wait)
		}
	}
}

// forever is a wait that only a change ends.
const forever = time.Duration(1<<63 - 1)

func (m *machine) sleep(ctx context.Context, wait time.Duration) {
	select {
	case <-ctx.Done():
	case <-m.poked:
	case <-time.After(wait):
	}
}

func (m *machine) fail(err error) {
	reason := "HostError"
	if known, ok := errors.AsType[problem](err); ok {
		reason = known.reason
	}
	slog.Warn("an instance has a problem", "id", m.id, "reason", reason, "error", err)
	m.problem = &runtimev1.Problem{Reason: reason, Message: err.Error()}
	m.retryAt = time.Now().Add(min(time.Second<<min(m.failures, 10), maxBackoff))
	m.failures++
}

// step does one thing, and returns how long to wait before the next.
func (m *machine) step(ctx context.Context, want *runtimev1.Instance) time.Duration {
	if m.process != nil && m.process.ended() {
		m.mourn()
	}
	if m.process != nil {
		m.trimLog()
	}
	if wait := time.Until(m.retryAt); wait > 0 {
		return min(wait, tendEvery)
	}
	power := want.GetSettings().GetPower()
	var wait time.Duration
	var err error
	switch {
	case m.process == nil && (power == runtimev1.Power_POWER_ON || power == runtimev1.Power_POWER_OFF && m.saved != nil):
		m.publish(runtimev1.State_STATE_STARTING)
		err = m.start(ctx, want)
	case m.process == nil:
		wait = forever
	case m.process.lost.Load():
		err = m.reconnect()
	case !m.stopping.IsZero() ||
		power == runtimev1.Power_POWER_OFF ||
		power == runtimev1.Power_POWER_ON && m.boot.Token != want.GetSettings().GetBootToken():
		wait = m.shutDown(time.Duration(want.GetSettings().GetShutdownSeconds()) * time.Second)
	case power == runtimev1.Power_POWER_HIBERNATE:
		m.publish(runtimev1.State_STATE_SAVING)
		err = m.save(ctx)
	default:
		wait, err = m.tend(want)
	}
	switch {
	case err == nil:
		m.problem = nil
	case m.process == nil || !m.process.ended():
		m.fail(err)
	}
	return wait
}

// mourn clears up after a QEMU that has ended by itself.
func (m *machine) mourn() {
	words := lastWords(m.path(qemuLog))
	young := time.Since(m.started) < shortLife
	expected := !m.stopping.IsZero()
	m.end()
	if expected {
		return
	}
	m.memoryLost = "its guest ended, and was booted again"
	if !young {
		m.failures = 0
	} else if m.failures++; m.failures > 3 {
		m.fail(problem{
			"CrashLoop",
			fmt.Errorf("its guest keeps ending soon after it starts; see why with dormouse logs. QEMU said: %q", words),
		})
	}
}

// end stops QEMU at once, and gives back what it had. Saved state stays.
func (m *machine) end() {
	if m.process != nil {
		m.process.kill()
	}
	m.process, m.stopping = nil, (time.Time{})
	if m.saved == nil {
		m.boot = nil
		_ = files.Remove(m.path(bootFile))
		m.unlinkDisks()
	}
	if err := m.networks.Use(m.id, nil); err != nil {
		slog.Warn("removing a network failed", "id", m.id, "error", err)
	}
}

// shutDown presses the power button again and again, since a guest that is still booting misses it, and cuts the power at the deadline.
func (m *machine) shutDown(timeout time.Duration) (wait time.Duration) {
	if m.stopping.IsZero() {
		m.stopping = time.Now()
	}
	if time.Since(m.stopping) < timeout && m.process.run("system_powerdown", nil) == nil {
		return time.Second
	}
	// This lets QEMU flush the root disk's own tables.
	if m.process.run("quit", nil) == nil {
		select {
		case <-m.process.exited:
		case <-time.After(monitorTimeout):
		}
	}
	m.end()
	return 0
}

func (m *machine) remove() error {
	m.saved = nil
	m.end()
	// Once it has lost its name, no crash can bring half of it back.
	if err := os.Rename(m.dir, m.dir+files.StagedSuffix); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	if err := os.RemoveAll(m.dir + files.StagedSuffix); err != nil {
		return err
	}
	m.forget(m.id)
	return nil
}
