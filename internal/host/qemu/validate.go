//go:build linux

package qemu

import (
	"cmp"
	"net/netip"
	"regexp"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
)

// An id or a serial that matches these is safe to use in a file name and in an option of QEMU.
var (
	idPattern      = regexp.MustCompile(`^[a-z0-9][-a-z0-9]{0,63}$`)
	machinePattern = regexp.MustCompile(`^pc-i440fx-[0-9.]+$`)
	serialPattern  = regexp.MustCompile(`^[a-z]{1,20}$`)
)

// require returns an InvalidArgument error with the message, unless valid is true.
func require(valid bool, message string) error {
	if !valid {
		return status.Error(codes.InvalidArgument, message)
	}
	return nil
}

func checkID(id string) error {
	return require(idPattern.MatchString(id), "an id is up to 64 lower-case letters, digits and dashes")
}

func checkSettings(s *runtimev1.Settings) error {
	errs := []error{require(s.GetPower() != 0 && s.GetCpus() >= 1 && s.GetCpus() <= 255 && s.GetMemoryBytes() >= 16<<20,
		"settings need a power, 1 to 255 CPUs and at least 16 MiB of memory")}
	if restore := s.GetRestore(); restore != nil {
		errs = append(errs, checkID(restore.GetSnapshotId()))
		for from, to := range restore.GetDisks() {
			errs = append(errs, checkID(from), checkID(to))
		}
	}
	return cmp.Or(errs...)
}

func checkDeviceCount(instance *runtimev1.Instance) error {
	return require(len(devicesOf(instance)) <= slots-firstSlot, "an instance can have 24 disks and interfaces")
}

// checkBoot checks a record that has come from another host, since its text reaches paths and QEMU's options.
func checkBoot(b *boot) error {
	errs := []error{require(machinePattern.MatchString(b.Machine) && CPUModels[b.Accelerator] != "", "the machine's type is not known")}
	for _, d := range b.Devices {
		if d.Serial == "" {
			errs = append(errs, checkInterface(d.nic()))
		} else {
			errs = append(errs, checkID(d.ID))
		}
	}
	return cmp.Or(errs...)
}

func checkInterface(nic *runtimev1.NetworkInterface) error {
	address, err := netip.ParsePrefix(nic.GetAddress())
	return cmp.Or(
		checkID(nic.GetNetwork().GetId()),
		require(err == nil && address.Addr().Is4() && address.Bits() <= 30, "an interface needs an IPv4 address such as 10.0.0.2/24"),
	)
}
