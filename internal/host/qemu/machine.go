//go:build linux

package qemu

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
)

// machine is the runtime's state for one instance.
type machine struct {
	*Runtime
	id, dir string
	uid     uint32
	// queued has room for one pending request for another step.
	queued chan struct{}

	mu      sync.Mutex
	desired *desired
	// status is the latest status that the worker has set. interrupt cancels its pull of the image.
	status    *runtimev1.InstanceStatus
	interrupt context.CancelFunc

	// The remaining fields are used only by the worker. boot is nil if the guest is neither running nor hibernated.
	process  *process
	boot     *boot
	saved    *saved
	problem  *runtimev1.Problem
	started  time.Time
	stopping time.Time
	// watchedSince is when this runtime started its QEMU, or found it running.
	watchedSince time.Time
	// memoryLost explains why the guest's memory was lost. It is reported with the next boot.
	memoryLost string
	diskSizes  map[string]int64
	failures   int
	retryAt    time.Time
}

// problem is an error with a specific reason for the instance's status.
type problem struct {
	reason string
	error
}

func (m *machine) path(name string) string { return filepath.Join(m.dir, name) }

// hasFile reports whether name exists in the instance's folder.
func (m *machine) hasFile(name string) bool {
	_, err := os.Stat(m.path(name))
	return err == nil
}

// enqueue asks the worker for another step. It does not block.
func (m *machine) enqueue() {
	select {
	case m.queued <- struct{}{}:
	default:
	}
}

// want returns the desired state, which the caller must not modify.
func (m *machine) want() *desired {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.desired
}

// change applies edit to a copy of the desired state, stores that, and triggers the worker.
func (m *machine) change(edit func(*desired)) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	next := *m.desired
	next.Instance.Instance = proto.CloneOf(next.Instance.Instance)
	edit(&next)
	if proto.Equal(next.Instance.Instance, m.desired.Instance.Instance) &&
		next.Deleting == m.desired.Deleting &&
		slices.Equal(next.DockerConfig, m.desired.DockerConfig) {
		return nil
	}
	// A deletion goes ahead even if it cannot be stored, because deleting is how a full disk gets space again.
	if err := store(m.dir, desiredFile, &next); err != nil && !next.Deleting {
		return err
	}
	m.desired = &next
	if m.interrupt != nil && (next.Deleting || next.Instance.GetSettings().GetPower() != runtimev1.Power_POWER_ON) {
		m.interrupt()
	}
	m.enqueue()
	return nil
}

// describe returns the instance with its status. If the worker has not acted on the desired state yet, it reports the
// transition that comes next, such as Starting for a stopped instance whose power is on.
func (m *machine) describe() *runtimev1.Instance {
	m.mu.Lock()
	defer m.mu.Unlock()
	instance := proto.CloneOf(m.desired.Instance.Instance)
	instance.Status = proto.CloneOf(m.status)
	state := &instance.Status.State
	power := instance.GetSettings().GetPower()
	down := *state == runtimev1.State_STATE_STOPPED || *state == runtimev1.State_STATE_HIBERNATED
	switch {
	case m.desired.Deleting, *state == runtimev1.State_STATE_HIBERNATED && power == runtimev1.Power_POWER_OFF:
		*state = runtimev1.State_STATE_STOPPING
	case down && power == runtimev1.Power_POWER_ON:
		*state = runtimev1.State_STATE_STARTING
	}
	return instance
}

// updateStatus sets the status from the worker's fields, and notifies watchers of a change. transition is the state to
// report, or zero to derive that too.
func (m *machine) updateStatus(transition runtimev1.State) {
	status := &runtimev1.InstanceStatus{State: transition, Problem: m.problem}
	switch {
	case transition != 0:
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
	changed := !proto.Equal(m.status, status)
	m.status = status
	m.mu.Unlock()
	if changed {
		m.notifyWatchers(m.id)
	}
}
