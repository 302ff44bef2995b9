//go:build linux

package qemu

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"time"

	"github.com/kdomanski/iso9660"
	"golang.org/x/sys/unix"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/internal/host/files"
	"dormouse.dev/dormouse/internal/host/images"
)

const pullTimeout = time.Hour

// furnish fills a new instance's folder. QEMU may enter that, and owns only the files that it needs.
func furnish(dir string, uid uint32, instance *runtimev1.Instance, secrets *runtimev1.Secrets) error {
	seed, err := cloudInitSeed(instance, secrets.GetUserData())
	if err != nil {
		return err
	}
	contents := map[string][]byte{seedFile: seed, consoleLog: nil}
	if ignition := secrets.GetIgnition(); len(ignition) > 0 {
		contents[ignitionFile] = ignition
	}
	// What the guest prints goes to the log alone, where any number of readers can follow it and none can hold it up.
	err = errors.Join(os.Mkdir(dir, 0o711), os.Chmod(dir, 0o711), os.Symlink(os.DevNull, dir+"/console.out"),
		unix.Mkfifo(dir+"/"+consoleIn, 0o600), os.Chown(dir+"/"+consoleIn, int(uid), int(uid)))
	for name, content := range contents {
		err = errors.Join(err, files.Write(dir+"/"+name, 0o600, content), os.Chown(dir+"/"+name, int(uid), int(uid)))
	}
	return err
}

// cloudInitSeed returns the volume of cloud-init's NoCloud source.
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
	if err := errors.Join(
		volume.AddFile(bytes.NewBufferString(metadata.String()), "meta-data"),
		volume.AddFile(bytes.NewReader(userData), "user-data"),
	); err != nil {
		return nil, err
	}
	err = volume.WriteTo(&image, "cidata")
	// Linux reads ahead of the volume's end, and takes it for damaged if it cannot.
	return append(image.Bytes(), make([]byte, 300<<10)...), err
}

// prepare gives the instance its image and its root disk, unless it has them.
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
		DockerConfig: m.wanted.DockerConfig,
		RootBytes:    origin.GetRootDiskBytes(),
	}
	m.interrupt = cancel
	if m.wanted.Deleting {
		cancel()
	}
	m.mu.Unlock()

	err := errors.Join(os.RemoveAll(m.path(imageDir)), m.images.Link(ctx, source, m.path(imageDir)))
	var format images.Format
	if err == nil {
		format, err = images.FormatOf(m.path(imageDir))
	}
	if err == nil && format.Size > origin.GetRootDiskBytes() {
		err = fmt.Errorf("its disk has %d MiB, which is more than rootDiskSize; create the Instance again with a larger one",
			format.Size>>20)
	}
	if err != nil {
		return problem{"ImageUnavailable", fmt.Errorf("its image cannot be used: %w", err)}
	}
	err = files.Replace(m.path(rootFile), 0o600, func(root *os.File) error {
		create := exec.CommandContext(
			ctx,
			m.install.Img,
			"create",
			"-q",
			"-f",
			"qcow2",
			"/dev/fd/3",
			strconv.FormatInt(origin.GetRootDiskBytes(), 10),
		)
		create.Env = m.install.Env
		create.ExtraFiles = []*os.File{root}
		if said, err := create.CombinedOutput(); err != nil {
			return fmt.Errorf("making its root disk: %w: %s", err, said)
		}
		return root.Chown(int(m.uid), int(m.uid))
	})
	if err != nil {
		return err
	}
	return m.change(func(w *wanted) { w.DockerConfig = nil })
}
