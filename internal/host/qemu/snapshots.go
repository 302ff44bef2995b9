//go:build linux

package qemu

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/internal/host/files"
)

var (
	// sharedFiles are replaced or removed but never changed, so instances and snapshots can have hard links to the same ones.
	sharedFiles = []string{imageDir, layersDir, ramFile, memoryFile, savedFile, bootFile}
	// ownFiles belong to an instance's user, and are copied.
	ownFiles = []string{seedFile, ignitionFile, efiFile}
)

func (r *Runtime) snapshotPath(id string) string { return filepath.Join(r.Dir, "snapshots", id) }

// useSnapshot keeps a snapshot from being deleted until release is called.
func (r *Runtime) useSnapshot(id string) (release func()) {
	add := func(users int) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.snapshotUsers[id] += users
		if r.snapshotUsers[id] == 0 {
			delete(r.snapshotUsers, id)
		}
	}
	add(1)
	return func() { add(-1) }
}

// CreateSnapshot implements runtimev1.RuntimeServer.
func (r *Runtime) CreateSnapshot(ctx context.Context, request *runtimev1.CreateSnapshotRequest) (*runtimev1.Snapshot, error) {
	id := request.GetId()
	if err := checkID(id); err != nil {
		return nil, err
	}
	taken := r.takings.DoChan(id, func() (any, error) {
		defer r.useSnapshot(id)()
		if exists(r.snapshotPath(id), snapshotFile) || request.GetInstanceId() == "" {
			return nil, nil
		}
		m, err := r.find(request.GetInstanceId())
		if err != nil {
			return nil, err
		}
		return nil, m.exclusively(r.lifetime, func() error { return m.takeSnapshot(r.lifetime, r.snapshotPath(id)) })
	})
	select {
	case result := <-taken:
		if result.Err != nil {
			return nil, result.Err
		}
		return describeSnapshot(r.snapshotPath(id))
	case <-ctx.Done():
		return nil, status.FromContextError(ctx.Err()).Err()
	}
}

var errNoSnapshot = status.Error(codes.NotFound,
	"the snapshot's data is missing; an administrator can bring back the host's folder, or the Snapshot can be deleted")

func describeSnapshot(dir string) (*runtimev1.Snapshot, error) {
	record, err := load[snapshot](dir, snapshotFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errNoSnapshot
	}
	if err != nil {
		return nil, err
	}
	described := &runtimev1.Snapshot{StoredBytes: files.Stored(dir), UnixNanos: record.TakenAt.UnixNano()}
	if guest, err := load[boot](dir, bootFile); err == nil {
		described.Accelerator = guest.Accelerator
	}
	return described, nil
}

// takeSnapshot hibernates a guest that runs, which makes its memory and all its disks files of one instant. The worker's next step
// wakes it again. So a crash at any point leaves an ordinary instance, and a whole snapshot or none.
func (m *machine) takeSnapshot(ctx context.Context, dir string) error {
	want := m.want()
	hasImage := want.Instance.GetOrigin().GetImage() != ""
	switch {
	case want.awaitsRestore() || m.hasFile(incomingDir):
		return status.Error(codes.FailedPrecondition, "its machine is being restored; it is taken after that")
	case hasImage && !hasRootDisk(m.dir):
		return status.Error(codes.FailedPrecondition, "its machine has never been started; it is taken after that")
	}
	disks := m.diskIDs(want.Instance.Instance)
	var diskBytes int64
	for _, id := range disks {
		diskBytes += files.Stored(m.diskPath(id))
	}
	if err := files.CheckRoom(m.dir, diskBytes); err != nil {
		return err
	}
	record := &snapshot{TakenAt: time.Now()}
	if m.process != nil {
		if err := m.save(ctx); err != nil {
			return err
		}
	}
	if err := errors.Join(m.freezeRoot(ctx), grantAccess(m.dir, m.uid)); err != nil {
		return err
	}
	return files.CreateFolder(dir, func(staged string) error {
		if err := cmp.Or(linkAll(staged, m.dir, sharedFiles), copyAll(staged, m.dir, ownFiles)); err != nil {
			return err
		}
		for _, id := range disks {
			if err := files.Copy(filepath.Join(staged, diskPrefix+id), m.diskPath(id)); err != nil {
				return err
			}
		}
		return store(staged, snapshotFile, record)
	})
}

// diskIDs returns the disks that the guest has, or is to get.
func (m *machine) diskIDs(want *runtimev1.Instance) (ids []string) {
	for _, d := range slices.Concat(devicesOf(want), cmp.Or(m.boot, &boot{}).Devices) {
		if d.Serial != "" && !slices.Contains(ids, d.ID) {
			ids = append(ids, d.ID)
		}
	}
	return ids
}

// linkAll links those of names that the folder from has into the folder to.
func linkAll(to, from string, names []string) error {
	for _, name := range names {
		if err := files.Link(filepath.Join(to, name), filepath.Join(from, name)); err != nil {
			return err
		}
	}
	return nil
}

// copyAll is like linkAll, and makes copies.
func copyAll(to, from string, names []string) error {
	for _, name := range names {
		if !exists(from, name) {
			continue
		}
		if err := files.Copy(filepath.Join(to, name), filepath.Join(from, name)); err != nil {
			return err
		}
	}
	return nil
}

// DeleteSnapshot implements runtimev1.RuntimeServer.
func (r *Runtime) DeleteSnapshot(_ context.Context, request *runtimev1.DeleteSnapshotRequest) (*runtimev1.Done, error) {
	if err := checkID(request.GetId()); err != nil {
		return nil, err
	}
	path := r.snapshotPath(request.GetId())
	// Only the rename is done under the lock, because freeing large files is slow.
	doomed := path + ".deleted" + files.StagedSuffix
	r.mu.Lock()
	isUsed := r.snapshotUsers[request.GetId()] > 0
	var err error
	if !isUsed && exists(path, "") {
		err = files.Rename(path, doomed)
	}
	r.mu.Unlock()
	if isUsed {
		return nil, status.Error(codes.FailedPrecondition, "the snapshot is being written or read")
	}
	return done, errors.Join(err, files.RemoveFolder(doomed))
}
