//go:build linux

package qemu

import (
	"cmp"
	"context"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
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
	// jobs takes work that needs the instance to itself, and gone is closed once its worker has ended.
	jobs chan func()
	gone chan struct{}

	mu      sync.Mutex
	desired *desired
	// status is the latest status that the worker has set.
	status *runtimev1.InstanceStatus
	// interrupt is called with each new desired state, while the worker does something slow.
	interrupt func(*desired)
	// clients are the connections to the guest's ports.
	clients map[net.Conn]bool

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
	memoryLost  string
	clockBehind bool
	// isStarved is true if QEMU has paused the guest for lack of space.
	isStarved bool
	diskSizes map[string]int64
	failures  int
	retryAt   time.Time
}

// problem is an error with a specific reason for the instance's status.
type problem struct {
	reason string
	error
}

func (m *machine) path(name string) string { return filepath.Join(m.dir, name) }

// hasFile reports whether name exists in the instance's folder.
func (m *machine) hasFile(name string) bool { return exists(m.dir, name) }

func exists(dir, name string) bool {
	_, err := os.Stat(filepath.Join(dir, name))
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
	if err := checkDeviceCount(next.Instance.Instance); err != nil {
		return err
	}
	if proto.Equal(next.Instance.Instance, m.desired.Instance.Instance) &&
		next.Deleting == m.desired.Deleting &&
		next.Restored == m.desired.Restored &&
		slices.Equal(next.DockerConfig, m.desired.DockerConfig) {
		return nil
	}
	// A deletion goes ahead even if it cannot be stored, because deleting is how a full disk gets space again.
	if err := store(m.dir, desiredFile, &next); err != nil && !next.Deleting {
		return err
	}
	m.desired = &next
	if m.interrupt != nil {
		m.interrupt(&next)
	}
	m.enqueue()
	return nil
}

// until returns a context that ends once the instance is to be deleted, or to have a power that isPointless reports.
func (m *machine) until(ctx context.Context, isPointless func(runtimev1.Power) bool) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancel(ctx)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.interrupt = func(want *desired) {
		if want.Deleting || isPointless(want.Instance.GetSettings().GetPower()) {
			cancel()
		}
	}
	m.interrupt(m.desired)
	return ctx, cancel
}

// exclusively has the worker run job between two of its steps.
func (m *machine) exclusively(ctx context.Context, job func() error) error {
	result := make(chan error, 1)
	select {
	case m.jobs <- func() { result <- job() }:
		return <-result
	case <-m.gone:
		return status.Errorf(codes.NotFound, "there is no instance %s", m.id)
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
}

// awaitsRestore reports whether a snapshot has yet to take the place of what the instance has.
func (w *desired) awaitsRestore() bool {
	return w.Instance.GetSettings().GetRestore().GetSequence() > w.Restored
}

// describe returns the instance with its status. If the worker has not acted on the desired state yet, it reports the
// transition that comes next, such as Starting for a stopped instance whose power is on.
func (m *machine) describe() *runtimev1.Instance {
	m.mu.Lock()
	defer m.mu.Unlock()
	instance := proto.CloneOf(m.desired.Instance.Instance)
	instance.Status = proto.CloneOf(m.status)
	instance.Status.Restored = m.desired.Restored
	state := &instance.Status.State
	power := instance.GetSettings().GetPower()
	down := *state == runtimev1.State_STATE_STOPPED || *state == runtimev1.State_STATE_HIBERNATED
	switch {
	case m.desired.Deleting, *state == runtimev1.State_STATE_HIBERNATED && power == runtimev1.Power_POWER_OFF:
		*state = runtimev1.State_STATE_STOPPING
	case power == runtimev1.Power_POWER_ON && (down || m.desired.awaitsRestore() && m.status.GetProblem() == nil):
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
	case m.process != nil && m.boot.IsUnrenewed:
		status.State = runtimev1.State_STATE_STARTING
	case m.process != nil:
		status.State = runtimev1.State_STATE_RUNNING
	case m.saved != nil:
		status.State = runtimev1.State_STATE_HIBERNATED
		status.SavedBytes = m.saved.storedBytes()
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
		status.ClockBehind = m.clockBehind
		status.Problem = cmp.Or(m.problem, m.spaceProblem(), m.silenceProblem())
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
