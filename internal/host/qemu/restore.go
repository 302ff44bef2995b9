//go:build linux

package qemu

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/uuid"
	"google.golang.org/grpc/status"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/host/files"
	"dormouse.dev/dormouse/internal/host/seed"
)

// restore replaces the instance's memory and disks with a snapshot's. It first gathers all that it needs in the folder incoming,
// and until that is whole, it has touched nothing. What follows needs no space, and is repeated after a crash.
func (m *machine) restore(want *runtimev1.Instance) error {
	if !m.hasFile(incomingDir) {
		err := files.CreateFolder(m.path(incomingDir), func(staged string) error { return m.gather(staged, want) })
		if err != nil {
			cause := status.Convert(err).Message()
			return problem{
				v1alpha1.ReasonRestoreFailed,
				fmt.Errorf("it is left as it was, because its snapshot cannot be used: %s", cause),
			}
		}
	}
	return m.adoptIncoming(want)
}

// gather fills dir with the snapshot's files, as this instance is to have them.
func (m *machine) gather(dir string, want *runtimev1.Instance) error {
	request := want.GetSettings().GetRestore()
	defer m.useSnapshot(request.GetSnapshotId())()
	from := m.snapshotPath(request.GetSnapshotId())
	if _, err := describeSnapshot(from); err != nil {
		return err
	}
	if err := errors.Join(linkAll(dir, from, []string{imageDir, layersDir}), copyAll(dir, from, ownFiles)); err != nil {
		return err
	}
	for original, id := range request.GetDisks() {
		disk := filepath.Join(from, diskPrefix+original)
		if err := files.CheckRoom(dir, files.Stored(disk)); err != nil {
			return err
		}
		if err := files.Copy(filepath.Join(dir, diskPrefix+id), disk); err != nil {
			return err
		}
	}
	if request.GetClone() {
		if err := writeIdentity(dir, want); err != nil {
			return err
		}
	}
	memoryLost, err := m.gatherMemory(dir, from, want)
	if err != nil {
		return err
	}
	return store(dir, restoreFile, &pendingRestore{Sequence: request.GetSequence(), MemoryLost: memoryLost})
}

// writeIdentity replaces the original's seed in dir with a clone's, and adds the script that renews a running guest.
func writeIdentity(dir string, clone *runtimev1.Instance) error {
	original, err := os.ReadFile(filepath.Join(dir, seedFile))
	if err != nil {
		return err
	}
	volume, renewal, err := seed.ForClone(clone, original)
	if err != nil {
		return err
	}
	return errors.Join(
		files.Write(filepath.Join(dir, seedFile), 0o600, volume),
		files.Write(filepath.Join(dir, renewalFile), 0o600, []byte(renewal)),
	)
}

// gatherMemory adds the snapshot's saved guest to dir. If it has one that this instance cannot continue, it says why instead.
func (m *machine) gatherMemory(dir, from string, want *runtimev1.Instance) (memoryLost string, _ error) {
	state, err := load[saved](from, savedFile)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	guest, bootErr := load[boot](from, bootFile)
	if err := errors.Join(err, bootErr); err != nil {
		return "", err
	}
	settings := want.GetSettings()
	request := settings.GetRestore()
	const booted = "it was booted from its snapshot's disks, because "
	switch {
	case request.GetClone() && !state.HasShell:
		return bootedAsClone(errNotListening), nil
	case guest.CPUs > settings.GetCpus() || guest.MemoryBytes > settings.GetMemoryBytes():
		return booted + "the guest in that is larger than its InstanceType", nil
	}
	for i := range guest.Devices {
		d := &guest.Devices[i]
		switch {
		case d.Serial != "":
			d.ID = request.GetDisks()[d.ID]
			if d.ID == "" {
				return booted + "the guest in that had yet to give up a Disk", nil
			}
		case !d.in(devicesOf(want)):
			// Its address may be another machine's by now. So until the guest has given it up, it leads nowhere.
			d.Network = fmt.Sprintf("%.56s-%d", m.id, d.Slot)
			d.ID = d.nic().DeviceID()
		}
	}
	guest.Token = settings.GetBootToken()
	guest.MemoryLost = ""
	guest.IsUnrenewed = guest.IsUnrenewed || request.GetClone()
	if guest.Generation != "" {
		guest.Generation = uuid.NewString()
	}
	return "", errors.Join(linkAll(dir, from, []string{ramFile, memoryFile, savedFile}), store(dir, bootFile, guest))
}

// adoptIncoming ends the guest, and puts the files of the folder incoming in the place of the instance's own.
func (m *machine) adoptIncoming(want *runtimev1.Instance) error {
	incoming := m.path(incomingDir)
	record, err := load[pendingRestore](incoming, restoreFile)
	if err != nil {
		return err
	}
	m.saved = nil
	m.terminate()
	m.updateStatus(runtimev1.State_STATE_STARTING)
	names := slices.Concat(sharedFiles, ownFiles, []string{rootFile})
	if exists(incoming, renewalFile) {
		names = append(names, renewalFile)
	}
	for _, name := range names {
		if err := os.RemoveAll(m.path(name)); err != nil {
			return err
		}
	}
	if err := linkAll(m.dir, incoming, names); err != nil {
		return err
	}
	for _, disk := range want.GetDisks() {
		if err := m.overwriteDisk(disk.GetId(), filepath.Join(incoming, diskPrefix+disk.GetId())); err != nil {
			return err
		}
	}
	if err := cmp.Or(grantAccess(m.dir, m.uid), files.Sync(m.dir)); err != nil {
		return err
	}
	if err := m.change(func(w *desired) { w.Restored = record.Sequence }); err != nil {
		return err
	}
	if err := files.RemoveFolder(incoming); err != nil {
		return err
	}
	// A snapshot of a machine that was off has neither record.
	_, _ = m.loadRecords()
	m.memoryLost = record.MemoryLost
	m.failures = 0
	return nil
}

// overwriteDisk makes the file content the disk with this id, at the size that the disk has now. It does nothing if there is no
// such file.
func (r *Runtime) overwriteDisk(id, content string) error {
	next, err := os.Stat(content)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	current, currentErr := os.Stat(r.diskPath(id))
	switch {
	case err != nil || currentErr != nil:
		return errors.Join(err, currentErr)
	case r.transfers[id]:
		return errTransfer
	}
	if err := os.Truncate(content, max(next.Size(), current.Size())); err != nil {
		return err
	}
	return files.Rename(content, r.diskPath(id))
}
