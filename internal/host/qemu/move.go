//go:build linux

package qemu

import (
	"bufio"
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/internal/host/files"
	"dormouse.dev/dormouse/internal/host/parcel"
)

// This file sends instances, disks and snapshots to another host's runtime, and receives them. The sender keeps its copy.

// diskInParcel is the name of the one file in the parcel of a disk.
const diskInParcel = "disk"

var (
	movedFiles   = slices.Concat(sharedFiles, ownFiles, []string{desiredFile, snapshotFile, rootFile, renewalFile, consoleLog})
	movedPattern = regexp.MustCompile(`^(image/[a-z]+|layers/layer[0-9]+)$`)
	snapshotDisk = regexp.MustCompile(`^disk-[-a-z0-9]+$`)
)

func isOfInstance(name string) bool {
	return slices.Contains(movedFiles, name) || movedPattern.MatchString(name)
}

func isOfSnapshot(name string) bool { return isOfInstance(name) || snapshotDisk.MatchString(name) }

func (r *Runtime) send(call runtimev1.Runtime_OpenServer, target *runtimev1.Target) error {
	id := target.GetId()
	switch target.GetSubject() {
	case runtimev1.Target_SUBJECT_INSTANCE:
		m, err := r.find(id)
		if err != nil {
			return err
		}
		return m.exclusively(call.Context(), func() error {
			if !isAtRest(m.describe()) || m.hasFile(incomingDir) {
				return errNotAtRest
			}
			return sendFolder(call, m.dir, isOfInstance)
		})
	case runtimev1.Target_SUBJECT_DISK:
		r.mu.Lock()
		m, _ := r.instanceWithDisk(id)
		isBusy := r.transfers[id]
		r.mu.Unlock()
		if isBusy {
			return errTransfer
		}
		if m != nil && !isAtRest(m.describe()) {
			return errNotAtRest
		}
		if !exists(r.diskPath(id), "") {
			return status.Errorf(codes.NotFound, "there is no disk %s", id)
		}
		return sendFiles(call, map[string]string{diskInParcel: r.diskPath(id)})
	case runtimev1.Target_SUBJECT_SNAPSHOT:
		defer r.useSnapshot(id)()
		if _, err := describeSnapshot(r.snapshotPath(id)); err != nil {
			return err
		}
		return sendFolder(call, r.snapshotPath(id), isOfSnapshot)
	default:
		return require(false, "the target has no subject")
	}
}

var errNotAtRest = status.Error(codes.FailedPrecondition, "the machine is neither hibernated nor stopped")

func isAtRest(instance *runtimev1.Instance) bool {
	state := instance.GetStatus().GetState()
	return state == runtimev1.State_STATE_HIBERNATED || state == runtimev1.State_STATE_STOPPED
}

func sendFolder(call runtimev1.Runtime_OpenServer, dir string, isMoved func(name string) bool) error {
	paths := map[string]string{}
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && isMoved(name) {
			paths[name] = filepath.Join(dir, name)
		}
		return err
	})
	if err != nil {
		return err
	}
	return sendFiles(call, paths)
}

func sendFiles(call runtimev1.Runtime_OpenServer, paths map[string]string) error {
	stream, err := runtimev1.AcceptStream(call)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(stream, 256<<10)
	if err := parcel.Write(buffered, paths); err != nil {
		return err
	}
	return buffered.Flush()
}

func (r *Runtime) receive(call runtimev1.Runtime_OpenServer, target *runtimev1.Target) error {
	stream, err := runtimev1.AcceptStream(call)
	if err != nil {
		return err
	}
	// The parcel is unpacked beside the disks, where the next start removes what a crash has left.
	arrival, err := os.MkdirTemp(r.diskPath(""), "arrival*"+files.StagedSuffix)
	if err != nil {
		return err
	}
	defer os.RemoveAll(arrival)
	id := target.GetId()
	switch ctx := call.Context(); target.GetSubject() {
	case runtimev1.Target_SUBJECT_INSTANCE:
		if err := unpack(ctx, stream, arrival, isOfInstance); err != nil {
			return err
		}
		return r.adoptInstance(arrival, target)
	case runtimev1.Target_SUBJECT_DISK:
		if err := unpack(ctx, stream, arrival, func(name string) bool { return name == diskInParcel }); err != nil {
			return err
		}
		return r.adopt(filepath.Join(arrival, diskInParcel), r.diskPath(id))
	case runtimev1.Target_SUBJECT_SNAPSHOT:
		if err := unpack(ctx, stream, arrival, isOfSnapshot); err != nil {
			return err
		}
		return r.adopt(arrival, r.snapshotPath(id))
	default:
		return require(false, "the target has no subject")
	}
}

func unpack(ctx context.Context, stream io.Reader, dir string, accepts func(name string) bool) error {
	if err := parcel.Read(stream, dir, accepts); err != nil {
		return err
	}
	guest, err := load[boot](dir, bootFile)
	if err == nil {
		err = checkBoot(guest)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// A sender that has given up may already be sending again.
	return errors.Join(files.Sync(dir), ctx.Err())
}

// adopt puts what has arrived in its place, and never replaces what is there.
func (r *Runtime) adopt(arrived, path string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if exists(path, "") {
		return status.Error(codes.AlreadyExists, "this host already has a copy")
	}
	return files.Rename(arrived, path)
}

func (r *Runtime) adoptInstance(arrival string, target *runtimev1.Target) error {
	want, err := load[desired](arrival, desiredFile)
	if err != nil {
		return err
	}
	instance := want.Instance.Instance
	if err := require(instance.GetId() == target.GetId() && instance.GetSettings() != nil, "another instance has arrived"); err != nil {
		return err
	}
	// Its guest must not run here until it is certain that it will never run on the other host again.
	instance.Settings.Power = runtimev1.Power_POWER_HIBERNATE
	labels := map[string]string{}
	maps.Copy(labels, instance.GetLabels())
	maps.Copy(labels, target.GetLabels())
	instance.Labels = labels
	return r.create(want, func(dir string) error { return linkAll(dir, arrival, movedFiles) })
}
