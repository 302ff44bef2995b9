//go:build linux

package gateway

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/gateway/adb"
	"dormouse.dev/dormouse/internal/gateway/attach"
	"dormouse.dev/dormouse/internal/gateway/gate"
)

// adbDevice implements attach.Device for one attached adb client.
type adbDevice struct {
	*connection
	// epoch is the gate's epoch at the time that the device was last dialled.
	epoch atomic.Int64
}

// attachADB serves an adb client until it disconnects. The client stays attached even while the device is stopped,
// because adb gives up for good on a device that refuses connections for a minute, as during a nightly backup.
func (c *connection) attachADB(client net.Conn) refusal {
	session := attach.New(client, &adbDevice{connection: c})
	defer context.AfterFunc(c.target.accepting, session.Leave)()
	if errors.Is(session.Serve(), adb.ErrMalformed) {
		return refusedMalformed
	}
	c.Closed()
	return ""
}

func (d *adbDevice) SavedAnswer() (attach.Answer, bool) {
	saved := d.target.view.Load().Status.ADB
	if saved == nil {
		return attach.Answer{}, false
	}
	return attach.Answer{
		Secured:  saved.Secured,
		Greeting: adb.Greeting{Version: uint32(saved.Version), MaxPayload: uint32(saved.MaxPayload), Banner: saved.Banner},
	}, true
}

func (d *adbDevice) SaveAnswer(answer attach.Answer) {
	if saved, known := d.SavedAnswer(); known && saved == answer || !d.target.allowWrite() {
		return
	}
	// Write in the background, so that the client does not wait for an API server that is down.
	go d.patchStatus(d.lifetime, d.target.view.Load().WakeRoute, statusPatch{ADB: &v1alpha1.ADBGreeting{
		Secured:    answer.Secured,
		Version:    int64(answer.Greeting.Version),
		MaxPayload: int64(answer.Greeting.MaxPayload),
		Banner:     answer.Greeting.Banner,
	}})
}

func (d *adbDevice) DialIfAwake() net.Conn {
	state, epoch := d.target.gate.State()
	if state != gate.Open {
		return nil
	}
	conn, _ := d.target.view.Load().backendOf(d.port).dial(d.lifetime, d.source, d.port)
	d.epoch.Store(epoch)
	return conn
}

func (d *adbDevice) Wake(meter gate.Meter) (conn net.Conn) {
	why := refusedDenied
	if d.stillAllowed() {
		why = d.reach(d.lifetime, time.Now(), nil, func(backend net.Conn, epoch int64) (refusal, bool) {
			if !d.target.gate.Open(&d.session, meter, epoch) {
				return "", false
			}
			conn = backend
			d.epoch.Store(epoch)
			return "", true
		})
	}
	if why != "" {
		d.EndUse()
		d.metrics.refused[why].Inc()
	}
	return conn
}

func (d *adbDevice) Resume(meter gate.Meter) bool {
	return d.stillAllowed() && d.target.gate.Open(&d.session, meter, d.epoch.Load())
}

// stillAllowed checks the access rules again. It runs at each use, because a client may stay attached for weeks.
func (d *adbDevice) stillAllowed() bool {
	name := d.session.Source
	allowed := d.admit(d.target.view.Load())
	d.session.Source = name
	return allowed
}

func (d *adbDevice) EndUse() { d.target.gate.Leave(&d.session) }

func (d *adbDevice) Stale() bool {
	state, epoch := d.target.gate.State()
	return state != gate.Open || epoch != d.epoch.Load()
}

func (d *adbDevice) MarkSecured() {
	d.session.Source += " (an attached adb counts as use, since this device asks for keys or TLS)"
}
