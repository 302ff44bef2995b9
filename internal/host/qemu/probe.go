//go:build linux

package qemu

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

const (
	// probeTimeout is many times as long as a working KVM needs to boot a kernel.
	probeTimeout = 20 * time.Second
	// BundledKernel is the path, in the runtime's container image, of a kernel for probing KVM.
	BundledKernel = "/usr/share/dormouse/vmlinuz"
	// kernelBooted is what Linux prints once it has booted as far as it can without a disk.
	kernelBooted = "Unable to mount root fs"
)

// chooseAccelerator returns kvm if that can boot Linux, and otherwise tcg with the reason.
// Some KVMs, such as kvm_pvm, run a guest's first instructions and then hang.
func (q Install) chooseAccelerator(ctx context.Context, dir string) (accelerator string, whyNotKVM error) {
	err := q.probe(ctx, dir, "kvm")
	if err == nil {
		err = q.ProbeBoot(ctx, dir, "kvm", findKernel(dir))
	}
	if err != nil {
		return "tcg", err
	}
	return "kvm", nil
}

// findKernel returns the path of any Linux kernel, or "".
func findKernel(dir string) string {
	for _, pattern := range []string{
		BundledKernel,
		filepath.Join(dir, "images/*/kernel"),
		"/boot/vmlinuz-*",
		"/usr/lib/modules/*/vmlinuz",
	} {
		if found, _ := filepath.Glob(pattern); len(found) > 0 {
			return found[len(found)-1]
		}
	}
	return ""
}

// probe runs a guest of two instructions, because /dev/kvm can exist and not work.
func (q Install) probe(ctx context.Context, dir, accelerator string) error {
	// At the reset vector: mov al, 42; out 0xf4, al. QEMU then exits with 2*42+1.
	const exitStatus = 85
	firmware := make([]byte, 64<<10)
	copy(firmware[len(firmware)-16:], []byte{0xb0, 42, 0xe6, 0xf4})
	output, err := q.runProbe(ctx, dir, accelerator, firmware, "-m", "16", "-bios", "program", "-device", "isa-debug-exit,iobase=0xf4")
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == exitStatus {
		return nil
	}
	return fmt.Errorf("%s does not work for an unprivileged user: %w: %s", accelerator, err, strings.TrimSpace(output))
}

// ProbeBoot checks that the accelerator can boot the kernel at path. It gives the guest no disk, so that it panics and
// exits.
func (q Install) ProbeBoot(ctx context.Context, dir, accelerator, path string) error {
	if path == "" {
		return errors.New("this host has no Linux kernel to try KVM with; add one with dormouse image guest, or pass --accelerator=kvm")
	}
	kernel, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	output, _ := q.runProbe(ctx, dir, accelerator, kernel,
		"-m", "256", "-cpu", CPUModels[accelerator], "-no-reboot", "-serial", "stdio",
		"-kernel", "program", "-append", "console=ttyS0 quiet panic=-1 no_timer_check")
	if !strings.Contains(output, kernelBooted) {
		return fmt.Errorf("%s runs instructions, but did not boot Linux within %s", accelerator, probeTimeout)
	}
	return nil
}

// runProbe runs QEMU with the same restrictions as for a guest, in a folder that has content in a file named program.
func (q Install) runProbe(ctx context.Context, dir, accelerator string, content []byte, args ...string) (output string, err error) {
	path := filepath.Join(dir, "probe")
	program := filepath.Join(path, "program")
	defer os.RemoveAll(path)
	if err := os.MkdirAll(path, 0o755); err != nil {
		return "", err
	}
	if err := os.WriteFile(program, content, 0o644); err != nil {
		return "", err
	}
	// Undo the umask, since QEMU runs as another user.
	if err := errors.Join(os.Chmod(path, 0o755), os.Chmod(program, 0o644)); err != nil {
		return "", err
	}
	folder, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer folder.Close()
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	combined, err := q.command(ctx, firstUID-1, folder, accelerator, args...).CombinedOutput()
	return string(combined), err
}
