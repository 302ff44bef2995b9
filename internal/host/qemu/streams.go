//go:build linux

package qemu

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"syscall"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
)

const (
	// A log that grows past maxLog is cut back to its last keptLog bytes.
	maxLog, keptLog = 4 << 20, 1 << 20
	logPoll         = 15 * time.Millisecond
	// A dial waits up to dialTimeout for a guest that is starting, and sends a new SYN after each dialAttempt.
	dialTimeout, dialAttempt = 2 * time.Second, 100 * time.Millisecond
)

// Open implements runtimev1.RuntimeServer.
func (r *Runtime) Open(call runtimev1.Runtime_OpenServer) error {
	first, err := call.Recv()
	if err != nil {
		return err
	}
	target := first.GetTarget()
	if err := checkID(target.GetId()); err != nil {
		return err
	}
	switch target.GetKind() {
	case runtimev1.Target_KIND_DISK_READ, runtimev1.Target_KIND_DISK_WRITE:
		return r.transfer(call, target)
	case runtimev1.Target_KIND_SEND:
		return r.send(call, target)
	case runtimev1.Target_KIND_RECEIVE:
		return r.receive(call, target)
	default:
	}
	m, err := r.find(target.GetId())
	if err != nil {
		return err
	}
	switch target.GetKind() {
	case runtimev1.Target_KIND_PORT:
		return m.servePort(call, uint16(target.GetPort()))
	case runtimev1.Target_KIND_CONSOLE, runtimev1.Target_KIND_LOG, runtimev1.Target_KIND_LOG_FOLLOW:
		return m.serveSerial(call, target.GetKind())
	case runtimev1.Target_KIND_ROOT_READ:
		return m.exportRoot(call)
	default:
		return require(false, "the target has no kind")
	}
}

func (m *machine) servePort(call runtimev1.Runtime_OpenServer, port uint16) error {
	guest, err := m.dial(call.Context(), port)
	if err != nil {
		return err
	}
	defer m.addClient(guest)()
	defer context.AfterFunc(call.Context(), func() { _ = guest.Close() })()
	stream, err := runtimev1.AcceptStream(call)
	if err != nil {
		return err
	}
	// pipe.Join cannot be used here, because a read of a gRPC server stream ends only when the handler returns.
	sent := make(chan error, 1)
	go func() {
		_, err := io.Copy(guest, stream)
		if err != nil {
			_ = guest.Close()
		}
		_ = guest.(*net.TCPConn).CloseWrite()
		sent <- err
	}()
	if _, err := io.Copy(stream, guest); err != nil {
		return status.Error(codes.Aborted, err.Error())
	}
	if err := stream.CloseWrite(); err != nil {
		return err
	}
	return <-sent
}

// addClient records a connection to the guest, until the function that closes it is called.
func (m *machine) addClient(conn net.Conn) (closeIt func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.clients[conn] = true
	return func() {
		_ = conn.Close()
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.clients, conn)
	}
}

// dropClients closes the connections to a guest that has gone. They would otherwise hang until they time out.
func (m *machine) dropClients() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for conn := range m.clients {
		_ = conn.Close()
	}
}

// dial connects to a port of the guest. It waits for the state Running, so that no client reaches a restored guest
// before its clock has been set.
func (m *machine) dial(ctx context.Context, port uint16) (net.Conn, error) {
	for deadline := time.Now().Add(dialTimeout); time.Now().Before(deadline) && ctx.Err() == nil; time.Sleep(migrationPoll) {
		instance := m.describe()
		isAboutToSleep := instance.GetSettings().GetPower() == runtimev1.Power_POWER_HIBERNATE && instance.GetStatus().GetProblem() == nil
		if instance.GetStatus().GetState() != runtimev1.State_STATE_RUNNING || isAboutToSleep || len(instance.GetNetworkInterfaces()) == 0 {
			if instance.GetStatus().GetProblem() != nil {
				break
			}
			continue
		}
		nics := instance.GetNetworkInterfaces()
		primary := slices.IndexFunc(nics, func(nic *runtimev1.NetworkInterface) bool {
			return nic.DeviceID() == instance.GetSettings().GetPrimaryInterface()
		})
		attempt, cancel := context.WithTimeout(ctx, dialAttempt)
		conn, err := m.networks.Dial(attempt, nics[max(0, primary)], port)
		cancel()
		if errors.Is(err, syscall.ECONNREFUSED) {
			return nil, status.Errorf(codes.Aborted, "nothing listens on port %d", port)
		}
		if err == nil {
			return conn, nil
		}
	}
	return nil, status.Error(codes.Unavailable, "the guest does not answer")
}

func (m *machine) serveSerial(call runtimev1.Runtime_OpenServer, kind runtimev1.Target_Kind) error {
	log, err := os.Open(m.path(consoleLog))
	if err != nil {
		return err
	}
	defer log.Close()
	var keyboard *os.File
	if kind == runtimev1.Target_KIND_CONSOLE {
		// Open the FIFO for reading too, so that opening it and writing to it work while QEMU is not running.
		keyboard, err = os.OpenFile(m.path(consoleIn), os.O_RDWR, 0)
		if err != nil {
			return err
		}
		defer keyboard.Close()
		_, _ = log.Seek(0, io.SeekEnd)
	}
	stream, err := runtimev1.AcceptStream(call)
	if err != nil {
		return err
	}
	if keyboard != nil {
		go io.Copy(keyboard, stream) //nolint:errcheck // The output below notices the same end.
	}
	for {
		if _, err := io.Copy(stream, struct{ io.Reader }{log}); err != nil || kind == runtimev1.Target_KIND_LOG {
			return err
		}
		select {
		case <-call.Context().Done():
			return nil
		case <-time.After(logPoll):
		}
		info, err := os.Stat(log.Name())
		if err != nil {
			return nil //nolint:nilerr // The instance has been deleted.
		}
		if at, _ := log.Seek(0, io.SeekCurrent); at > info.Size() {
			_, _ = log.Seek(0, io.SeekEnd)
		}
	}
}

// trimLog truncates the console log, so that a guest cannot fill its host's disk through its serial port.
func (m *machine) trimLog() {
	log, err := os.OpenFile(m.path(consoleLog), os.O_RDWR|os.O_APPEND, 0)
	if err != nil {
		return
	}
	defer log.Close()
	size, _ := log.Seek(0, io.SeekEnd)
	if size <= maxLog {
		return
	}
	tail := make([]byte, keptLog)
	if _, err := log.ReadAt(tail, size-keptLog); err != nil {
		return
	}
	if err := log.Truncate(0); err != nil {
		return
	}
	_, _ = log.Write(tail)
}
