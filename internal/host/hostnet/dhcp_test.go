//go:build linux

package hostnet

import (
	"bytes"
	"net/netip"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
)

// FuzzAnswer checks that whatever a guest sends, it is offered its own address or none.
func FuzzAnswer(f *testing.F) {
	own := netip.MustParsePrefix("10.0.0.2/24")
	server := &offer{
		addresses: []netip.Prefix{own},
		settings:  &runtimev1.Network{Outbound: true, Ranges: []string{"10.0.1.0/24"}, Dns: []string{"192.0.2.53"}},
	}
	for _, address := range []netip.Addr{own.Addr(), own.Addr().Next()} {
		request, err := dhcpv4.NewDiscovery(MAC(address))
		if err != nil || (server.answer(request.ToBytes()) != nil) != (address == own.Addr()) {
			f.Fatalf("the request of %s is not answered as it should be: %v", address, err)
		}
		f.Add(request.ToBytes())
	}
	f.Fuzz(func(t *testing.T, packet []byte) {
		reply := server.answer(packet)
		if reply != nil &&
			(!bytes.Equal(reply.ClientHWAddr, MAC(own.Addr())) ||
				reply.YourIPAddr.String() != own.Addr().String() ||
				len(reply.ToBytes()) == 0) {
			t.Fatal(reply.Summary())
		}
	})
}
