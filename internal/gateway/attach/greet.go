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

// delayedAck is a feature that both sides must agree on, or no stream opens. One of them is
// often absent when the other is greeted, so neither is told that the other has it.
const delayedAck = "delayed_ack"

// commonGreeting answers for a device that has never been seen. Every Android since 7 can do this much.
var commonGreeting = adb.Greeting{Version: adb.VersionChecksums, MaxPayload: 256 << 10, Banner: "device::features=shell_v2,cmd"}

var errNoDevice = errors.New("the device cannot be reached")

// Answer is how a device meets a new client.
type Answer struct {
	// Secured is true if it asks for keys or TLS. It then has no greeting to repeat.
	Secured  bool
	Greeting adb.Greeting
}

// greet answers the client's greeting. For a secured device it carries the whole connection, and reports opaque.
func (s *Session) greet() (opaque bool, err error) {
	hello, err := readGreeting(s.client)
	if err != nil {
		return false, err
	}
	s.host, err = adb.ParseGreeting(hello)
	if err != nil {
		return false, err
	}
	s.host = s.host.Without(delayedAck)

	answer, known := s.device.Saved()
	if !known {
		answer.Greeting = commonGreeting
	}
	conn := s.device.Peek()
	if conn == nil && answer.Secured {
		conn = s.device.Wake(s)
		if conn == nil {
			return false, errNoDevice
		}
		s.device.Rest()
	}
	if conn != nil {
		var reply adb.Message
		answer, reply, err = s.ask(conn, s.host)
		if err != nil {
			return false, errors.Join(err, conn.Close())
		}
		if answer.Secured {
			return true, s.carry(conn, reply)
		}
	}
	s.promised = answer.Greeting
	_, err = s.client.Write(s.promised.Message().Bytes())
	if conn != nil {
		s.follow(conn)
	}
	return false, err
}

// greetAgain greets a device for a client that has already been answered.
// If the device no longer keeps that promise, the client must attach anew.
func (s *Session) greetAgain(conn net.Conn) error {
	host := s.host
	host.Version = min(host.Version, s.promised.Version)
	host.MaxPayload = min(host.MaxPayload, s.promised.MaxPayload)
	answer, _, err := s.ask(conn, host)
	if err == nil && (answer.Secured || !answer.Greeting.Covers(s.promised)) {
		return errors.New("the device has changed")
	}
	return err
}

// ask greets the device as host, and saves its answer.
func (s *Session) ask(conn net.Conn, host adb.Greeting) (answer Answer, reply adb.Message, err error) {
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
	// A device answers with the lower of both sides' limits, so only a client that offered the most learns the device's own.
	saved, known := s.device.Saved()
	if !known || host.MaxPayload == adb.MaxPayload || saved.Secured != answer.Secured || saved.Greeting.Banner != answer.Greeting.Banner {
		s.device.Save(answer)
	}
	return answer, reply, nil
}

func readGreeting(conn net.Conn) (adb.Message, error) {
	_ = conn.SetReadDeadline(time.Now().Add(greetingTimeout))
	message, err := adb.Read(conn, adb.MaxGreeting)
	_ = conn.SetReadDeadline(time.Time{})
	return message, err
}

// carry joins the client to a secured device, whose first reply has been read.
func (s *Session) carry(conn net.Conn, reply adb.Message) error {
	defer conn.Close()
	s.device.Secured()
	if !s.resume() {
		return errNoDevice
	}
	if _, err := s.client.Write(reply.Bytes()); err != nil {
		return err
	}
	pipe.Join(metered{s.client, s}, metered{conn, s})
	return nil
}

// metered notes each read as activity.
type metered struct {
	io.ReadWriteCloser
	session *Session
}

func (m metered) Read(into []byte) (int, error) {
	defer m.session.touch()
	return m.ReadWriteCloser.Read(into)
}
