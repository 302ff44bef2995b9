// Package egress has the one list of addresses that Dormouse refuses to connect to on a user's behalf. Cloud providers
// serve their machines' credentials at them.
package egress

import (
	"errors"
	"net/netip"
	"slices"
	"syscall"
)

// ErrForbidden is the error for a connection to a forbidden address.
var ErrForbidden = errors.New("link-local and cloud metadata addresses are refused")

// Forbidden lists the forbidden ranges.
var Forbidden = []netip.Prefix{
	netip.MustParsePrefix("169.254.0.0/16"),     // link-local, where most clouds have their metadata service
	netip.MustParsePrefix("100.100.100.200/32"), // Alibaba Cloud
	netip.MustParsePrefix("168.63.129.16/32"),   // Azure's platform services
	netip.MustParsePrefix("192.0.0.192/32"),     // Oracle Cloud
	netip.MustParsePrefix("fe80::/10"),          // link-local
	netip.MustParsePrefix("fd00:ec2::/32"),      // AWS, with EKS Pod Identity
	netip.MustParsePrefix("fd20:ce::254/128"),   // Google Cloud
}

// nat64 is the range that a NAT64 gateway translates to the IPv4 address in its last four bytes.
var nat64 = netip.MustParsePrefix("64:ff9b::/96")

// Check returns ErrForbidden for a forbidden address, including its IPv4-mapped and NAT64 forms.
func Check(address netip.Addr) error {
	address = address.Unmap().WithZone("")
	if nat64.Contains(address) {
		address = netip.AddrFrom4([4]byte(address.AsSlice()[12:]))
	}
	if address.IsLinkLocalMulticast() ||
		slices.ContainsFunc(Forbidden, func(prefix netip.Prefix) bool { return prefix.Contains(address) }) {
		return ErrForbidden
	}
	return nil
}

// Control is a Control function for a net.Dialer. It checks each address just before that is dialled, so neither DNS
// nor a redirect can bypass it.
func Control(_, address string, _ syscall.RawConn) error {
	target, err := netip.ParseAddrPort(address)
	if err != nil {
		return err
	}
	return Check(target.Addr())
}
