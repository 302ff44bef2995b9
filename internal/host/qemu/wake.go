//go:build linux

package qemu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/host/ramfile"
)

// checkDelay leaves the disk to the pages that a woken guest asks for first, before all the others are read.
const checkDelay = time.Second

var errDamaged = errors.New("the file is damaged")

// wake resumes a hibernated guest. Saved state that is damaged is discarded, so that the next step boots from the disks. State that
// is whole is kept, whatever else goes wrong, until its owner asks for a restart.
func (m *machine) wake(want *runtimev1.Instance) error {
	err := m.loadMemory(want)
	if err == nil {
		// Discard the state before the guest runs. Loading it again after the disks have changed would corrupt them.
		err = m.discardMemory()
		if err == nil {
			return m.resume()
		}
	}
	isRefused := errors.Is(err, errExited) || errors.Is(err, errOtherCPU)
	// The snapshot of a clone still has the memory.
	isExpendable := m.boot.Token != want.GetSettings().GetBootToken() || m.boot.IsUnrenewed
	switch {
	case errors.Is(err, errDamaged), isRefused && isExpendable:
		m.memoryLost = fmt.Sprintf("its saved memory could not be restored (%v), so it was booted from its disks", err)
		err = m.discardMemory()
	case isRefused:
		err = problem{v1alpha1.ReasonMemoryNotLoadable, fmt.Errorf(
			"its memory is kept, but its host cannot load it: %w. It needs QEMU %s, or another with the machine type %s, and %s with "+
				"the CPU that it had. Put that back, or move it to such a host; or give up its memory with dormouse vm restart",
			err, cmp.Or(m.saved.QEMU, "7.2"), m.boot.Machine, m.boot.Accelerator)}
	}
	m.terminate()
	return err
}

// loadMemory starts QEMU with the saved state, and leaves the guest paused.
func (m *machine) loadMemory(want *runtimev1.Instance) error {
	state, err := m.openSaved(memoryFile, m.saved.Bytes)
	if err != nil {
		return err
	}
	defer state.Close()
	// QEMU detects only some corruption, so verify the checksum while it loads.
	checked := make(chan error, 1)
	go func(recorded uint32) {
		_, found, err := checksum(state)
		if err == nil && found != recorded {
			err = errDamaged
		}
		checked <- err
	}(m.saved.CRC)
	err = m.launchWith(want, state)
	if err := cmp.Or(<-checked, err); err != nil {
		return err
	}
	return m.checkCPU()
}

// openSaved opens a file of the saved state, which is damaged unless it has the given size.
func (m *machine) openSaved(name string, size int64) (*os.File, error) {
	info, err := os.Stat(m.path(name))
	if errors.Is(err, os.ErrNotExist) || err == nil && info.Size() != size {
		return nil, errDamaged
	}
	return os.Open(m.path(name))
}

// launchWith returns once a new QEMU has read state.
func (m *machine) launchWith(want *runtimev1.Instance, state io.Reader) (err error) {
	if recorded := m.saved.RAM; recorded != nil {
		ram, err := m.openSaved(ramFile, m.boot.MemoryBytes)
		if err != nil {
			return err
		}
		if err := fillHolesOnTmpfs(ram.Name(), m.boot.MemoryBytes); err != nil {
			return errors.Join(err, ram.Close())
		}
		defer func() { m.process.checkLater(m.lifetime, ram, recorded.CRC) }()
	}
	incoming, feed, err := statePipe()
	if err != nil {
		return err
	}
	defer incoming.Close()
	go func() {
		// If this fails, so does QEMU, which then says why.
		_, _ = io.Copy(feed, state)
		_ = feed.Close()
	}()
	if err := m.launch(want, incoming); err != nil {
		return err
	}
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

// fillHolesOnTmpfs is needed because there, unlike on a disk, reading a hole takes space. QEMU would be killed if there were none.
func fillHolesOnTmpfs(path string, size int64) error {
	var system unix.Statfs_t
	if err := unix.Statfs(path, &system); err != nil || system.Type != unix.TMPFS_MAGIC {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(os.NewSyscallError("fallocate", unix.Fallocate(int(file.Fd()), 0, 0, size)), file.Close())
}

// checkLater verifies ram while the guest runs, and closes it. That also brings the guest's other pages into the page cache. If they
// are damaged, it kills the guest. p may be nil.
func (p *process) checkLater(ctx context.Context, ram *os.File, recorded uint32) {
	if p == nil {
		_ = ram.Close()
		return
	}
	checked := make(chan struct{})
	p.checked = checked
	go func() {
		defer close(checked)
		defer ram.Close()
		select {
		case <-p.exited:
			return
		case <-time.After(checkDelay):
		}
		if found, err := ramfile.Checksum(ctx, ram); err == nil && found != recorded {
			p.isDamaged.Store(true)
			_ = p.handle.Kill()
			<-p.exited
		}
	}()
}
