package node

import (
	"encoding/binary"
	"net/netip"
)

// Offsets and values in the headers of IPv4, IPv6 and TCP.
const (
	ipv4TotalLength   = 2
	ipv4Fragment      = 6
	ipv4TTL           = 8
	ipv4Protocol      = 9
	ipv4Source        = 12
	ipv4MinHeaderSize = 20
	fragmentOffset    = 0x1fff

	ipv6PayloadLength = 4
	ipv6NextHeader    = 6
	ipv6HopLimit      = 7
	ipv6Source        = 8
	ipv6HeaderSize    = 40

	protocolTCP        = 6
	tcpDestinationPort = 2
	tcpDataOffset      = 12
	tcpFlags           = 13
	tcpMinHeaderSize   = 20
	flagSYN            = 0x02
	flagACK            = 0x10
)

// flow identifies a connection to a pod.
type flow struct {
	client netip.AddrPort
	// port is the pod's.
	port uint16
}

// packet is a TCP segment that has arrived at a pod.
type packet struct {
	flow
	// destination is the pod's address.
	destination netip.Addr
	ttl         uint8
	// opens is true for the segment with which a client opens a connection.
	opens   bool
	payload []byte
}

// parsePacket reads an IP packet, which may have been cut short. ok is false unless it has a whole TCP header.
func parsePacket(data []byte) (p packet, ok bool) {
	var source netip.Addr
	var headerSize, totalSize int
	switch {
	case len(data) >= ipv4MinHeaderSize && data[0]>>4 == 4 && data[ipv4Protocol] == protocolTCP:
		source = netip.AddrFrom4([4]byte(data[ipv4Source:]))
		p.destination = netip.AddrFrom4([4]byte(data[ipv4Source+4:]))
		p.ttl = data[ipv4TTL]
		headerSize = int(data[0]&0x0f) * 4
		totalSize = int(binary.BigEndian.Uint16(data[ipv4TotalLength:]))
	case len(data) >= ipv6HeaderSize && data[0]>>4 == 6 && data[ipv6NextHeader] == protocolTCP:
		source = netip.AddrFrom16([16]byte(data[ipv6Source:]))
		p.destination = netip.AddrFrom16([16]byte(data[ipv6Source+16:]))
		p.ttl = data[ipv6HopLimit]
		headerSize = ipv6HeaderSize
		totalSize = ipv6HeaderSize + int(binary.BigEndian.Uint16(data[ipv6PayloadLength:]))
	default:
		return packet{}, false
	}
	// Ethernet pads a small packet. One that is too large for its length field has a zero there.
	if totalSize > headerSize && totalSize < len(data) {
		data = data[:totalSize]
	}
	if len(data) < headerSize+tcpMinHeaderSize {
		return packet{}, false
	}

	segment := data[headerSize:]
	p.client = netip.AddrPortFrom(source, binary.BigEndian.Uint16(segment))
	p.port = binary.BigEndian.Uint16(segment[tcpDestinationPort:])
	p.opens = segment[tcpFlags]&(flagSYN|flagACK) == flagSYN
	p.payload = segment[min(len(segment), int(segment[tcpDataOffset]>>4)*4):]
	return p, true
}
