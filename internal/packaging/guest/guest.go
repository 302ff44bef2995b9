//go:build linux

// Package guest builds a small boot image from Debian's packages, for the demo and the tests.
// It has BusyBox, the SSH server Dropbear and QEMU's guest agent, and reads the keys and the script of a cloud-init volume.
package guest

import (
	"bytes"
	"context"
	"crypto/sha256"
	"embed"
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
	lateModules  = []string{
		"failover", "net_failover", "virtio_net", "cdrom", "isofs", "virtio_console", "evdev", "button", "qemu_fw_cfg", "vmgenid",
	}
)

var mke2fs = programs.Program{Name: "mke2fs", Debian: "e2fsprogs"}

// Build returns the folder of the image in the cache, and builds it first if it is not there.
func Build(ctx context.Context, progress io.Writer) (string, error) {
	cache, err := programs.CacheDir()
	if err != nil {
		return "", err
	}
	recipe := sha256.New()
	fmt.Fprint(recipe, cmdline, earlyModules, lateModules, string(reseedCode))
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
	if err := os.Mkdir(out, 0o755); err != nil {
		return err
	}
	if err := writeKernel(packages, out); err != nil {
		return err
	}
	if err := writeRoot(ctx, packages, tree, extension); err != nil {
		return err
	}
	output, err := tools.Command(ctx, mke2fs,
		"-q",
		"-t", "ext4",
		"-E", "root_owner=0:0,lazy_itable_init=0",
		"-d", tree,
		filepath.Join(out, images.Disk), extension.Size,
	).CombinedOutput()
	if err != nil {
		return fmt.Errorf("making the guest's disk: %w: %s", err, output)
	}
	if err := os.RemoveAll(dest); err != nil {
		return err
	}
	return os.Rename(out, dest)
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
			found[fmt.Sprintf("modules/%02d-%s", slices.Index(names, name), filepath.Base(path))] = path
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
	initrd, err := buildInitrd(packages)
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(out, images.Kernel), kernel, 0o644); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(out, images.Initrd), initrd, 0o644); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(out, images.Cmdline), []byte(cmdline), 0o644)
}

// buildInitrd returns a cpio archive of the init script, BusyBox, and the modules that are needed to mount the root disk.
func buildInitrd(packages string) ([]byte, error) {
	var initrd bytes.Buffer
	archive := cpio.NewWriter(&initrd)
	add := func(name string, content []byte) error {
		if err := archive.WriteHeader(&cpio.Header{Name: name, Mode: cpio.TypeReg | 0o755, Size: int64(len(content))}); err != nil {
			return err
		}
		_, err := archive.Write(content)
		return err
	}
	if err := archive.WriteHeader(&cpio.Header{Name: "modules", Mode: cpio.TypeDir | 0o755}); err != nil {
		return nil, err
	}
	script, err := scripts.ReadFile("init")
	if err != nil {
		return nil, err
	}
	if err := add("init", script); err != nil {
		return nil, err
	}
	sources := modules(packages, earlyModules)
	sources["busybox"] = find(packages, "bin/busybox")
	for name, source := range sources {
		content, err := os.ReadFile(source)
		if err != nil {
			return nil, err
		}
		if err := add(name, content); err != nil {
			return nil, err
		}
	}
	if err := archive.Close(); err != nil {
		return nil, err
	}
	return initrd.Bytes(), nil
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
	if err != nil {
		return err
	}
	for _, name := range []string{"busybox", "dropbear", "qemu-ga"} {
		if err := root.AddProgram(ctx, "/bin/"+name, find(packages, "bin/"+name, "sbin/"+name)); err != nil {
			return err
		}
	}
	reseed, err := reseedProgram()
	if err != nil {
		return err
	}
	root.AddBytes("/bin/reseed", reseed)
	for name, source := range modules(packages, lateModules) {
		if err := root.AddFile("/"+name, source); err != nil {
			return err
		}
	}
	if extension.Add != nil {
		if err := extension.Add(&root, busybox); err != nil {
			return err
		}
	}
	kernel := find(packages, "lib/modules/*")
	release := filepath.Base(kernel)
	err = fs.WalkDir(os.DirFS(kernel), "kernel", func(name string, entry fs.DirEntry, err error) error {
		if err != nil ||
			entry.IsDir() ||
			!slices.ContainsFunc(extension.Modules, func(prefix string) bool { return strings.HasPrefix(name, "kernel/"+prefix) }) {
			return err
		}
		return root.AddFile("/lib/modules/"+release+"/"+name, filepath.Join(kernel, name))
	})
	if err != nil {
		return err
	}
	if err := root.Extract(tree); err != nil {
		return err
	}
	if len(extension.Modules) > 0 {
		if output, err := exec.CommandContext(ctx, busybox, "depmod", "-b", tree, release).CombinedOutput(); err != nil {
			return fmt.Errorf("indexing the kernel's modules: %w: %s", err, output)
		}
	}
	for _, folder := range []string{"dev", "proc", "sys", "run", "tmp", "mnt", "root", "etc/dropbear"} {
		if err := os.MkdirAll(filepath.Join(tree, folder), 0o755); err != nil {
			return err
		}
	}
	// BusyBox's shell finds its other programs without links.
	if err := os.Symlink("busybox", tree+"/bin/sh"); err != nil {
		return err
	}
	return os.Symlink("busybox", tree+"/bin/init")
}
