//go:build linux

package qemu

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// machineType is pinned, because saved state loads only into an identical machine. This type supports hot-plug on its
// root bus.
const machineType = "pc-i440fx-7.2"

// CPUModels maps each accelerator to the CPU model that its guests get.
var CPUModels = map[string]string{"kvm": "host", "tcg": "max,la57=off"}

// Install is an installation of QEMU, which may be under any prefix.
type Install struct {
	// System and Img are qemu-system-x86_64 and qemu-img.
	System, Img string
	// Firmware and Modules are the folders that QEMU loads those from, and Env is its environment.
	Firmware []string
	Modules  string
	Env      []string
	// UEFICode is OVMF, and UEFIVariables is its empty store of variables. They need not exist.
	UEFICode, UEFIVariables string
}

// Find returns the QEMU whose system emulator is at path, or has that name on PATH.
func Find(path string) (Install, error) {
	system, err := exec.LookPath(path)
	if err != nil {
		return Install{}, fmt.Errorf("%w; install QEMU 7.2 or later, as with: apt install qemu-system-x86 qemu-utils ovmf", err)
	}
	system, err = filepath.Abs(system)
	if err != nil {
		return Install{}, err
	}
	prefix := filepath.Dir(filepath.Dir(system))
	install := Install{System: system, Img: filepath.Join(prefix, "bin", "qemu-img")}
	if _, err := os.Stat(install.Img); err != nil {
		install.Img, err = exec.LookPath("qemu-img")
		if err != nil {
			return Install{}, fmt.Errorf("%w; install it, as with: apt install qemu-utils", err)
		}
	}
	for _, root := range []string{prefix, "/usr"} {
		install.Firmware = append(install.Firmware, filepath.Join(root, "share/qemu"), filepath.Join(root, "share/seabios"))
	}
	install.UEFICode = filepath.Join(prefix, "share/OVMF/OVMF_CODE_4M.fd")
	install.UEFIVariables = filepath.Join(prefix, "share/OVMF/OVMF_VARS_4M.fd")
	libraries, _ := filepath.Glob(filepath.Join(prefix, "lib/*-linux-gnu"))
	older, _ := filepath.Glob(filepath.Join(prefix, "../lib/*-linux-gnu"))
	if len(libraries) > 0 {
		install.Modules = filepath.Join(libraries[0], "qemu")
		install.Env = []string{"LD_LIBRARY_PATH=" + strings.Join(append(libraries, older...), ":"), "QEMU_MODULE_DIR=" + install.Modules}
	}
	return install, nil
}

// unprivileged returns a command that runs program as uid, in folder. That user needs no access to the folder's parents.
func (q Install) unprivileged(ctx context.Context, uid uint32, folder *os.File, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = append([]string{}, q.Env...)
	cmd.Dir = "/proc/self/fd/" + strconv.Itoa(int(folder.Fd()))
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Credential: &syscall.Credential{Uid: uid, Gid: uid, Groups: []uint32{}}}
	return cmd
}

// command returns a command that runs QEMU unprivileged, and under seccomp.
func (q Install) command(ctx context.Context, uid uint32, folder *os.File, accelerator string, args ...string) *exec.Cmd {
	fixed := []string{
		"-machine", machineType, "-accel", accelerator, "-nodefaults", "-no-user-config", "-display", "none",
		"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny",
	}
	for _, dir := range q.Firmware {
		fixed = append(fixed, "-L", dir)
	}
	cmd := q.unprivileged(ctx, uid, folder, q.System, append(fixed, args...)...)
	if kvm, err := os.Stat("/dev/kvm"); err == nil && accelerator == "kvm" {
		// Join the group of /dev/kvm, unless that is root's, which would grant far more than this one device.
		if group := kvm.Sys().(*syscall.Stat_t).Gid; group != 0 {
			cmd.SysProcAttr.Credential.Groups = []uint32{group}
		}
	}
	return cmd
}
