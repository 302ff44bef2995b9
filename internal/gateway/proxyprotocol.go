//go:build linux

package gateway

import (
	"encoding/binary"
	"net/netip"
)

// proxyHeader returns a header of HAProxy's PROXY protocol, version 2. A client
// with no address gets the command LOCAL, which tells the backend to use the socket's.
func proxyHeader(client, server netip.AddrPort) []byte {
	const (
		signature                  = "\r\n\r\n\x00\r\nQUIT\n"
		commandLocal, commandProxy = 0x20, 0x21
		tcpOverIPv4, tcpOverIPv6   = 0x11, 0x21
	)
	if !client.IsValid() || !server.IsValid() {
		return append([]byte(signature), commandLocal, 0, 0, 0)
	}
	family := byte(tcpOverIPv4)
	from := client.Addr()
	to := server.Addr()
	if !from.Is4() || !to.Is4() {
		family = tcpOverIPv6
		from = netip.AddrFrom16(from.As16())
		to = netip.AddrFrom16(to.As16())
	}
	addresses := append(from.AsSlice(), to.AsSlice()...)
	addresses = binary.BigEndian.AppendUint16(addresses, client.Port())
	addresses = binary.BigEndian.AppendUint16(addresses, server.Port())
	header := binary.BigEndian.AppendUint16(append([]byte(signature), commandProxy, family), uint16(len(addresses)))
	return append(header, addresses...)
}
