//go:build linux

package qemu

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/internal/host/files"
	"dormouse.dev/dormouse/internal/host/images"
)

// A root disk is a stack of files: the image, a layer for each snapshot, and on top the file root, which alone is written to. Where
// there are layers and no root, nothing has been written since the latest snapshot.

// maxLayers limits how many files a read may pass through, and how much that was overwritten can stay on the host.
const maxLayers = 16

func rootSize(want *runtimev1.Instance) int64 {
	const sector = 512
	size := max(want.GetOrigin().GetRootDiskBytes(), want.GetSettings().GetRootDiskBytes())
	return (size + sector - 1) / sector * sector
}

// hasRootDisk reports whether the root disk of the instance in dir has been made.
func hasRootDisk(dir string) bool { return exists(dir, rootFile) || exists(dir, layersDir) }

// layers returns the paths of the layers in the instance's folder, from the bottom up.
func (m *machine) layers() (paths []string) {
	entries, _ := os.ReadDir(m.path(layersDir))
	for _, entry := range entries {
		paths = append(paths, layersDir+"/"+entry.Name())
	}
	return paths
}

// rootNode describes the whole stack to QEMU. No file records the one below it, so that none can name a file of the host's.
func (m *machine) rootNode() (object, error) {
	format, err := images.FormatOf(m.path(imageDir))
	if err != nil {
		return nil, err
	}
	below := blockNode("image", format.Driver, imageDir+"/"+images.Disk)
	if format.Driver == "qcow2" {
		below["backing"] = nil
	}
	for _, file := range append(m.layers(), rootFile) {
		below["read-only"] = true
		above := blockNode(filepath.Base(file), "qcow2", file)
		above["backing"] = below
		below = above
	}
	return below, nil
}

// createRoot puts an empty file on top of the stack.
func (m *machine) createRoot(ctx context.Context, want *runtimev1.Instance) error {
	return files.Replace(m.path(rootFile), 0o600, func(root *os.File) error {
		return m.writeImage(ctx, root, "create", "-q", "-f", "qcow2", filepath.Base(root.Name()), strconv.FormatInt(rootSize(want), 10))
	})
}

// writeImage lets qemu-img fill a file in the instance's folder. That reads what users have made, so it runs as the instance's user.
func (m *machine) writeImage(ctx context.Context, file *os.File, args ...string) error {
	folder, err := os.Open(m.dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	if err := file.Chown(int(m.uid), int(m.uid)); err != nil {
		return err
	}
	if output, err := m.install.unprivileged(ctx, m.uid, folder, m.install.Img, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("qemu-img %s: %w: %s", args[0], err, output)
	}
	return nil
}

// flatten writes the whole stack to one file of the given format. The guest must not be running.
func (m *machine) flatten(ctx context.Context, file *os.File, format string) error {
	if err := files.CheckRoom(m.dir, files.Stored(m.path(imageDir), m.path(layersDir), m.path(rootFile))); err != nil {
		return err
	}
	root, err := m.rootNode()
	if err != nil {
		return err
	}
	name, err := filepath.Rel(m.dir, file.Name())
	if err != nil {
		return err
	}
	return m.writeImage(ctx, file, "convert", "-O", format, "json:"+root.String(), name)
}

// freezeRoot turns the file root into a layer. The guest must not be running.
func (m *machine) freezeRoot(ctx context.Context) error {
	if !m.hasFile(rootFile) {
		return nil
	}
	if len(m.layers()) >= maxLayers {
		// A crash between these steps does no harm. The layers that are left only repeat what the new image has.
		merge := func(merged *os.File) error { return m.flatten(ctx, merged, "qcow2") }
		if err := files.Replace(m.path(imageDir+"/"+images.Disk), 0o644, merge); err != nil {
			return err
		}
		if err := files.RemoveFolder(m.path(layersDir)); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(m.path(layersDir), 0o711); err != nil {
		return err
	}
	if err := files.Rename(m.path(rootFile), m.path(fmt.Sprintf("%s/layer%02d", layersDir, len(m.layers())))); err != nil {
		return err
	}
	return files.Sync(m.dir)
}

// exportRoot sends the raw bytes of the root disk.
func (m *machine) exportRoot(call runtimev1.Runtime_OpenServer) error {
	ctx := call.Context()
	// The stream is opened first, because flattening takes longer than a client waits for that.
	if err := m.exclusively(ctx, m.checkExportable); err != nil {
		return err
	}
	stream, err := runtimev1.AcceptStream(call)
	if err != nil {
		return err
	}
	flat, err := os.CreateTemp(m.dir, "export*"+files.StagedSuffix)
	if err != nil {
		return err
	}
	defer flat.Close()
	defer os.Remove(flat.Name())
	err = m.exclusively(ctx, func() error {
		if err := m.checkExportable(); err != nil {
			return err
		}
		if err := m.prepare(ctx, m.want().Instance.Instance); err != nil {
			return err
		}
		return m.flatten(ctx, flat, "raw")
	})
	if err != nil {
		return err
	}
	_, err = io.CopyBuffer(stream, struct{ io.Reader }{flat}, make([]byte, 256<<10))
	return err
}

func (m *machine) checkExportable() error {
	switch {
	case !hasRootDisk(m.dir):
		return status.Error(codes.FailedPrecondition, "it has no root disk, or has never been started")
	case m.boot != nil || m.hasFile(incomingDir):
		return status.Error(codes.FailedPrecondition,
			"its guest has the disk, running or asleep, and may not have written all of it; set the Instance's power to Off")
	}
	if err := files.CheckRoom(m.dir, files.Stored(m.path(imageDir), m.path(layersDir), m.path(rootFile))); err != nil {
		return status.Error(codes.FailedPrecondition, err.Error())
	}
	return nil
}
