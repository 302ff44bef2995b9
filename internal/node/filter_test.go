package node

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"

	"golang.org/x/net/bpf"
	"pgregory.net/rapid"
)

// encode builds the packet that parsePacket reads as p. options is the number of words of TCP options.
func encode(p packet, options int) []byte {
	segment := binary.BigEndian.AppendUint16(nil, p.client.Port())
	segment = binary.BigEndian.AppendUint16(segment, p.port)
	segment = append(segment, make([]byte, 16+4*options)...)
	segment[tcpDataOffset] = byte(5+options) << 4
	segment[tcpFlags] = flagACK
	if p.opens {
		segment[tcpFlags] = flagSYN
	}
	segment = append(segment, p.payload...)
	addresses := slices.Concat(p.client.Addr().AsSlice(), p.destination.AsSlice())
	if p.client.Addr().Is4() {
		header := []byte{0x45, 0, 0, 0, 0, 0, 0x40, 0, p.ttl, protocolTCP, 0, 0}
		binary.BigEndian.PutUint16(header[ipv4TotalLength:], uint16(ipv4MinHeaderSize+len(segment)))
		return slices.Concat(header, addresses, segment)
	}
	header := []byte{0x60, 0, 0, 0, 0, 0, protocolTCP, p.ttl}
	binary.BigEndian.PutUint16(header[ipv6PayloadLength:], uint16(len(segment)))
	return slices.Concat(header, addresses, segment)
}

var someAddress = rapid.Map(
	rapid.SampledFrom([]string{"10.0.0.1", "10.0.0.2", "10.1.0.1", "127.0.0.1", "::1", "fd00::1", "fd00::2", "fd01::1", "fd00:0:1::1"}),
	netip.MustParseAddr,
)

func TestTheFilterKeepsAttemptsToConnectAndDataForAPort(t *testing.T) {
	somePort := rapid.Uint16Range(1, 5)
	rapid.Check(t, func(t *rapid.T) {
		ignored := rapid.SliceOfN(someAddress, 0, 4).Draw(t, "ignored")
		ports := rapid.SliceOfN(somePort, 0, 3).Draw(t, "ports")
		from := someAddress.Draw(t, "from")
		sent := packet{
			flow:        flow{client: netip.AddrPortFrom(from, 40000), port: somePort.Draw(t, "port")},
			destination: from,
			ttl:         64,
			opens:       rapid.Bool().Draw(t, "opens"),
			payload:     rapid.SliceOfN(rapid.Byte(), 0, 2).Draw(t, "payload"),
		}
		data := encode(sent, rapid.IntRange(0, 3).Draw(t, "options"))

		machine, err := bpf.NewVM(buildFilter(ignored, ports))
		if err != nil {
			t.Fatal(err)
		}
		kept, err := machine.Run(data)
		isData := len(sent.payload) > 0 && slices.Contains(ports, sent.port) && !from.IsLoopback()
		if want := !slices.Contains(ignored, from) && (sent.opens || isData); err != nil || (kept > 0) != want {
			t.Fatalf("kept %d bytes, want kept to be %v: %v", kept, want, err)
		}

		// Ethernet's padding is no payload.
		read, ok := parsePacket(append(data, 0, 0))
		if !ok || read.flow != sent.flow || read.opens != sent.opens || read.ttl != 64 || !slices.Equal(read.payload, sent.payload) {
			t.Fatalf("read %+v", read)
		}
	})
}

func FuzzParsePacket(f *testing.F) {
	for _, from := range []string{"10.0.0.1:1", "[fd00::1]:1"} {
		client := netip.MustParseAddrPort(from)
		f.Add(encode(packet{flow: flow{client: client}, destination: client.Addr(), payload: []byte("GET")}, 1))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if p, ok := parsePacket(data); ok && (!p.client.IsValid() || len(p.payload) > len(data)) {
			t.Errorf("read %+v", p)
		}
	})
}
