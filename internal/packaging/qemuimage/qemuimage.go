//go:build linux

// Package qemuimage builds the image of the runtime, which is Dormouse's own with QEMU added.
package qemuimage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"dormouse.dev/dormouse/internal/host/qemu"
	"dormouse.dev/dormouse/internal/packaging/image"
	"dormouse.dev/dormouse/internal/packaging/programs"
)

// firmware is what the runtime's machine type loads. The option ROMs are for booting a kernel directly.
var firmware = []string{
	"bios-256k.bin", "vgabios-stdvga.bin", "kvmvapic.bin", "linuxboot_dma.bin", "linuxboot.bin", "pvh.bin", "multiboot_dma.bin",
}

// Bundle returns Debian's QEMU with its libraries and firmware, and nothing else, at their usual places.
func Bundle(ctx context.Context, progress io.Writer) (*image.Builder, error) {
	root, err := programs.Unpack(ctx, progress, "qemu-system-x86", "qemu-system-common", "qemu-system-data", "qemu-utils", "seabios", "ovmf")
	if err != nil {
		return nil, fmt.Errorf("the runtime's image is made from Debian's packages for amd64: %w", err)
	}
	install, err := qemu.Find(filepath.Join(root, "usr/bin/qemu-system-x86_64"))
	if err != nil {
		return nil, err
	}
	bundle := &image.Builder{Roots: []string{root}, Env: programs.LibraryEnv(root)}
	for _, program := range []string{install.System, install.Img} {
		if err := bundle.AddProgram(ctx, strings.TrimPrefix(program, root), program); err != nil {
			return nil, err
		}
	}
	modules, _ := filepath.Glob(filepath.Join(install.Modules, "accel-tcg-x86_64.so"))
	for _, module := range modules {
		if err := bundle.AddFile(strings.TrimPrefix(module, root), module); err != nil {
			return nil, err
		}
	}
	for _, name := range firmware {
		for _, dir := range install.Firmware[:2] {
			if content, err := os.ReadFile(filepath.Join(dir, name)); err == nil {
				bundle.AddBytes("/usr/share/qemu/"+name, content)
			}
		}
	}
	for _, path := range []string{install.UEFICode, install.UEFIVariables} {
		if err := bundle.AddFile(strings.TrimPrefix(path, root), path); err != nil {
			return nil, err
		}
	}
	return bundle, nil
}

// addKernel adds Debian's kernel, which the runtime boots to test whether KVM works on its node. A pod cannot rely on
// finding the node's own kernel.
func addKernel(ctx context.Context, progress io.Writer, bundle *image.Builder) error {
	root, err := programs.Unpack(ctx, progress, "linux-image-cloud-amd64")
	if err != nil {
		return err
	}
	kernels, _ := filepath.Glob(filepath.Join(root, "boot/vmlinuz-*"))
	if len(kernels) == 0 {
		return errors.New("its package has no kernel")
	}
	return bundle.AddFile(qemu.BundledKernel, kernels[0])
}

// AddTo returns Dormouse's image with the bundle on top.
func AddTo(ctx context.Context, progress io.Writer, self v1.Image, compress bool) (v1.Image, error) {
	if config, err := self.ConfigFile(); err != nil || config.Architecture != "amd64" || runtime.GOARCH != "amd64" {
		return nil, errors.Join(errors.New("the image with QEMU is for amd64, and is built on that"), err)
	}
	bundle, err := Bundle(ctx, progress)
	if err != nil {
		return nil, err
	}
	if err := addKernel(ctx, progress, bundle); err != nil {
		fmt.Fprintf(progress,
			"warning: the image gets no kernel to try KVM with (%v), "+
				"so guests are emulated unless machines.runtimeArgs has --accelerator=kvm\n",
			err)
	}
	bundle.Compress = compress
	layer, err := bundle.Layer()
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(self, layer)
}
