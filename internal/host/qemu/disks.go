//go:build linux

package qemu

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"syscall"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/internal/host/files"
)

var errTransfer = status.Error(codes.FailedPrecondition, "the disk is being exported or imported; wait for that to end")

// instanceWithDisk returns the instance that has a disk or is to get it, and whether its guest has it now. The caller
// must have locked r.mu.
func (r *Runtime) instanceWithDisk(disk string) (_ *machine, inGuest bool) {
	for _, m := range r.machines {
		instance := m.describe()
		inGuest := slices.Contains(instance.GetStatus().GetDevices(), disk)
		if inGuest || slices.ContainsFunc(instance.GetDisks(), func(d *runtimev1.Disk) bool { return d.GetId() == disk }) {
			return m, inGuest
		}
	}
	return nil, false
}

func (r *Runtime) checkAttach(instance string, disk *runtimev1.Disk) error {
	err := cmp.Or(checkID(disk.GetId()), require(serialPattern.MatchString(disk.GetSerial()), "a serial is up to 20 lower-case letters"))
	if err != nil {
		return err
	}
	if _, err := os.Stat(r.diskPath(disk.GetId())); err != nil {
		return status.Errorf(codes.NotFound, "there is no disk %s", disk.GetId())
	}
	if m, _ := r.instanceWithDisk(disk.GetId()); m != nil && m.id != instance {
		return status.Error(codes.FailedPrecondition, "another instance still has the disk")
	}
	return nil
}

// linkDisk hard-links a disk into an instance's folder, and gives it to that instance's user. The link count is how
// beginTransfer knows that a guest has the disk.
func (r *Runtime) linkDisk(disk, link string, uid uint32) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.transfers[disk] {
		return errors.New("one of its disks is being exported or imported; it goes on once that has ended")
	}
	if err := os.Link(r.diskPath(disk), link); err != nil {
		return err
	}
	return os.Chown(link, int(uid), int(uid))
}

// AttachDisk implements runtimev1.RuntimeServer.
func (r *Runtime) AttachDisk(_ context.Context, request *runtimev1.AttachDiskRequest) (*runtimev1.Done, error) {
	m, err := r.find(request.GetInstanceId())
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.checkAttach(m.id, request.GetDisk()); err != nil {
		return nil, err
	}
	return done, m.change(func(w *desired) {
		w.Instance.Disks = upsert(w.Instance.Disks, request.GetDisk(), (*runtimev1.Disk).GetId)
	})
}

// DetachDisk implements runtimev1.RuntimeServer.
func (r *Runtime) DetachDisk(_ context.Context, request *runtimev1.DetachRequest) (*runtimev1.Done, error) {
	return r.edit(request.GetInstanceId(), true, func(w *desired) {
		w.Instance.Disks = slices.DeleteFunc(w.Instance.Disks, func(disk *runtimev1.Disk) bool {
			return disk.GetId() == request.GetDevice()
		})
	})
}

// EnsureDisk implements runtimev1.RuntimeServer.
func (r *Runtime) EnsureDisk(_ context.Context, request *runtimev1.EnsureDiskRequest) (*runtimev1.Done, error) {
	const sector = 512
	id := request.GetId()
	size := (request.GetSizeBytes() + sector - 1) / sector * sector
	if err := cmp.Or(checkID(id), require(size > 0, "a disk needs a size")); err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	info, err := os.Stat(r.diskPath(id))
	switch {
	case errors.Is(err, fs.ErrNotExist) && request.GetMustExist():
		return nil, status.Error(codes.NotFound,
			"the disk's data is missing; an administrator can bring back the host's folder, or the Disk can be deleted")
	case errors.Is(err, fs.ErrNotExist):
		return done, files.Replace(r.diskPath(id), 0o600, func(disk *os.File) error { return disk.Truncate(size) })
	case err != nil || info.Size() >= size:
		return done, err
	case r.transfers[id]:
		return nil, errTransfer
	}
	if m, _ := r.instanceWithDisk(id); m != nil {
		defer m.enqueue()
	}
	return done, os.Truncate(r.diskPath(id), size)
}

// DeleteDisk implements runtimev1.RuntimeServer.
func (r *Runtime) DeleteDisk(_ context.Context, request *runtimev1.DeleteDiskRequest) (*runtimev1.Done, error) {
	if err := checkID(request.GetId()); err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if m, _ := r.instanceWithDisk(request.GetId()); m != nil {
		return nil, status.Error(codes.FailedPrecondition, "an instance still has the disk")
	}
	if r.transfers[request.GetId()] {
		return nil, errTransfer
	}
	return done, files.Remove(r.diskPath(request.GetId()))
}

// beginTransfer opens a disk for an export or an import. No guest can get the disk until end is called.
func (r *Runtime) beginTransfer(id string) (disk *os.File, size int64, end func(), err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	info, err := os.Stat(r.diskPath(id))
	_, inGuest := r.instanceWithDisk(id)
	switch {
	case err != nil:
		return nil, 0, nil, status.Errorf(codes.NotFound, "there is no disk %s", id)
	case inGuest || info.Sys().(*syscall.Stat_t).Nlink > 1:
		return nil, 0, nil, status.Error(codes.FailedPrecondition,
			"a guest has the disk, running or asleep; detach it, or set its Instance's power to Off")
	case r.transfers[id]:
		return nil, 0, nil, errTransfer
	}
	disk, err = os.Open(r.diskPath(id))
	if err != nil {
		return nil, 0, nil, err
	}
	r.transfers[id] = true
	return disk, info.Size(), func() {
		_ = disk.Close()
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.transfers, id)
	}, nil
}

func (r *Runtime) transfer(call runtimev1.Runtime_OpenServer, target *runtimev1.Target) error {
	disk, size, end, err := r.beginTransfer(target.GetId())
	if err != nil {
		return err
	}
	defer end()
	stream, err := runtimev1.AcceptStream(call)
	if err != nil {
		return err
	}
	if target.GetKind() == runtimev1.Target_KIND_DISK_READ {
		_, err := io.CopyBuffer(stream, struct{ io.Reader }{disk}, make([]byte, 256<<10))
		return err
	}
	return files.Replace(disk.Name(), 0o600, func(next *os.File) error {
		_, err := files.CopySparse(next, io.TeeReader(stream, &files.RoomGuard{Path: r.Dir}), size)
		if errors.Is(err, files.ErrTooLarge) {
			return status.Errorf(codes.OutOfRange,
				"the data is larger than the disk's %d MiB, which is left as it was; grow the Disk first", size>>20)
		}
		if err != nil {
			return err
		}
		return next.Truncate(size)
	})
}
