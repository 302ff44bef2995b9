//go:build linux

package qemu

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/host/files"
	"dormouse.dev/dormouse/internal/host/ramfile"
)

// The saved state is valid from when memory.json is written until that is removed, and the guest is paused for all of
// that time. So whenever the runtime is killed, either the saved state is complete and matches the disks, or there is
// no saved state and the guest is still in its QEMU process.

const migrationPoll = 2 * time.Millisecond

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// hibernate saves the guest, unless it is wanted again before that is done.
func (m *machine) hibernate(ctx context.Context) error {
	ctx, done := m.until(ctx, func(power runtimev1.Power) bool { return power != runtimev1.Power_POWER_HIBERNATE })
	defer done()
	if err := m.save(ctx); err != nil && ctx.Err() == nil {
		return problem{
			v1alpha1.ReasonHibernationFailed,
			fmt.Errorf("its memory could not be saved, so it keeps running: %w; check its host's free space", err),
		}
	}
	return nil
}

// save writes the guest's state, and ends its process. If it fails or ctx ends, the guest keeps running.
func (m *machine) save(ctx context.Context) error {
	m.updateStatus(runtimev1.State_STATE_SAVING)
	if err := files.CheckRoom(m.dir, 0); err != nil {
		return err
	}
	// Pages that were damaged must not get a new checksum.
	select {
	case <-m.process.checked:
	case <-ctx.Done():
		return ctx.Err()
	}
	state, err := m.writeMemory(ctx)
	if err != nil {
		if discardErr := m.discardMemory(); discardErr != nil {
			return errors.Join(err, discardErr)
		}
		return errors.Join(err, m.resume())
	}
	m.saved = state
	m.failures = 0
	m.endProcess()
	return nil
}

// writeMemory pauses the guest, writes its state to the files ram and memory, and then writes memory.json.
func (m *machine) writeMemory(ctx context.Context) (*saved, error) {
	if err := m.process.run("stop", nil); err != nil {
		return nil, err
	}
	// The recorded devices must match the paused guest, which may have just released one.
	if err := m.dropUnplugged(); err != nil {
		return nil, err
	}
	state := &saved{RAM: &savedRAM{}, QEMU: m.process.Version.String(), HasShell: m.isOpenInGuest(shellPipe)}
	err := files.Replace(m.path(memoryFile), 0o600, func(rest *os.File) error {
		err := files.Replace(m.path(ramFile), 0o666, func(ram *os.File) (err error) {
			if err := m.migrate(ctx, ram, rest); err != nil {
				return err
			}
			state.RAM.CRC, err = ramfile.Checksum(ctx, ram)
			return err
		})
		if err != nil {
			return err
		}
		state.Bytes, state.CRC, err = checksum(rest)
		return err
	})
	if err := errors.Join(err, ctx.Err()); err != nil {
		return nil, err
	}
	state.RAM.StoredBytes = files.Stored(m.path(ramFile))
	return state, store(m.dir, savedFile, state)
}

// checksum returns the size and the CRC-32C of file.
func checksum(file *os.File) (size int64, crc uint32, err error) {
	sum := crc32.New(castagnoli)
	size, err = io.CopyBuffer(sum, io.NewSectionReader(file, 0, 1<<62), make([]byte, 256<<10))
	return size, sum.Sum32(), err
}

// statePipe returns a pipe for a guest's state. From version 11 on, QEMU no longer takes a file's descriptor for that.
func statePipe() (from, to *os.File, err error) {
	from, to, err = os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	if raw, err := from.SyscallConn(); err == nil {
		// With the default size it is only slower.
		_ = raw.Control(func(descriptor uintptr) { _, _ = unix.FcntlInt(descriptor, unix.F_SETPIPE_SZ, 1<<20) })
	}
	return from, to, nil
}

// migrate has QEMU send the state of its paused guest, and splits that into the two files.
func (m *machine) migrate(ctx context.Context, ram, rest *os.File) error {
	qemu := m.process.monitor
	if err := ram.Truncate(m.boot.MemoryBytes); err != nil {
		return err
	}
	if err := qemu.run("migrate-set-parameters", object{"max-bandwidth": int64(1) << 40}); err != nil {
		return err
	}
	stream, to, err := statePipe()
	if err != nil {
		return err
	}
	// Closing the pipe is also what makes QEMU give up.
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { _ = stream.Close() })()
	if err := errors.Join(qemu.sendFile("memory", to), to.Close()); err != nil {
		return err
	}
	if err := qemu.run("migrate", object{"uri": "fd:memory"}); err != nil {
		return err
	}
	if err := ramfile.Split(io.TeeReader(stream, &files.RoomGuard{Path: m.dir}), m.boot.MemoryBytes, ram, rest); err != nil {
		return err
	}
	result, err := m.awaitMigration()
	if err == nil && result.Status != "completed" {
		return fmt.Errorf("QEMU's save has %s: %s", result.Status, result.Error)
	}
	return err
}

type migration struct {
	Status string
	Error  string `json:"error-desc"`
}

// awaitMigration returns once QEMU is not saving.
func (m *machine) awaitMigration() (migration, error) {
	for {
		progress, err := query[migration](m.process.monitor, "query-migrate", nil, nil)
		if err != nil || slices.Contains([]string{"", "none", "completed", "failed", "cancelled"}, progress.Status) {
			return progress, err
		}
		time.Sleep(migrationPoll)
	}
}

// resume continues a paused guest, after cancelling any save that is in progress.
func (m *machine) resume() error {
	if err := m.process.run("migrate_cancel", nil); err != nil {
		return err
	}
	if _, err := m.awaitMigration(); err != nil {
		return err
	}
	if err := m.process.run("cont", nil); err != nil {
		return err
	}
	m.clockBehind = m.setClock() != nil
	return nil
}

// discardMemory invalidates the saved state, and removes its files. A QEMU that has mapped one keeps that.
func (m *machine) discardMemory() error {
	if err := files.Remove(m.path(savedFile)); err != nil {
		return err
	}
	m.saved = nil
	for _, name := range []string{memoryFile, ramFile} {
		// Freeing a large file is slow, and happens when its last descriptor is closed. Keep one open for a moment, so that
		// a wake does not wait for that.
		if file, err := os.Open(m.path(name)); err == nil {
			time.AfterFunc(time.Second, func() { _ = file.Close() })
		}
		_ = os.Remove(m.path(name))
	}
	return nil
}
