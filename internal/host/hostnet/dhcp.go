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

// An address never changes, so a lease need not end during any sleep. Renewals bring new routes and name servers.
const leaseTime, renewalTime = 10 * 365 * 24 * time.Hour, 10 * time.Minute

// offer is what a Network's DHCP server knows. It is replaced, never changed.
type offer struct {
	settings  *runtimev1.Network
	addresses []netip.Prefix
}

// serveDHCP must be called in the Network's namespace. It answers one request at a time, so a guest cannot make it grow.
func serveDHCP(current *atomic.Pointer[offer]) (io.Closer, error) {
	conn, err := server4.NewIPv4UDPConn(bridgeName, &net.UDPAddr{Port: dhcpv4.ServerPort})
	if err != nil {
		return nil, err
	}
	go func() {
		for packet := make([]byte, MTU); ; {
			count, _, err := conn.ReadFrom(packet)
			if err != nil {
				return
			}
			if reply := current.Load().answer(packet[:count]); reply != nil {
				_, _ = conn.WriteTo(reply.ToBytes(), &net.UDPAddr{IP: net.IPv4bcast, Port: dhcpv4.ClientPort})
			}
		}
	}()
	return conn, nil
}

// answer returns nil for what is not a request of one of this host's guests.
func (o *offer) answer(packet []byte) *dhcpv4.DHCPv4 {
	request, err := dhcpv4.FromBytes(packet)
	if err != nil {
		return nil
	}
	at := slices.IndexFunc(o.addresses, func(address netip.Prefix) bool { return bytes.Equal(MAC(address.Addr()), request.ClientHWAddr) })
	kind, known := map[dhcpv4.MessageType]dhcpv4.MessageType{
		dhcpv4.MessageTypeDiscover: dhcpv4.MessageTypeOffer,
		dhcpv4.MessageTypeRequest:  dhcpv4.MessageTypeAck,
	}[request.MessageType()]
	if at < 0 || !known {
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
		dhcpv4.WithYourIP(address.IP),
		dhcpv4.WithNetmask(address.Mask),
		dhcpv4.WithOption(dhcpv4.OptServerIdentifier(router)),
		dhcpv4.WithOption(dhcpv4.OptIPAddressLeaseTime(leaseTime)),
		dhcpv4.WithGeneric(dhcpv4.OptionRenewTimeValue, dhcpv4.Duration(renewalTime).ToBytes()),
		dhcpv4.WithGeneric(dhcpv4.OptionInterfaceMTU, binary.BigEndian.AppendUint16(nil, MTU)),
	)
	if err != nil {
		return nil
	}
	// The other Subnets are on the same link, and a route through the router would not cross hosts.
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
