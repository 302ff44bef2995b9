//go:build linux

package qemu

import (
	"context"
	"fmt"
	"os"
	"time"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/host/images"
)

const pullTimeout = time.Hour

// prepare gives the instance its root disk, if it is to have one. It pulls the image for a guest that has never run.
func (m *machine) prepare(ctx context.Context, want *runtimev1.Instance) error {
	origin := want.GetOrigin()
	switch {
	case m.hasFile(rootFile):
		return nil
	case m.hasFile(layersDir):
		return m.createRoot(ctx, want)
	case origin.GetImage() == "":
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, pullTimeout)
	defer cancel()
	ctx, done := m.until(ctx, func(power runtimev1.Power) bool { return power != runtimev1.Power_POWER_ON })
	defer done()
	source := images.Source{
		Reference:    origin.GetImage(),
		Checksum:     origin.GetImageChecksum(),
		DockerConfig: m.want().DockerConfig,
		RootBytes:    rootSize(want),
	}
	if err := m.pullImage(ctx, source); err != nil {
		return problem{v1alpha1.ReasonImageUnavailable, fmt.Errorf("its image cannot be used: %w", err)}
	}
	if err := m.createRoot(ctx, want); err != nil {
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
		return fmt.Errorf("its disk has %d MiB, which is more than rootDiskSize; raise that",
			format.Size>>20)
	}
	return nil
}
