//go:build linux

package qemu

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"github.com/kdomanski/iso9660"
	"golang.org/x/sys/unix"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/host/files"
	"dormouse.dev/dormouse/internal/host/images"
)

const pullTimeout = time.Hour

// populateFolder creates a new instance's folder. QEMU's user may enter it, and owns only the files that QEMU needs.
func populateFolder(dir string, uid uint32, instance *runtimev1.Instance, secrets *runtimev1.Secrets) error {
	seed, err := cloudInitSeed(instance, secrets.GetUserData())
	if err != nil {
		return err
	}
	contents := map[string][]byte{seedFile: seed, consoleLog: nil}
	if ignition := secrets.GetIgnition(); len(ignition) > 0 {
		contents[ignitionFile] = ignition
	}
	if err := os.Mkdir(dir, 0o711); err != nil {
		return err
	}
	// Undo the umask.
	if err := os.Chmod(dir, 0o711); err != nil {
		return err
	}
	// The guest's output goes only to the log, where any number of readers can follow it and none can block it.
	if err := os.Symlink(os.DevNull, filepath.Join(dir, "console.out")); err != nil {
		return err
	}
	input := filepath.Join(dir, consoleIn)
	if err := unix.Mkfifo(input, 0o600); err != nil {
		return err
	}
	if err := os.Chown(input, int(uid), int(uid)); err != nil {
		return err
	}
	for name, content := range contents {
		path := filepath.Join(dir, name)
		if err := files.Write(path, 0o600, content); err != nil {
			return err
		}
		if err := os.Chown(path, int(uid), int(uid)); err != nil {
			return err
		}
	}
	return nil
}

// cloudInitSeed returns an ISO image for cloud-init's NoCloud data source.
func cloudInitSeed(instance *runtimev1.Instance, userData []byte) ([]byte, error) {
	origin := instance.GetOrigin()
	metadata := object{
		"instance-id":    instance.GetId(),
		"local-hostname": origin.GetHostname(),
		"public-keys":    append([]string{}, origin.GetSshKeys()...),
	}
	volume, err := iso9660.NewWriter()
	if err != nil {
		return nil, err
	}
	defer volume.Cleanup() //nolint:errcheck // It is a scratch folder.
	var image bytes.Buffer
	if err := volume.AddFile(bytes.NewBufferString(metadata.String()), "meta-data"); err != nil {
		return nil, err
	}
	if err := volume.AddFile(bytes.NewReader(userData), "user-data"); err != nil {
		return nil, err
	}
	err = volume.WriteTo(&image, "cidata")
	// Pad the image. Linux reads ahead past the end of the volume, and treats it as corrupt if that fails.
	return append(image.Bytes(), make([]byte, 300<<10)...), err
}

// prepare pulls the instance's image and creates its root disk, unless that already exists.
func (m *machine) prepare(ctx context.Context, want *runtimev1.Instance) error {
	origin := want.GetOrigin()
	if _, err := os.Stat(m.path(rootFile)); err == nil || origin.GetImage() == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, pullTimeout)
	defer cancel()
	m.mu.Lock()
	source := images.Source{
		Reference:    origin.GetImage(),
		Checksum:     origin.GetImageChecksum(),
		DockerConfig: m.desired.DockerConfig,
		RootBytes:    origin.GetRootDiskBytes(),
	}
	m.interrupt = cancel
	if m.desired.Deleting {
		cancel()
	}
	m.mu.Unlock()

	if err := m.pullImage(ctx, source); err != nil {
		return problem{v1alpha1.ReasonImageUnavailable, fmt.Errorf("its image cannot be used: %w", err)}
	}
	err := files.Replace(m.path(rootFile), 0o600, func(root *os.File) error {
		size := strconv.FormatInt(origin.GetRootDiskBytes(), 10)
		create := exec.CommandContext(ctx, m.install.Img, "create", "-q", "-f", "qcow2", "/dev/fd/3", size)
		create.Env = m.install.Env
		create.ExtraFiles = []*os.File{root}
		if output, err := create.CombinedOutput(); err != nil {
			return fmt.Errorf("making its root disk: %w: %s", err, output)
		}
		return root.Chown(int(m.uid), int(m.uid))
	})
	if err != nil {
		return err
	}
	return m.change(func(w *desired) { w.DockerConfig = nil })
}

// pullImage links the image into the instance's folder, and checks that it fits in the root disk.
func (m *machine) pullImage(ctx context.Context, source images.Source) error {
	dir := m.path(imageDir)
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	if err := m.images.Link(ctx, source, dir); err != nil {
		return err
	}
	format, err := images.FormatOf(dir)
	if err != nil {
		return err
	}
	if format.Size > source.RootBytes {
		return fmt.Errorf("its disk has %d MiB, which is more than rootDiskSize; create the Instance again with a larger one",
			format.Size>>20)
	}
	return nil
}
