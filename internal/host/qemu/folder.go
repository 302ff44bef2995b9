//go:build linux

package qemu

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/internal/host/efivars"
	"dormouse.dev/dormouse/internal/host/files"
	"dormouse.dev/dormouse/internal/host/seed"
)

// populateFolder fills a new instance's folder.
func (r *Runtime) populateFolder(dir string, instance *runtimev1.Instance, secrets *runtimev1.Secrets) error {
	volume, err := seed.New(instance, secrets.GetUserData())
	if err != nil {
		return err
	}
	contents := map[string][]byte{seedFile: volume, consoleLog: nil}
	if ignition := secrets.GetIgnition(); len(ignition) > 0 {
		contents[ignitionFile] = ignition
	}
	if origin := instance.GetOrigin(); origin.GetUefi() {
		empty, err := os.ReadFile(r.install.UEFIVariables)
		if err != nil {
			return errors.New("it has no UEFI firmware; an administrator can install Debian's package ovmf")
		}
		contents[efiFile], err = efivars.Add(empty, origin.GetEfiVariables())
		if err != nil {
			return err
		}
	}
	for name, content := range contents {
		if err := files.Write(filepath.Join(dir, name), 0o600, content); err != nil {
			return err
		}
	}
	return nil
}

// addConsole creates what QEMU's serial line leads to.
func addConsole(dir string, uid uint32) error {
	// The guest's output goes only to the log, where any number of readers can follow it and none can block it.
	if err := os.Symlink(os.DevNull, filepath.Join(dir, "console.out")); err != nil {
		return err
	}
	return makeFIFO(filepath.Join(dir, consoleIn), uid)
}

func makeFIFO(path string, uid uint32) error {
	if err := unix.Mkfifo(path, 0o600); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return os.Chown(path, int(uid), int(uid))
}

func (m *machine) makeFIFOs(names ...string) (err error) {
	for _, name := range names {
		err = errors.Join(err, makeFIFO(m.path(name), m.uid))
	}
	return err
}

// grantAccess lets the user uid open the files in dir that QEMU needs, and no others. The files that instances share belong to root.
func grantAccess(dir string, uid uint32) (err error) {
	grant := func(owner uint32, mode fs.FileMode, patterns ...string) {
		for _, pattern := range patterns {
			// The folder's own name is not a pattern.
			names, _ := fs.Glob(os.DirFS(dir), pattern)
			for _, name := range names {
				path := filepath.Join(dir, name)
				err = errors.Join(err, os.Chown(path, int(owner), int(owner)), os.Chmod(path, mode))
			}
		}
	}
	grant(uid, 0o600, rootFile, seedFile, ignitionFile, efiFile, consoleLog)
	grant(0, 0o711, imageDir, layersDir)
	grant(0, 0o444, imageDir+"/*", layersDir+"/*")
	// Before version 8.2, QEMU opens this for writing, though it never writes to it. It is in the folder only until the guest runs.
	grant(0, 0o666, ramFile)
	return err
}
