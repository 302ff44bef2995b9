package doctor

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"dormouse.dev/dormouse/internal/host/redroid"
	"dormouse.dev/dormouse/internal/localcluster/node"
	"dormouse.dev/dormouse/internal/packaging/programs"
)

const filesystems = "/proc/filesystems"

// Host checks whether this machine can run the local cluster, virtual machines and Android devices.
func Host() []Finding {
	return slices.Concat(named("root", root()), named("cgroups", cgroups()), named("overlayfs", overlay()), named("disk", diskSpace()),
		named("kvm", kvm()), named("taps", taps()), named("binder", binder()))
}

func root() Finding {
	if os.Geteuid() == 0 {
		return pass("you are root")
	}
	if _, err := exec.LookPath("sudo"); err != nil {
		return warn("the local cluster's node needs root, and there is no sudo", "run dormouse up as root")
	}
	return pass("sudo is there for the local cluster's node")
}

func cgroups() Finding {
	if _, err := node.PlanCgroups("doctor"); err != nil {
		return warn("the local cluster's node cannot run: "+err.Error(), "use a virtual machine, or any other cluster")
	}
	return pass("they have the controllers that a kubelet needs")
}

func overlay() Finding {
	if list, _ := os.ReadFile(filesystems); !slices.Contains(strings.Fields(string(list)), "overlay") {
		return warn("it is not loaded, and containers need it", "run: sudo modprobe overlay")
	}
	return pass("it is loaded")
}

func diskSpace() Finding {
	// This is enough for the programs, the images and one or two virtual machines.
	const neededGiB = 5
	dir, err := programs.CacheDir()
	if err != nil {
		return warn("there is no cache folder: "+err.Error(), "set HOME")
	}
	var disk unix.Statfs_t
	for unix.Statfs(dir, &disk) != nil && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
	}
	free := disk.Bavail * uint64(disk.Bsize) >> 30
	message := fmt.Sprintf("%d GiB are free in %s", free, dir)
	if free < neededGiB {
		return warn(message, fmt.Sprintf("free %d GiB for the local cluster", neededGiB))
	}
	return pass(message)
}

func kvm() Finding {
	if runtime.GOARCH != "amd64" {
		return warn("virtual machines need a host on amd64", "make another machine the Fleet")
	}
	var device unix.Stat_t
	if unix.Stat("/dev/kvm", &device) != nil {
		return warn("there is no /dev/kvm, so guests would be emulated, and many times slower",
			"switch virtualisation on in the firmware or, in a virtual machine, nested virtualisation")
	}
	// QEMU does not run as root. It joins the group that owns /dev/kvm, unless that group is root.
	if device.Mode&0o006 != 0o006 && (device.Gid == 0 || device.Mode&0o060 != 0o060) {
		return warn("only root may use /dev/kvm, so guests would be emulated, and many times slower",
			"give it the group kvm and the mode 0660, as udev usually does")
	}
	return pass("/dev/kvm is there; the runtime tries it when it starts")
}

func taps() Finding {
	if _, err := os.Stat("/dev/net/tun"); err != nil {
		return warn("there is no /dev/net/tun, so guests could have no network", "run: sudo modprobe tun")
	}
	return pass("/dev/net/tun is there")
}

func binder() Finding {
	switch err := redroid.CheckKernel(os.DirFS("/proc"), os.Getpagesize()); {
	case errors.Is(err, redroid.ErrNoBinder):
		return warn("Android devices cannot run here: "+err.Error(),
			"run: sudo modprobe binder_linux; Debian 11 and 12 need another kernel, with CONFIG_ANDROID_BINDERFS")
	case err != nil:
		return warn("Android devices cannot run here: "+err.Error(), "use a kernel with IPv6 and 4 KiB pages")
	}
	return pass("it is loaded")
}
