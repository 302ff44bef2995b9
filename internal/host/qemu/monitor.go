//go:build linux

package qemu

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/digitalocean/go-qemu/qmp"
)

// monitorTimeout is how long QEMU may take for one command. Flushing its disks is the slowest.
const monitorTimeout = 2 * time.Minute

// object is a JSON object. Variable options reach QEMU in this form, on its command line too, because a JSON value
// cannot inject another option as a comma could.
type object map[string]any

func (o object) String() string {
	text, _ := json.Marshal(o)
	return string(text)
}

// monitor is a QMP connection. QMP events are not used, because they are lost while no runtime is connected.
type monitor struct {
	*qmp.SocketMonitor
	// lost is set once a command has timed out, and the connection has been closed.
	lost *atomic.Bool
}

func dialMonitor(socket string) (monitor, error) {
	conn, err := qmp.NewSocketMonitor("unix", socket, monitorTimeout)
	if err != nil {
		return monitor{}, err
	}
	m := monitor{conn, new(atomic.Bool)}
	if err := m.withTimeout(conn.Connect); err != nil {
		return monitor{}, errors.Join(err, conn.Disconnect())
	}
	return m, nil
}

func (m monitor) withTimeout(call func() error) error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	select {
	case err := <-done:
		return err
	case <-time.After(monitorTimeout):
		m.lost.Store(true)
		return errors.Join(errors.New("QEMU does not answer"), m.Disconnect())
	}
}

// query runs a QMP command and decodes its result. If file is not nil, its descriptor is sent with the command.
func query[Answer any](m monitor, command string, arguments object, file *os.File) (answer Answer, err error) {
	request := object{"execute": command}
	if arguments != nil {
		request["arguments"] = arguments
	}
	var reply struct{ Return Answer }
	err = m.withTimeout(func() error {
		text, err := m.RunWithFile([]byte(request.String()), file)
		if err != nil {
			return err
		}
		return json.Unmarshal(text, &reply)
	})
	if err != nil {
		return answer, fmt.Errorf("%s: %w", command, err)
	}
	return reply.Return, nil
}

func (m monitor) run(command string, arguments object) error {
	_, err := query[json.RawMessage](m, command, arguments, nil)
	return err
}

// sendFile passes the descriptor of file to QEMU, where later commands can refer to it by name.
func (m monitor) sendFile(name string, file *os.File) error {
	_, err := query[json.RawMessage](m, "getfd", object{"fdname": name}, file)
	return err
}

func (m monitor) status() (string, error) {
	answer, err := query[struct{ Status string }](m, "query-status", nil, nil)
	return answer.Status, err
}
