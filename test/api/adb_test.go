//go:build linux

package api

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"dormouse.dev/dormouse/internal/gateway/adb"
	"dormouse.dev/dormouse/test/internal/adbd"
	"dormouse.dev/dormouse/test/internal/kit"
	"dormouse.dev/dormouse/test/internal/sandbox"
)

// phone is a sleeping kind of device whose pods the test plays itself, with the real adb as its client.
type phone struct {
	*kit.Space
	adb      *kit.ADBServer
	listener net.Listener
}

func newPhone(t *testing.T, after string) *phone {
	p := &phone{Space: android(t)}
	var err error
	p.adb, err = p.StartADB(p.Ctx)
	p.Must(err)
	t.Cleanup(p.adb.Stop)
	p.Device("pixel", "index: 0, sleep: {after: "+after+", allowFrom: [{cidr: 198.18.0.0/16}]}")
	return p
}

func (p *phone) entrance(replica int) netip.AddrPort {
	ports, err := plane.Entrance(p.Ctx, p.Key("redroidinstance-pixel"), gateways[replica])
	p.Must(err)
	return ports[0]
}

func (p *phone) boot(device adbd.Device) {
	p.T.Helper()
	address := sandbox.NextAddress()
	device.Shell = "/bin/sh"
	p.listener = listen(p.Space, address, 5555)
	go device.Serve(p.listener)
	p.Must(plane.MarkRunning(p.Ctx, devicePod(p.Space, "pixel", "device"), address))
}

// awaitSleep also ends the device's connections, as the end of its pod would.
func (p *phone) awaitSleep() {
	p.T.Helper()
	p.AwaitField("redroidinstance/pixel", ".status.state", "Asleep")
	_ = p.listener.Close()
}

// shell starts a command, and returns a way to wait for its result.
func (p *phone) shell(serial netip.AddrPort, command string) func() (string, error) {
	var output string
	done := make(chan error, 1)
	go func() {
		var err error
		output, err = kit.Output(p.adb.Command(p.Ctx, "-s", serial.String(), "shell", command))
		done <- err
	}()
	return func() (string, error) { err := <-done; return output, err }
}

func (p *phone) devices() string { return p.Text(kit.Output(p.adb.Command(p.Ctx, "devices", "-l"))) }

func TestAnyReplicaAnswersForASleepingDevice(t *testing.T) {
	p := newPhone(t, "2s")
	p.boot(adbd.Device{})
	first := p.entrance(0)
	second := p.entrance(1)
	p.AwaitReady("redroidinstance/pixel", "Booted")
	p.Must(p.adb.Connect(p.Ctx, first.String()))
	p.Contains(p.Text(p.shell(first, "sleep 6; echo done")()), "done")
	p.awaitSleep()

	p.Must(p.adb.Connect(p.Ctx, second.String()))
	attached := p.devices()
	if strings.Count(attached, " device product:standin model:standin") != 2 {
		t.Fatalf("want both online under the device's own name:\n%s", attached)
	}
	p.Throughout(time.Second, p.FieldIs("redroidinstance/pixel", ".status.state", "Asleep"))
	results := []func() (string, error){p.shell(first, "echo awake"), p.shell(first, "echo awake"), p.shell(second, "echo awake")}
	p.boot(adbd.Device{})
	for _, result := range results {
		p.Contains(p.Text(result()), "awake")
	}

	// A stop fails its commands, and still does not detach it.
	p.Text(p.Run("suspend", "pixel"))
	_, err := p.shell(first, "true")()
	p.Refused(err, "closed")
	if now := p.devices(); now != attached {
		t.Errorf("adb had\n%sand now has\n%s", attached, now)
	}
}

func TestADeviceThatWakesWithFewerFeaturesIsAttachedAnew(t *testing.T) {
	p := newPhone(t, "1s")
	p.boot(adbd.Device{})
	serial := p.entrance(0)
	p.AwaitReady("redroidinstance/pixel", "Booted")
	p.Must(p.adb.Connect(p.Ctx, serial.String()))
	p.AwaitText("wakeroute/redroidinstance-pixel", ".status.adb.banner", "shell_v2")
	p.awaitSleep()
	p.Device("pixel", "index: 0, sleep: {after: 1h, allowFrom: [{cidr: 198.18.0.0/16}]}")

	waking := p.shell(serial, "true")
	p.boot(adbd.Device{Features: "cmd"})
	if _, err := waking(); err == nil {
		t.Error("a command that relied on the old features was passed on")
	}
	p.Eventually(func() error { _, err := p.shell(serial, "true")(); return err })
	if features := p.Text(kit.Output(p.adb.Command(p.Ctx, "features"))); features != "cmd\n" {
		t.Errorf("adb believes in %q", features)
	}
}

func TestASecuredDeviceStaysAwakeWhileAttachedAndSaysSo(t *testing.T) {
	p := newPhone(t, "3s")
	p.boot(adbd.Device{Secured: true})
	serial := p.entrance(0)
	p.AwaitReady("redroidinstance/pixel", "Booted")
	p.Must(p.adb.Connect(p.Ctx, serial.String()))
	p.AwaitText("redroidinstance/pixel", ".status.why", "an attached adb counts as use")
	p.Throughout(4*time.Second, p.FieldIs("redroidinstance/pixel", ".status.state", "Running"))
	p.Text(kit.Output(p.adb.Command(p.Ctx, "disconnect")))
	p.awaitSleep()

	connected := make(chan error, 1)
	go func() { connected <- p.adb.Connect(p.Ctx, serial.String()) }()
	p.boot(adbd.Device{Secured: true})
	p.Must(<-connected)
	p.Contains(p.Text(p.shell(serial, "echo signed")()), "signed")
}

// Debian's adb is too old for burst mode, so the test speaks for a client that has it.
func TestAClientInBurstModeCanOpenAStream(t *testing.T) {
	for name, secured := range map[string]bool{"open": false, "secured": true} {
		t.Run(name, func(t *testing.T) {
			p := newPhone(t, "1h")
			p.boot(adbd.Device{Secured: secured, Features: "shell_v2,delayed_ack"})
			p.AwaitReady("redroidinstance/pixel", "Booted")
			conn, err := net.Dial("tcp", p.entrance(0).String())
			p.Must(err)
			defer conn.Close()
			p.Must(conn.SetDeadline(time.Now().Add(kit.Timeout)))
			exchange := func(message adb.Message) adb.Message {
				_, err := conn.Write(message.Bytes())
				p.Must(err)
				reply, err := adb.Read(conn, adb.MaxPayload)
				p.Must(err)
				return reply
			}

			hello := adb.Greeting{Version: adb.VersionNoChecksums, MaxPayload: adb.MaxPayload, Banner: "host::features=shell_v2,delayed_ack"}
			reply := exchange(hello.Message())
			if reply.Command == adb.Auth {
				reply = exchange(adb.Message{Command: adb.Auth, Arg0: 2, Payload: []byte("signature")})
			}
			open := adb.Message{Command: adb.Open, Arg0: 1, Payload: []byte("shell,v2,raw:true\x00")}
			if strings.Contains(string(reply.Payload), "delayed_ack") {
				open.Arg1 = 32 << 20
			}
			if answer := exchange(open); answer.Command != adb.Okay {
				t.Errorf("after the greeting %q, the stream is answered with %+v", reply.Payload, answer)
			}
		})
	}
}

func TestMalformedADBClosesOnlyItsOwnConnection(t *testing.T) {
	p := newPhone(t, "1h")
	p.boot(adbd.Device{})
	serial := p.entrance(0)
	p.Must(p.adb.Connect(p.Ctx, serial.String()))
	bystander := p.shell(serial, "sleep 2; echo unharmed")

	hello := adb.Greeting{Version: adb.VersionNoChecksums, MaxPayload: adb.MaxPayload, Banner: "host::"}.Message().Bytes()
	before := refusals(p.Space, "malformed")
	cases := map[string][]byte{
		"not ADB":           []byte("GET / HTTP/1.1\r\nHost: pixel\r\n\r\n"),
		"no greeting":       adb.Message{Command: adb.Open, Arg0: 1}.Bytes(),
		"a huge greeting":   adb.Header{Command: adb.Connect, Length: 1 << 30}.Append(nil),
		"a huge write":      adb.Header{Command: adb.Write, Length: adb.MaxPayload + 1}.Append(slices.Clone(hello)),
		"a stream of no id": adb.Header{Command: adb.Open}.Append(slices.Clone(hello)),
		"a second greeting": slices.Concat(hello, hello),
	}
	for name, bytes := range cases {
		conn, err := net.Dial("tcp", serial.String())
		p.Must(err)
		p.Must(conn.SetDeadline(time.Now().Add(kit.Timeout)))
		_, _ = conn.Write(bytes)
		if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%s: the connection was left open", name)
		}
		_ = conn.Close()
	}
	p.Contains(p.Text(bystander()), "unharmed")
	p.Eventually(func() error {
		if counted := refusals(p.Space, "malformed") - before; counted != len(cases) {
			return fmt.Errorf("%d of %d were counted", counted, len(cases))
		}
		return nil
	})
}
