//go:build linux

package hostnet

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/server4"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
)

// A guest's address never changes, so its lease is long enough to outlast any sleep. Renewals deliver new routes and
// name servers.
const leaseTime, renewalTime = 10 * 365 * 24 * time.Hour, 10 * time.Minute

// offer is the configuration of a Network's DHCP server. It is immutable, and replaced as a whole.
type offer struct {
	settings  *runtimev1.Network
	addresses []netip.Prefix
}

// serveDHCP starts a DHCP server, and must be called in the Network's namespace. The server answers one request at a
// time, so a guest cannot make it use more memory.
func serveDHCP(current *atomic.Pointer[offer]) (io.Closer, error) {
	conn, err := server4.NewIPv4UDPConn(bridgeName, &net.UDPAddr{Port: dhcpv4.ServerPort})
	if err != nil {
		return nil, err
	}
	go func() {
		packet := make([]byte, MTU)
		for {
			count, _, err := conn.ReadFrom(packet)
			if err != nil {
				return
			}
			if reply := current.Load().answer(packet[:count]); reply != nil {
				_, _ = conn.WriteTo(reply.ToBytes(), destinationOf(reply))
			}
		}
	}()
	return conn, nil
}

// destinationOf returns the address of a guest that renews its lease, which may then listen to nothing else. Any other guest has no
// address yet, and gets a broadcast.
func destinationOf(reply *dhcpv4.DHCPv4) *net.UDPAddr {
	if reply.MessageType() == dhcpv4.MessageTypeAck && reply.ClientIPAddr.Equal(reply.YourIPAddr) {
		return &net.UDPAddr{IP: reply.YourIPAddr, Port: dhcpv4.ClientPort}
	}
	return &net.UDPAddr{IP: net.IPv4bcast, Port: dhcpv4.ClientPort}
}

// answer returns the reply to a packet, or nil if that is not a request from one of this host's guests.
func (o *offer) answer(packet []byte) *dhcpv4.DHCPv4 {
	request, err := dhcpv4.FromBytes(packet)
	if err != nil {
		return nil
	}
	at := slices.IndexFunc(o.addresses, func(address netip.Prefix) bool { return bytes.Equal(MAC(address.Addr()), request.ClientHWAddr) })
	if at < 0 {
		return nil
	}
	var kind dhcpv4.MessageType
	switch request.MessageType() {
	case dhcpv4.MessageTypeDiscover:
		kind = dhcpv4.MessageTypeOffer
	case dhcpv4.MessageTypeRequest:
		kind = dhcpv4.MessageTypeAck
	default:
		return nil
	}
	address := ipNet(o.addresses[at])
	router := ipNet(routerOf(o.addresses[at])).IP
	if asked := request.RequestedIPAddress(); kind == dhcpv4.MessageTypeAck && asked != nil && !asked.Equal(address.IP) {
		kind = dhcpv4.MessageTypeNak
	}
	reply, err := dhcpv4.NewReplyFromRequest(
		request,
		dhcpv4.WithMessageType(kind),
		dhcpv4.WithClientIP(request.ClientIPAddr),
		dhcpv4.WithYourIP(address.IP),
		dhcpv4.WithNetmask(address.Mask),
		dhcpv4.WithOption(dhcpv4.OptServerIdentifier(router)),
		dhcpv4.WithOption(dhcpv4.OptNTPServers(router)),
		dhcpv4.WithOption(dhcpv4.OptIPAddressLeaseTime(leaseTime)),
		dhcpv4.WithGeneric(dhcpv4.OptionRenewTimeValue, dhcpv4.Duration(renewalTime).ToBytes()),
		dhcpv4.WithGeneric(dhcpv4.OptionInterfaceMTU, binary.BigEndian.AppendUint16(nil, MTU)),
	)
	if err != nil {
		return nil
	}
	// Give the other Subnets on-link routes. They share the link, and traffic through the router would not reach other
	// hosts.
	var routes []*dhcpv4.Route
	for _, text := range o.settings.GetRanges() {
		if other, err := netip.ParsePrefix(text); err == nil && other != o.addresses[at].Masked() {
			routes = append(routes, &dhcpv4.Route{Dest: ipNet(other), Router: net.IPv4zero})
		}
	}
	if o.settings.GetOutbound() {
		reply.UpdateOption(dhcpv4.OptRouter(router))
		routes = append(routes, &dhcpv4.Route{Dest: ipNet(everywhere), Router: router})
	}
	if len(routes) > 0 {
		reply.UpdateOption(dhcpv4.OptClasslessStaticRoute(routes...))
	}
	var servers []net.IP
	for _, server := range o.settings.GetDns() {
		servers = append(servers, net.ParseIP(server))
	}
	if len(servers) > 0 {
		reply.UpdateOption(dhcpv4.OptDNS(servers...))
	}
	return reply
}
