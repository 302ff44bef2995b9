//go:build linux

// Package debian builds what the tests need of Debian releases other than the machine's own: a guest like Debian's cloud images,
// and the newest QEMU. Both need root, and are kept in the cache of programs.
package debian

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"dormouse.dev/dormouse/internal/packaging/programs"
)

var mmdebstrap = programs.Program{Name: "mmdebstrap", Debian: "mmdebstrap"}

//go:embed disk.sh
var diskScript string

var guestPackages = []string{
	"linux-image-cloud-amd64", "initramfs-tools", "grub-pc-bin", "grub-efi-amd64-bin", "grub2-common",
	"systemd-sysv", "systemd-resolved", "systemd-timesyncd", "udev", "dbus", "libpam-systemd",
	"cloud-init", "cloud-guest-utils", "netplan.io", "iproute2", "openssh-server", "sudo", "procps",
	"e2fsprogs", "fdisk", "dosfstools", "mtools", "qemu-guest-agent", "util-linux-extra",
}

// Guest returns the path of a raw disk with Debian 13, which boots by BIOS and by UEFI.
func Guest(ctx context.Context) (string, error) {
	return cached("guest", diskScript+fmt.Sprint(guestPackages), func(scratch, result string) error {
		root := filepath.Join(scratch, "root")
		if err := bootstrap(ctx, "trixie", "apt", root, guestPackages); err != nil {
			return err
		}
		return run(exec.CommandContext(ctx, "sh", "-c", diskScript, "disk.sh", root, result))
	})
}

// launcher runs a program of another release with that release's own C library.
const launcher = `#!/bin/sh
root=${0%/*}/../..
libraries=$root/usr/lib/x86_64-linux-gnu
exec "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" "$root/usr/bin/${0##*/}" "$@"
`

// NewestQEMU returns a folder that has the QEMU of Debian's testing release in launch/bin.
func NewestQEMU(ctx context.Context) (string, error) {
	return cached("qemu", launcher, func(_, result string) error {
		if err := bootstrap(ctx, "forky", "extract", result, []string{"qemu-system-x86", "qemu-utils", "ovmf"}); err != nil {
			return err
		}
		// The launchers have a prefix with no libraries, which the runtime would otherwise hand to this machine's shell.
		prefix := filepath.Join(result, "launch")
		if err := os.MkdirAll(prefix+"/bin", 0o755); err != nil {
			return err
		}
		return errors.Join(
			os.Symlink("../usr/share", prefix+"/share"),
			os.WriteFile(prefix+"/bin/qemu-system-x86_64", []byte(launcher), 0o755),
			os.WriteFile(prefix+"/bin/qemu-img", []byte(launcher), 0o755),
		)
	})
}

// cached returns the path of what build makes from recipe, and calls build only if that is not in the cache.
func cached(name, recipe string, build func(scratch, result string) error) (string, error) {
	cache, err := programs.CacheDir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(cache, fmt.Sprintf("test-%s-%.6x", name, sha256.Sum256([]byte(recipe))))
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	fmt.Fprintf(os.Stderr, "building %s from Debian's packages\n", path)
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return "", err
	}
	scratch, err := os.MkdirTemp(cache, ".building-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(scratch)
	result := filepath.Join(scratch, "result")
	if err := build(scratch, result); err != nil {
		return "", err
	}
	return path, os.Rename(result, path)
}

func bootstrap(ctx context.Context, release, variant, root string, packages []string) error {
	tools, err := programs.Ensure(ctx, os.Stderr, mmdebstrap)
	if err != nil {
		return err
	}
	// The index of the testing release expires in a week, and a mirror may be older. Its signature is still checked.
	anyAge := "--aptopt=Acquire::Check-Valid-Until false"
	return run(tools.Command(ctx, mmdebstrap, anyAge, "--variant="+variant, "--include="+strings.Join(packages, ","), release, root))
}

func run(cmd *exec.Cmd) error {
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", filepath.Base(cmd.Path), err, output[max(0, len(output)-4000):])
	}
	return nil
}
