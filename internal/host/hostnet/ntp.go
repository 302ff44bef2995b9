//go:build linux

package hostnet

import (
	"encoding/binary"
	"io"
	"net"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4/server4"
)

const ntpPort, ntpSize = 123, 48

// serveNTP gives guests their host's time, also in a Network that has no way out. It must be called in the Network's namespace.
func serveNTP() (io.Closer, error) {
	conn, err := server4.NewIPv4UDPConn(bridgeName, &net.UDPAddr{Port: ntpPort})
	if err != nil {
		return nil, err
	}
	go func() {
		packet := make([]byte, MTU)
		for {
			count, guest, err := conn.ReadFrom(packet)
			if err != nil {
				return
			}
			if reply := answerNTP(packet[:count], time.Now()); reply != nil {
				_, _ = conn.WriteTo(reply, guest)
			}
		}
	}()
	return conn, nil
}

// answerNTP returns the reply of RFC 4330, or nil if request is not a client's.
func answerNTP(request []byte, now time.Time) []byte {
	const (
		modeBits, versionBits  = 0x07, 0x38
		clientMode, serverMode = 3, 4
		// The host is taken to be far from a reference clock, so that a guest prefers any other server.
		stratum = 10
		// This is -20, for 2 to that power seconds.
		precision = 0xec
		// NTP counts seconds from 1900.
		unixEpoch = 2_208_988_800
	)
	if len(request) < ntpSize || request[0]&modeBits != clientMode {
		return nil
	}
	stamp := uint64(now.Unix()+unixEpoch)<<32 | uint64(now.Nanosecond())<<32/uint64(time.Second)
	reply := make([]byte, ntpSize)
	copy(reply, []byte{request[0]&versionBits | serverMode, stratum, request[2], precision})
	// The four times are those of the last setting of the clock, of the request, of its arrival, and of the reply.
	binary.BigEndian.PutUint64(reply[16:], stamp)
	copy(reply[24:32], request[40:])
	binary.BigEndian.PutUint64(reply[32:], stamp)
	binary.BigEndian.PutUint64(reply[40:], stamp)
	return reply
}
