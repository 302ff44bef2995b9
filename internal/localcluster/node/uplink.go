//go:build linux

package node

import (
	"fmt"
	"net"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The uplink is a tap device of the first node. On the host, slirp4netns reads it and makes each connection again as an
// ordinary socket, so the host needs no interface, route or firewall rule.
const (
	UplinkInterface = "uplink"
	UplinkRange     = "10.89.1.0/24"
	// HostName stands for the host's loopback address, in pods and in the names of images.
	HostName = "host.dormouse.internal"

	// slirp4netns gives these meanings to the second, third and hundredth address of its range.
	hostAddress     = "10.89.1.2"
	resolverAddress = "10.89.1.3"
	uplinkAddress   = "10.89.1.100/24"
)

func createUplink() error {
	tap := &netlink.Tuntap{
		LinkAttrs: netlink.LinkAttrs{Name: UplinkInterface},
		Mode:      netlink.TUNTAP_MODE_TAP,
		Flags:     netlink.TUNTAP_NO_PI,
	}
	if err := netlink.LinkAdd(tap); err != nil {
		return fmt.Errorf("creating a tap device: %w; load the kernel module tun, or pass --offline", err)
	}
	if err := netlink.LinkSetUp(tap); err != nil {
		return err
	}
	if err := netlink.AddrAdd(tap, &netlink.Addr{IPNet: ipNet(prefix(uplinkAddress))}); err != nil {
		return err
	}
	return addRoutes(
		netlink.Route{Dst: ipNet(ipv4.everywhere), Gw: net.ParseIP(hostAddress)},
		// On a cloud's virtual machine, a link-local address hands out the host's credentials.
		netlink.Route{Dst: ipNet(prefix("169.254.0.0/16")), Type: unix.RTN_THROW},
	)
}
