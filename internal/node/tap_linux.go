package node

import (
	"encoding/binary"
	"errors"
	"os"
	"syscall"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// tapBuffer is how many bytes of packets the kernel keeps for the agent.
const tapBuffer = 128 << 10

// tap gets a copy of the packets that arrive in one network namespace and pass its filter, as tcpdump does. It changes
// nothing in the namespace, and the kernel removes it when the agent ends, however that happens.
type tap struct {
	file *os.File
	raw  syscall.RawConn
}

// openTap is for the namespace of the calling thread. The tap passes nothing until its filter is set.
func openTap() (*tap, error) {
	// With protocol 0, the socket gets no packet until it is bound.
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	t := &tap{file: os.NewFile(uintptr(fd), "tap")}
	t.raw, err = t.file.SyscallConn()
	if err == nil {
		everyProtocol := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
		err = errors.Join(
			// Without this, the kernel would copy each packet that the pod sends, only for the filter to drop it.
			unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1),
			unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, tapBuffer),
			t.setFilter([]bpf.Instruction{drop}),
			unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: everyProtocol}),
		)
	}
	if err != nil {
		t.close()
		return nil, err
	}
	return t, nil
}

func (t *tap) close() { _ = t.file.Close() }

func (t *tap) control(work func(fd int) error) error {
	var workErr error
	err := t.raw.Control(func(fd uintptr) { workErr = work(int(fd)) })
	return errors.Join(err, workErr)
}

func (t *tap) setFilter(program []bpf.Instruction) error {
	assembled, err := bpf.Assemble(program)
	if err != nil {
		return err
	}
	filter := make([]unix.SockFilter, len(assembled))
	for i, instruction := range assembled {
		filter[i] = unix.SockFilter{Code: instruction.Op, Jt: instruction.Jt, Jf: instruction.Jf, K: instruction.K}
	}
	attached := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	return t.control(func(fd int) error {
		return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, attached)
	})
}

// whenReadable calls notify each time that packets have arrived, until the tap is closed.
func (t *tap) whenReadable(notify func()) {
	_ = t.raw.Read(func(uintptr) bool {
		notify()
		return false
	})
}

// next reads a packet into buffer. It returns nil if none is waiting.
func (t *tap) next(buffer []byte) (data []byte) {
	_ = t.control(func(fd int) error {
		size, err := unix.Read(fd, buffer)
		if err == nil {
			data = buffer[:size]
		}
		return err
	})
	return data
}

// dropped reports whether the buffer has overflowed since the last call.
func (t *tap) dropped() (dropped bool, err error) {
	err = t.control(func(fd int) error {
		statistics, err := unix.GetsockoptTpacketStats(fd, unix.SOL_PACKET, unix.PACKET_STATISTICS)
		dropped = err == nil && statistics.Drops > 0
		return err
	})
	return dropped, err
}
