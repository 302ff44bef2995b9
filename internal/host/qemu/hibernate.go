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
	"dormouse.dev/dormouse/internal/host/files"
)

// Saved state counts from the moment that memory.json is stored, and until that is removed. The guest is paused at both
// moments and all the time between. So whenever a runtime is killed, either the state is whole and the disks
// are as it left them, or there is no state and the guest is still in its process.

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

// save ends the guest's process or, if it fails, leaves the guest running.
func (m *machine) save(ctx context.Context) error {
	var state saved
	// The record of its devices must be that of the paused guest, which may just have given one up.
	err := errors.Join(m.process.run("stop", nil), m.dropUnplugged())
	if err == nil {
		err = files.Replace(m.path(memoryFile), 0o600, func(file *os.File) (err error) {
			if err := m.migrate(ctx, file); err != nil {
				return err
			}
			state, err = describeMemory(file)
			return err
		})
	}
	if err == nil {
		err = store(m.dir, savedFile, &state)
	}
	if err != nil {
		if discardErr := m.discardMemory(); discardErr != nil {
			return errors.Join(err, discardErr)
		}
		return problem{
			"HibernationFailed",
			fmt.Errorf("its memory could not be saved, so it keeps running: %w; check its host's free space", errors.Join(err, m.resume())),
		}
	}
	m.saved, m.failures = &state, 0
	m.end()
	return nil
}

type migration struct {
	Status string
	Error  string `json:"error-desc"`
}

func (m *machine) migrate(ctx context.Context, to *os.File) error {
	qemu := m.process.monitor
	err := errors.Join(
		qemu.run("migrate-set-parameters", object{"max-bandwidth": int64(1) << 40}),
		qemu.give("memory", to),
		qemu.run("migrate", object{"uri": "fd:memory"}),
	)
	if err != nil {
		return err
	}
	for ; ctx.Err() == nil; time.Sleep(5 * migrationPoll) {
		switch progress, err := query[migration](qemu, "query-migrate", nil, nil); {
		case err != nil || progress.Status == "completed":
			return err
		case progress.Status == "failed" || progress.Status == "cancelled":
			return errors.New(progress.Error)
		}
	}
	return ctx.Err()
}

// resume has a paused guest go on, calling off any save that is under way.
func (m *machine) resume() error {
	qemu := m.process.monitor
	for err := qemu.run("migrate_cancel", nil); ; time.Sleep(migrationPoll) {
		progress, queryErr := query[migration](qemu, "query-migrate", nil, nil)
		if err := errors.Join(err, queryErr); err != nil {
			return err
		}
		if slices.Contains([]string{"", "none", "completed", "failed", "cancelled"}, progress.Status) {
			break
		}
	}
	if err := qemu.run("cont", nil); err != nil {
		return err
	}
	m.setClock()
	return nil
}

func (m *machine) discardMemory() error {
	if err := files.Remove(m.path(savedFile)); err != nil {
		return err
	}
	m.saved = nil
	// Freeing a large file takes a while, and happens only when the last descriptor is closed.
	if file, err := os.Open(m.path(memoryFile)); err == nil {
		time.AfterFunc(time.Second, func() { _ = file.Close() })
	}
	_ = os.Remove(m.path(memoryFile))
	return nil
}

// restore gives up state that cannot be loaded, after which the next step boots from the disks. A fault of the host's is only tried again.
func (m *machine) restore(want *runtimev1.Instance) error {
	err := m.loadMemory(want)
	// One refusal may have been the host's, short of memory.
	if errors.Is(err, errExited) {
		m.end()
		time.Sleep(time.Second)
		err = m.loadMemory(want)
	}
	if err == nil {
		// Loaded again over disks that have moved on, it would ruin them.
		err = m.discardMemory()
		if err == nil {
			return m.resume()
		}
	}
	if errors.Is(err, errDamaged) || errors.Is(err, os.ErrNotExist) && !m.hasMemory() || errors.Is(err, errExited) {
		m.memoryLost = fmt.Sprintf("its saved memory could not be restored (%v), so it was booted from its disks", err)
		err = m.discardMemory()
	}
	m.end()
	return err
}

func (m *machine) hasMemory() bool {
	_, err := os.Stat(m.path(memoryFile))
	return err == nil
}

func (m *machine) loadMemory(want *runtimev1.Instance) error {
	memory, err := os.Open(m.path(memoryFile))
	if err != nil {
		return err
	}
	defer memory.Close()
	// QEMU notices only some damage. The check runs while it loads, and no instruction of the guest's runs before both are done.
	checked := make(chan error, 1)
	go func(recorded saved) {
		found, err := describeMemory(memory)
		if err == nil && found != recorded {
			err = errDamaged
		}
		checked <- err
	}(*m.saved)
	err = m.launch(want, memory)
	for status := "inmigrate"; err == nil && status == "inmigrate"; time.Sleep(migrationPoll / 2) {
		status, err = m.process.status()
		if err != nil {
			err = m.explain(err)
		}
	}
	if damage := <-checked; damage != nil {
		return damage
	}
	return err
}

// setClock tells the guest's agent the time, if it has one. Linux would otherwise go on from the moment that it was paused.
func (m *machine) setClock() {
	if !m.hasAgent() {
		return
	}
	agent := m.process.guestAgent
	now := time.Now()
	_ = agent.SetDeadline(now.Add(clockTimeout))
	// The first byte makes the agent drop any half of a request, and the id tells its answer from an earlier one.
	id := now.Format("150405.000000")
	_, _ = fmt.Fprintf(agent, "\xff%s\n", object{"execute": "guest-set-time", "arguments": object{"time": now.UnixNano()}, "id": id})
	for answers := bufio.NewScanner(agent); answers.Scan() && !strings.Contains(answers.Text(), id); { //nolint:revive // It only waits.
	}
}
