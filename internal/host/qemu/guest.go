//go:build linux

package qemu

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/internal/host/seed"
)

// This file tells a guest what it cannot see for itself. The guest listens with a shell that cloud-init has started (see the package
// seed), with QEMU's guest agent, or not at all.

const (
	// clockTimeout is how long a wake waits for the guest to set its clock.
	clockTimeout = 5 * time.Second
	// renewalTimeout is how long a clone may take for each step of getting its identity.
	renewalTimeout = 2 * time.Minute
)

var errNotListening = errors.New("its guest does not listen to its host, as it would with cloud-init")

// isOpenInGuest reports whether a program in the guest has opened the serial port that leads to chardev.
func (m *machine) isOpenInGuest(chardev string) bool {
	type port struct {
		Label string
		Open  bool `json:"frontend-open"`
	}
	ports, _ := query[[]port](m.process.monitor, "query-chardev", nil, nil)
	return slices.Contains(ports, port{chardev, true})
}

// runInGuest runs script in the guest's shell, and fails if that does.
func (m *machine) runInGuest(script string, timeout time.Duration) error {
	var ends [2]*os.File
	for i, suffix := range []string{".in", ".out"} {
		end, err := os.OpenFile(m.path(shellPipe+suffix), os.O_RDWR, 0)
		if err != nil {
			return err
		}
		defer end.Close()
		_ = end.SetDeadline(time.Now().Add(timeout))
		ends[i] = end
	}
	id := rand.Text()
	if _, err := fmt.Fprintf(ends[0], "{ %s\n} < /dev/null > /dev/null 2>&1; echo %s $?\n", script, id); err != nil {
		return err
	}
	reply, err := awaitReply(ends[1], id)
	if _, code, _ := strings.Cut(reply, id+" "); err == nil && code != "0" {
		return fmt.Errorf("its guest's shell failed with the status %.3q", code)
	}
	return err
}

// awaitReply returns the line that has id, which tells it from replies to earlier requests.
func awaitReply(from io.Reader, id string) (string, error) {
	lines := bufio.NewScanner(from)
	for lines.Scan() {
		if strings.Contains(lines.Text(), id) {
			return lines.Text(), nil
		}
	}
	return "", errors.New("its guest does not answer")
}

// setClock tells the guest the time. Linux would otherwise continue from the time at which it was paused.
func (m *machine) setClock() error {
	if m.isOpenInGuest(shellPipe) {
		// Not every date takes a fraction of a second.
		return m.runInGuest(fmt.Sprint("date -u -s @", time.Now().Round(time.Second).Unix()), clockTimeout)
	}
	if !m.isOpenInGuest(guestAgentSocket) {
		return errNotListening
	}
	agent := m.process.guestAgent
	_ = agent.SetDeadline(time.Now().Add(clockTimeout))
	id := rand.Text()
	request := object{"execute": "guest-set-time", "arguments": object{"time": time.Now().UnixNano()}, "id": id}
	// The byte 0xff makes the agent drop any partial request.
	if _, err := fmt.Fprintf(agent, "\xff%s\n", request); err != nil {
		return err
	}
	reply, err := awaitReply(agent, id)
	if strings.Contains(reply, `"error"`) {
		return errors.New("its guest's agent refuses")
	}
	return err
}

// renew gives the running guest of a clone its own identity. Until that is done, the guest is in no Network and no port of it is
// opened. If the guest does not take part, it is ended, and the next step boots it from its disks.
func (m *machine) renew(want *runtimev1.Instance) error {
	m.updateStatus(runtimev1.State_STATE_STARTING)
	script, err := os.ReadFile(m.path(renewalFile))
	if err != nil {
		return err
	}
	if err := m.ensureRunning(); err != nil {
		return err
	}
	for _, d := range m.boot.Devices {
		if !d.in(devicesOf(want)) {
			// The guest gives it up while the script runs. syncRunning sees to the rest.
			_ = m.process.run("device_del", object{"id": d.name()})
		}
	}
	if err := m.runInGuest(seed.Reseed()+" && {\n"+string(script)+"\n}", renewalTimeout); err != nil {
		m.memoryLost = bootedAsClone(err)
		m.terminate()
		return nil
	}
	m.boot.IsUnrenewed = false
	return store(m.dir, bootFile, m.boot)
}

func bootedAsClone(why error) string {
	return fmt.Sprintf("it was booted from its snapshot's disks, because a clone with the memory needs its own identity, and %v", why)
}
