//go:build linux

package qemu

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// recoverInstance loads an instance in whatever state an earlier run left it, and reconnects to its QEMU if that still
// runs.
func (r *Runtime) recoverInstance(id string, processes map[string]int) error {
	want, err := load[desired](filepath.Join(r.instancesDir(), id), desiredFile)
	if err != nil {
		return err
	}
	m := r.add(id, want)
	defer m.updateStatus(0)
	bootErr, savedErr := m.loadRecords()
	if pid := processes[processKey(id, m.uid)]; pid != 0 {
		m.process, _ = watchProcess(pid, m.enqueue)
		m.watchedSince = time.Now()
	}
	if m.hasFile(incomingDir) {
		// A restore was cut short. Its worker does that again, whatever the folder has now.
		m.endProcess()
		return nil
	}
	if m.saved != nil && m.boot != nil {
		// The guest is hibernated. A QEMU that is left over has not run since the state was saved.
		m.terminate()
		return nil
	}
	if !errors.Is(savedErr, fs.ErrNotExist) {
		m.memoryLost = fmt.Sprintf("its saved memory could not be restored (%v), so it was booted from its disks",
			errors.Join(bootErr, savedErr))
	} else if m.boot != nil && m.process == nil {
		m.memoryLost = "its guest ended while the runtime was away, as when its host restarts, and was booted again"
	}
	if err := m.discardMemory(); err != nil {
		return err
	}
	if m.boot == nil || m.process == nil || !errors.Is(savedErr, fs.ErrNotExist) {
		m.terminate()
		return nil
	}
	if err := m.reconnect(); err != nil {
		m.terminate()
		return nil
	}
	if err := m.useNetworks(want.Instance.Instance); err != nil {
		m.fail(err)
	}
	return nil
}

// loadRecords reads what the instance's folder says of its guest. A record that cannot be read is left nil.
func (m *machine) loadRecords() (bootErr, savedErr error) {
	m.boot, bootErr = load[boot](m.dir, bootFile)
	m.saved, savedErr = load[saved](m.dir, savedFile)
	return bootErr, savedErr
}

// reconnect connects to a running QEMU again, and resumes its guest if that is paused.
func (m *machine) reconnect() error {
	folder, err := os.Open(m.dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	if err := m.connect(folder); err != nil {
		return err
	}
	return m.ensureRunning()
}
