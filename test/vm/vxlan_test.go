//go:build linux

package vm

import (
	"context"
	"encoding/binary"
	"net"
	"slices"
	"strconv"
	"testing"
)

// arpInVXLAN is a packet that makes the guest at 10.0.0.11 remember 10.0.0.last as its neighbour.
func arpInVXLAN(vni int, last byte) []byte {
	sender := []byte{2, 0, 0, 0, 0, last}
	broadcast := slices.Repeat([]byte{0xff}, 6)
	header := binary.BigEndian.AppendUint32([]byte{8, 0, 0, 0}, uint32(vni)<<8)
	ethernet := slices.Concat(broadcast, sender, []byte{8, 6})
	request := slices.Concat([]byte{0, 1, 8, 0, 6, 4, 0, 1}, sender, []byte{10, 0, 0, last}, make([]byte, 6), []byte{10, 0, 0, 11})
	return slices.Concat(header, ethernet, request)
}

func TestOnlyHostsReachTheVXLANPort(t *testing.T) {
	s := shared(t)
	here := s.host("a")
	peer := s.host("b")
	s.Object("Network", "red", "")
	s.Object("Subnet", "red", "networkRef: {name: red}, cidrs: [10.0.0.0/24]")
	s.vm(here, "one", "networkInterfaces: [{name: red, subnetRef: {name: red}, ips: [10.0.0.11]}]")
	s.in("one", "true")
	vni, err := strconv.Atoi(s.Text(s.Field("network/red", ".status.vni")))
	s.Must(err)
	send := func(dial func(context.Context, string, string) (net.Conn, error), last byte) {
		conn, err := dial(s.Ctx, "udp", here.Address.String()+":4790")
		s.Must(err)
		defer conn.Close()
		_, err = conn.Write(arpInVXLAN(vni, last))
		s.Must(err)
	}

	// The same packet from a host shows that it is a sound one.
	s.Eventually(func() error {
		send(new(net.Dialer).DialContext, 98)
		send(peer.Network.DialContext, 99)
		_, err := s.ssh("one", "grep 10.0.0.99 /proc/net/arp")
		return err
	})
	s.in("one", "! grep 10.0.0.98 /proc/net/arp")
}
