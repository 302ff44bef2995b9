//go:build linux

// Package guest builds a small boot image from Debian's packages, for the demo and the tests.
// It has BusyBox, the SSH server Dropbear and QEMU's guest agent, and reads the keys and the script of a cloud-init volume.
package guest

import (
	"bytes"
	"context"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cavaliergopher/cpio"

	"dormouse.dev/dormouse/internal/host/images"
	"dormouse.dev/dormouse/internal/packaging/image"
	"dormouse.dev/dormouse/internal/packaging/programs"
)

// Name is what the image is called in a host's image folder.
const Name = "tiny"

const cmdline = "console=ttyS0 quiet loglevel=3 no_timer_check tsc=reliable\n"

//go:embed all:root init
var scripts embed.FS

// The kernel modules to load, each after its dependencies. A module is skipped if the kernel has it built in, or has
// merged it into another.
var (
	earlyModules = []string{"virtio_ring", "virtio", "virtio_pci_legacy_dev", "virtio_pci_modern_dev", "virtio_pci", "virtio_blk"}
	lateModules  = []string{"failover", "net_failover", "virtio_net", "cdrom", "isofs", "virtio_console", "evdev", "button", "qemu_fw_cfg"}
)

var mke2fs = programs.Program{Name: "mke2fs", Debian: "e2fsprogs"}

// Build returns the folder of the image in the cache, and builds it first if it is not there.
func Build(ctx context.Context, progress io.Writer) (string, error) {
	cache, err := programs.CacheDir()
	if err != nil {
		return "", err
	}
	recipe := sha256.New()
	fmt.Fprint(recipe, cmdline, earlyModules, lateModules)
	if err := eachScript(func(name string, content []byte) { fmt.Fprintf(recipe, "%s%q", name, content) }); err != nil {
		return "", err
	}
	built := filepath.Join(cache, fmt.Sprintf("guest-%x", recipe.Sum(nil)[:6]))
	if _, err := os.Stat(built); err == nil {
		return built, nil
	}
	fmt.Fprintln(progress, "building the guest image")
	return built, Assemble(ctx, progress, built, Extension{Size: "128M"})
}

// Extension customises the guest image, for example to make a Devenv's worker.
type Extension struct {
	// Size is the disk's, as mke2fs takes it.
	Size string
	// Modules are prefixes of paths in the kernel's tree. They are loaded on demand, through /sbin/modprobe.
	Modules []string
	// Roots are as in image.Builder, and Add may be nil.
	Roots []string
	Add   func(root *image.Builder, busybox string) error
}

// Assemble builds an image into the folder dest, in place of any that is there.
func Assemble(ctx context.Context, progress io.Writer, dest string, extension Extension) error {
	packages, err := programs.Unpack(ctx, progress, "linux-image-cloud-amd64", "busybox-static", "dropbear-bin", "qemu-guest-agent")
	if err != nil {
		return fmt.Errorf("the guest image is made from Debian's packages for amd64: %w", err)
	}
	tools, err := programs.Ensure(ctx, progress, mke2fs)
	if err != nil {
		return err
	}
	_ = os.MkdirAll(filepath.Dir(dest), 0o755)
	scratch, err := os.MkdirTemp(filepath.Dir(dest), ".building-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	out := filepath.Join(scratch, "image")
	tree := filepath.Join(scratch, "root")
	if err := errors.Join(os.Mkdir(out, 0o755), writeKernel(packages, out), writeRoot(ctx, packages, tree, extension)); err != nil {
		return err
	}
	said, err := tools.Command(
		ctx,
		mke2fs,
		"-q",
		"-t",
		"ext4",
		"-E",
		"root_owner=0:0,lazy_itable_init=0",
		"-d",
		tree,
		filepath.Join(out, images.Disk),
		extension.Size,
	).CombinedOutput()
	if err != nil {
		return fmt.Errorf("making the guest's disk: %w: %s", err, said)
	}
	return errors.Join(os.RemoveAll(dest), os.Rename(out, dest))
}

func eachScript(visit func(name string, content []byte)) error {
	return fs.WalkDir(scripts, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := scripts.ReadFile(name)
		visit(name, content)
		return err
	})
}

// find returns the first file below root that matches a pattern, with or without /usr before it, or "".
func find(root string, patterns ...string) string {
	for _, pattern := range patterns {
		for _, prefix := range []string{"usr", ""} {
			if matches, _ := filepath.Glob(filepath.Join(root, prefix, pattern)); len(matches) > 0 {
				return matches[0]
			}
		}
	}
	return ""
}

// modules finds the named kernel modules. It maps each one's path in the image to its source file, and numbers the
// paths so that they sort in load order.
func modules(root string, names []string) map[string]string {
	found := map[string]string{}
	_ = filepath.WalkDir(find(root, "lib/modules/*"), func(path string, _ fs.DirEntry, _ error) error {
		if name, _, isModule := strings.Cut(filepath.Base(path), ".ko"); isModule && slices.Contains(names, name) {
			found[fmt.Sprintf("modules/%d-%s", slices.Index(names, name), filepath.Base(path))] = path
		}
		return nil
	})
	return found
}

func writeKernel(packages, out string) error {
	kernel, err := os.ReadFile(find(packages, "boot/vmlinuz-*"))
	if err != nil {
		return fmt.Errorf("reading Debian's kernel: %w", err)
	}
	var initrd bytes.Buffer
	archive := cpio.NewWriter(&initrd)
	add := func(name string, content []byte, readErr error) {
		err = errors.Join(
			err,
			readErr,
			archive.WriteHeader(&cpio.Header{Name: name, Mode: cpio.TypeReg | 0o755, Size: int64(len(content))}),
		)
		_, _ = archive.Write(content)
	}
	err = archive.WriteHeader(&cpio.Header{Name: "modules", Mode: cpio.TypeDir | 0o755})
	script, scriptErr := scripts.ReadFile("init")
	add("init", script, scriptErr)
	sources := modules(packages, earlyModules)
	sources["busybox"] = find(packages, "bin/busybox")
	for name, source := range sources {
		content, readErr := os.ReadFile(source)
		add(name, content, readErr)
	}
	return errors.Join(err, archive.Close(), os.WriteFile(filepath.Join(out, images.Kernel), kernel, 0o644),
		os.WriteFile(filepath.Join(out, images.Initrd), initrd.Bytes(), 0o644),
		os.WriteFile(filepath.Join(out, images.Cmdline), []byte(cmdline), 0o644))
}

func writeRoot(ctx context.Context, packages, tree string, extension Extension) error {
	roots := append([]string{packages}, extension.Roots...)
	busybox := find(packages, "bin/busybox")
	root := image.Builder{Roots: roots, Env: programs.LibraryEnv(roots...)}
	err := eachScript(func(name string, content []byte) {
		if path, ok := strings.CutPrefix(name, "root"); ok {
			root.AddBytes(path, content)
		}
	})
	for _, name := range []string{"busybox", "dropbear", "qemu-ga"} {
		err = errors.Join(err, root.AddProgram(ctx, "/bin/"+name, find(packages, "bin/"+name, "sbin/"+name)))
	}
	for name, source := range modules(packages, lateModules) {
		err = errors.Join(err, root.AddFile("/"+name, source))
	}
	if extension.Add != nil {
		err = errors.Join(err, extension.Add(&root, busybox))
	}
	kernel := find(packages, "lib/modules/*")
	release := filepath.Base(kernel)
	err = errors.Join(err, fs.WalkDir(os.DirFS(kernel), "kernel", func(name string, entry fs.DirEntry, err error) error {
		if err != nil ||
			entry.IsDir() ||
			!slices.ContainsFunc(extension.Modules, func(prefix string) bool { return strings.HasPrefix(name, "kernel/"+prefix) }) {
			return err
		}
		return root.AddFile("/lib/modules/"+release+"/"+name, filepath.Join(kernel, name))
	}))
	if err := errors.Join(err, root.Extract(tree)); err != nil {
		return err
	}
	if len(extension.Modules) > 0 {
		if said, err := exec.CommandContext(ctx, busybox, "depmod", "-b", tree, release).CombinedOutput(); err != nil {
			return fmt.Errorf("indexing the kernel's modules: %w: %s", err, said)
		}
	}
	for _, folder := range []string{"dev", "proc", "sys", "run", "tmp", "mnt", "root", "etc/dropbear"} {
		err = errors.Join(err, os.MkdirAll(filepath.Join(tree, folder), 0o755))
	}
	// BusyBox's shell finds its other programs without links.
	return errors.Join(err, os.Symlink("busybox", tree+"/bin/sh"), os.Symlink("busybox", tree+"/bin/init"))
}
