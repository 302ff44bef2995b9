package redroid

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	sysctls = "/proc/sys"
	// sysctlCopies has plain files that take the place of sysctls. A read-only mount would not do, because Android
	// refuses to boot unless it can write some of the settings and read them back.
	sysctlCopies = WrapperDir + "/sysctls"
	// networkSysctls belong to the pod's own network namespace, and Android's networking needs the real ones.
	networkSysctls = "net"
)

// liveSysctls are not copied. The first gives a new value at each read, and the second is the container's own.
var liveSysctls = []string{"kernel/random/uuid", "kernel/ns_last_pid"}

// readOnlyInProc are files whose owner and mode init changes, which the kernel applies to every mount of /proc. Through
// the last one, an Android that shuts down can make all of the node's file systems read-only.
var readOnlyInProc = []string{"allocinfo", "bootconfig", "cmdline", "kmsg", "pagetypeinfo", "slabinfo", "vmallocinfo", "sysrq-trigger"}

// readOnlyInSys have the node's settings for memory, for kernel modules and for suspending. Android boots without
// writing them.
var readOnlyInSys = []string{"kernel/mm", "module", "power"}

// shieldNode keeps what this container writes to the kernel's settings from reaching the node.
func shieldNode() error {
	if err := copySysctls(); err != nil {
		return err
	}
	if err := makeReadOnly("/sys", readOnlyInSys); err != nil {
		return err
	}
	return shieldProc()
}

// copySysctls fills sysctlCopies with the node's present settings.
func copySysctls() error {
	if err := os.MkdirAll(sysctlCopies, 0o755); err != nil {
		return err
	}
	if err := unix.Mount("tmpfs", sysctlCopies, "tmpfs", 0, "mode=755"); err != nil {
		return fmt.Errorf("mounting %s: %w", sysctlCopies, err)
	}
	return fs.WalkDir(os.DirFS(sysctls), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		// The second is where a node may mount a file system on demand. Looking inside would set that off.
		case name == networkSysctls || name == "fs/binfmt_misc":
			return fs.SkipDir
		case entry.IsDir():
			return os.MkdirAll(filepath.Join(sysctlCopies, name), 0o755)
		}
		return copySysctl(name, entry)
	})
}

func copySysctl(name string, entry fs.DirEntry) error {
	info, err := entry.Info()
	if err != nil {
		return err
	}
	original := filepath.Join(sysctls, name)
	copied := filepath.Join(sysctlCopies, name)
	// Some settings can only be written. Their copies are empty.
	value, _ := os.ReadFile(original)
	if err := os.WriteFile(copied, value, info.Mode().Perm()); err != nil {
		return err
	}
	if slices.Contains(liveSysctls, name) {
		return bind(original, copied)
	}
	return nil
}

// shieldProc mounts the copies over the sysctls of the file system that is now at /proc.
func shieldProc() error {
	groups, err := os.ReadDir(sysctlCopies)
	if err != nil {
		return err
	}
	for _, group := range groups {
		if err := bind(filepath.Join(sysctlCopies, group.Name()), filepath.Join(sysctls, group.Name())); err != nil {
			return err
		}
	}
	return makeReadOnly("/proc", readOnlyInProc)
}

// makeReadOnly skips the names that this kernel does not have.
func makeReadOnly(folder string, names []string) error {
	for _, name := range names {
		path := filepath.Join(folder, name)
		err := bind(path, path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		if err := unix.Mount("", path, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""); err != nil {
			return fmt.Errorf("making %s read-only: %w", path, err)
		}
	}
	return nil
}

func bind(source, target string) error {
	if err := unix.Mount(source, target, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return fmt.Errorf("mounting %s on %s: %w", source, target, err)
	}
	return nil
}
