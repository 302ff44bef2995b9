package attach

import (
	"errors"
	"io"
	"net"
	"time"

	"dormouse.dev/dormouse/internal/gateway/adb"
	"dormouse.dev/dormouse/internal/netutil/pipe"
)

// greetingTimeout is as long as adb connect itself waits.
const greetingTimeout = 10 * time.Second

// delayedAck is a feature that both sides must agree on, or no stream opens. The gateway often greets one side while
// the other is absent, so it removes this feature from both greetings.
const delayedAck = "delayed_ack"

// commonGreeting is sent on behalf of a device that has never been seen. Every Android since version 7 supports it.
var commonGreeting = adb.Greeting{Version: adb.VersionChecksums, MaxPayload: 256 << 10, Banner: "device::features=shell_v2,cmd"}

var (
	errNoDevice      = errors.New("the device cannot be reached")
	errDeviceChanged = errors.New("the device has changed")
)

// Answer is a device's reply to the greeting of a new client.
type Answer struct {
	// Secured is true if the device asks for keys or TLS. Greeting is then empty, since the gateway cannot answer for
	// it.
	Secured  bool
	Greeting adb.Greeting
}

// greet answers the client's greeting. If the device is secured, it goes on to relay the whole connection without
// parsing it, and reports opaque.
func (s *Session) greet() (opaque bool, err error) {
	hello, err := readGreeting(s.client)
	if err != nil {
		return false, err
	}
	offered, err := adb.ParseGreeting(hello)
	if err != nil {
		return false, err
	}
	s.host = offered.Without(delayedAck)

	answer, known := s.device.SavedAnswer()
	if !known {
		answer.Greeting = commonGreeting
	}
	conn := s.device.DialIfAwake()
	if conn == nil && answer.Secured {
		conn = s.device.Wake(s)
		if conn == nil {
			return false, errNoDevice
		}
		s.device.EndUse()
	}
	if conn != nil {
		var reply adb.Message
		answer, reply, err = s.greetDevice(conn, s.host)
		if err != nil {
			return false, errors.Join(err, conn.Close())
		}
		if answer.Secured {
			return true, s.relaySecured(conn, offered, reply)
		}
	}
	s.promised = answer.Greeting
	_, err = s.client.Write(s.promised.Message().Bytes())
	if conn != nil {
		s.attachLink(conn)
	}
	return false, err
}

// greetAgain greets the device on behalf of a client that has already been answered. It fails if the device no longer
// supports what the client was told, and the client must then attach again.
func (s *Session) greetAgain(conn net.Conn) error {
	host := s.host
	host.Version = min(host.Version, s.promised.Version)
	host.MaxPayload = min(host.MaxPayload, s.promised.MaxPayload)
	answer, _, err := s.greetDevice(conn, host)
	if err == nil && (answer.Secured || !answer.Greeting.Covers(s.promised)) {
		return errDeviceChanged
	}
	return err
}

// greetDevice sends the greeting host to the device, and saves its answer.
func (s *Session) greetDevice(conn net.Conn, host adb.Greeting) (answer Answer, reply adb.Message, err error) {
	_, err = conn.Write(host.Message().Bytes())
	if err != nil {
		return answer, reply, err
	}
	reply, err = readGreeting(conn)
	if err != nil {
		return answer, reply, err
	}
	answer.Secured = reply.Command == adb.Auth || reply.Command == adb.StartTLS
	if !answer.Secured {
		answer.Greeting, err = adb.ParseGreeting(reply)
		if err != nil {
			return answer, reply, err
		}
		answer.Greeting = answer.Greeting.Without(delayedAck)
	}
	// A device answers with the lower of both sides' payload limits, so its own limit shows only if the client offered
	// the maximum. Otherwise, keep the saved answer unless something else has changed.
	saved, known := s.device.SavedAnswer()
	if !known || host.MaxPayload == adb.MaxPayload || saved.Secured != answer.Secured || saved.Greeting.Banner != answer.Greeting.Banner {
		s.device.SaveAnswer(answer)
	}
	return answer, reply, nil
}

func readGreeting(conn net.Conn) (adb.Message, error) {
	_ = conn.SetReadDeadline(time.Now().Add(greetingTimeout))
	message, err := adb.Read(conn, adb.MaxGreeting)
	_ = conn.SetReadDeadline(time.Time{})
	return message, err
}

// relaySecured joins the client to a secured device, which has been greeted on conn and has sent reply. The device's own
// greeting will pass unread, and so with all its features. If the client offered one that the device was not told of, the
// two would disagree. So the device is then greeted anew, with all that the client offered.
func (s *Session) relaySecured(conn net.Conn, offered adb.Greeting, reply adb.Message) error {
	if offered == s.host {
		return s.relayOpaque(conn, reply)
	}
	_ = conn.Close()
	conn = s.device.DialIfAwake()
	if conn == nil {
		return errNoDevice
	}
	answer, reply, err := s.greetDevice(conn, offered)
	if err == nil && !answer.Secured {
		err = errDeviceChanged
	}
	if err != nil {
		return errors.Join(err, conn.Close())
	}
	return s.relayOpaque(conn, reply)
}

// relayOpaque joins the client to a secured device, whose first reply has already been read.
func (s *Session) relayOpaque(conn net.Conn, reply adb.Message) error {
	defer conn.Close()
	s.device.MarkSecured()
	if !s.resume() {
		return errNoDevice
	}
	if _, err := s.client.Write(reply.Bytes()); err != nil {
		return err
	}
	pipe.Join(metered{s.client, s}, metered{conn, s})
	return nil
}

// metered records each read as activity of the session.
type metered struct {
	io.ReadWriteCloser
	session *Session
}

func (m metered) Read(into []byte) (int, error) {
	defer m.session.touch()
	return m.ReadWriteCloser.Read(into)
}
