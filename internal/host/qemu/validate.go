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
	idPattern     = regexp.MustCompile(`^[a-z0-9][-a-z0-9]{0,63}$`)
	serialPattern = regexp.MustCompile(`^[a-z]{1,20}$`)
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
	return require(s.GetPower() != 0 && s.GetCpus() >= 1 && s.GetCpus() <= 255 && s.GetMemoryBytes() >= 16<<20,
		"settings need a power, 1 to 255 CPUs and at least 16 MiB of memory")
}

func checkInterface(nic *runtimev1.NetworkInterface) error {
	address, err := netip.ParsePrefix(nic.GetAddress())
	return cmp.Or(
		checkID(nic.GetNetwork().GetId()),
		require(err == nil && address.Addr().Is4() && address.Bits() <= 30, "an interface needs an IPv4 address such as 10.0.0.2/24"),
	)
}
