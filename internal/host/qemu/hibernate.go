//go:build linux

package qemu

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/host/files"
)

// The saved state is valid from when memory.json is written until that is removed, and the guest is paused for all of
// that time. So whenever the runtime is killed, either the saved state is complete and matches the disks, or there is
// no saved state and the guest is still in its QEMU process.

const (
	migrationPoll = 2 * time.Millisecond
	// clockTimeout is how long a wake waits for the guest's agent, if that is connected.
	clockTimeout = 2 * time.Second
)

var errDamaged = errors.New("the file is damaged")

func describeMemory(file *os.File) (saved, error) {
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	size, err := io.CopyBuffer(sum, io.NewSectionReader(file, 0, 1<<62), make([]byte, 256<<10))
	return saved{Bytes: size, CRC: sum.Sum32()}, err
}

// save hibernates the guest and ends its process. If it fails, the guest keeps running.
func (m *machine) save(ctx context.Context) error {
	state, err := m.writeMemory(ctx)
	if err != nil {
		if discardErr := m.discardMemory(); discardErr != nil {
			return errors.Join(err, discardErr)
		}
		err = errors.Join(err, m.resume())
		return problem{
			v1alpha1.ReasonHibernationFailed,
			fmt.Errorf("its memory could not be saved, so it keeps running: %w; check its host's free space", err),
		}
	}
	m.saved = state
	m.failures = 0
	m.terminate()
	return nil
}

// writeMemory pauses the guest, writes its state to the memory file, and then writes memory.json.
func (m *machine) writeMemory(ctx context.Context) (*saved, error) {
	if err := m.process.run("stop", nil); err != nil {
		return nil, err
	}
	// The recorded devices must match the paused guest, which may have just released one.
	if err := m.dropUnplugged(); err != nil {
		return nil, err
	}
	var state saved
	err := files.Replace(m.path(memoryFile), 0o600, func(file *os.File) (err error) {
		if err := m.migrate(ctx, file); err != nil {
			return err
		}
		state, err = describeMemory(file)
		return err
	})
	if err != nil {
		return nil, err
	}
	return &state, store(m.dir, savedFile, &state)
}

type migration struct {
	Status string
	Error  string `json:"error-desc"`
}

func (m *machine) migrate(ctx context.Context, to *os.File) error {
	qemu := m.process.monitor
	if err := qemu.run("migrate-set-parameters", object{"max-bandwidth": int64(1) << 40}); err != nil {
		return err
	}
	if err := qemu.sendFile("memory", to); err != nil {
		return err
	}
	if err := qemu.run("migrate", object{"uri": "fd:memory"}); err != nil {
		return err
	}
	for ctx.Err() == nil {
		progress, err := query[migration](qemu, "query-migrate", nil, nil)
		if err != nil {
			return err
		}
		switch progress.Status {
		case "completed":
			return nil
		case "failed", "cancelled":
			return errors.New(progress.Error)
		}
		time.Sleep(5 * migrationPoll)
	}
	return ctx.Err()
}

// resume continues a paused guest, after cancelling any save that is in progress.
func (m *machine) resume() error {
	qemu := m.process.monitor
	if err := qemu.run("migrate_cancel", nil); err != nil {
		return err
	}
	for {
		progress, err := query[migration](qemu, "query-migrate", nil, nil)
		if err != nil {
			return err
		}
		if slices.Contains([]string{"", "none", "completed", "failed", "cancelled"}, progress.Status) {
			break
		}
		time.Sleep(migrationPoll)
	}
	if err := qemu.run("cont", nil); err != nil {
		return err
	}
	m.setClock()
	return nil
}

// discardMemory invalidates the saved state, and removes its file.
func (m *machine) discardMemory() error {
	if err := files.Remove(m.path(savedFile)); err != nil {
		return err
	}
	m.saved = nil
	// Freeing a large file is slow, and happens when its last descriptor is closed. Keep one open for a moment, so that
	// a wake does not wait for that.
	if file, err := os.Open(m.path(memoryFile)); err == nil {
		time.AfterFunc(time.Second, func() { _ = file.Close() })
	}
	_ = os.Remove(m.path(memoryFile))
	return nil
}

// restore resumes a hibernated guest. Saved state that cannot be loaded is discarded, so that the next step boots from
// the disks. After an error of the host, the state is kept and the restore is retried.
func (m *machine) restore(want *runtimev1.Instance) error {
	err := m.loadMemory(want)
	// Try twice before blaming the state: QEMU also exits when the host is short of memory.
	if errors.Is(err, errExited) {
		m.terminate()
		time.Sleep(time.Second)
		err = m.loadMemory(want)
	}
	if err == nil {
		// Discard the state before the guest runs. Loading it again after the disks have changed would corrupt them.
		err = m.discardMemory()
		if err == nil {
			return m.resume()
		}
	}
	memoryMissing := errors.Is(err, os.ErrNotExist) && !m.hasFile(memoryFile)
	if memoryMissing || errors.Is(err, errDamaged) || errors.Is(err, errExited) {
		m.memoryLost = fmt.Sprintf("its saved memory could not be restored (%v), so it was booted from its disks", err)
		err = m.discardMemory()
	}
	m.terminate()
	return err
}

func (m *machine) loadMemory(want *runtimev1.Instance) error {
	memory, err := os.Open(m.path(memoryFile))
	if err != nil {
		return err
	}
	defer memory.Close()
	// QEMU detects only some corruption, so verify the checksum while it loads. The guest stays paused until both are
	// done.
	checked := make(chan error, 1)
	go func(recorded saved) {
		found, err := describeMemory(memory)
		if err == nil && found != recorded {
			err = errDamaged
		}
		checked <- err
	}(*m.saved)
	err = m.launch(want, memory)
	if err == nil {
		err = m.awaitLoad()
	}
	if damage := <-checked; damage != nil {
		return damage
	}
	return err
}

// awaitLoad waits until QEMU has read the saved state.
func (m *machine) awaitLoad() error {
	for {
		status, err := m.process.status()
		if err != nil {
			return m.explainExit(err)
		}
		if status != "inmigrate" {
			return nil
		}
		time.Sleep(migrationPoll / 2)
	}
}

// setClock sets the guest's clock through its agent, if it has one. Linux would otherwise continue from the time at
// which it was paused.
func (m *machine) setClock() {
	if !m.hasAgent() {
		return
	}
	agent := m.process.guestAgent
	now := time.Now()
	_ = agent.SetDeadline(now.Add(clockTimeout))
	// The byte 0xff makes the agent drop any partial request, and the id distinguishes the reply from earlier ones.
	id := now.Format("150405.000000")
	_, _ = fmt.Fprintf(agent, "\xff%s\n", object{"execute": "guest-set-time", "arguments": object{"time": now.UnixNano()}, "id": id})
	replies := bufio.NewScanner(agent)
	for replies.Scan() {
		if strings.Contains(replies.Text(), id) {
			return
		}
	}
}
