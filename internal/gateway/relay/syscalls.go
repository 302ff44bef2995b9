//go:build linux

package relay

import (
	"math/bits"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Every descriptor here is non-blocking, so these functions use raw system calls. An ordinary call notifies the Go
// scheduler, which would then hand the loop's processor to another thread.

func result(count, _ uintptr, errno unix.Errno) (int, unix.Errno) {
	if errno != 0 {
		return 0, errno
	}
	return int(count), 0
}

// pollBriefly is the only raw call that blocks. The Go runtime's preemption signals interrupt it, so it does not delay
// garbage collection.
func pollBriefly(epoll int, events []unix.EpollEvent, milliseconds uintptr) int {
	count, _ := result(unix.RawSyscall6(
		unix.SYS_EPOLL_PWAIT,
		uintptr(epoll),
		uintptr(unsafe.Pointer(&events[0])),
		uintptr(len(events)),
		milliseconds,
		0,
		0,
	))
	return count
}

func receive(fd int, into []byte) (int, unix.Errno) {
	return result(unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), uintptr(unsafe.Pointer(&into[0])), uintptr(len(into)), 0, 0, 0))
}

func send(fd int, data []byte) (int, unix.Errno) {
	return result(unix.RawSyscall6(
		unix.SYS_SENDTO,
		uintptr(fd),
		uintptr(unsafe.Pointer(&data[0])),
		uintptr(len(data)),
		unix.MSG_NOSIGNAL,
		0,
		0,
	))
}

func splice(from, to, limit int) (int, unix.Errno) {
	return result(unix.RawSyscall6(
		unix.SYS_SPLICE,
		uintptr(from),
		0,
		uintptr(to),
		0,
		uintptr(limit),
		unix.SPLICE_F_NONBLOCK|unix.SPLICE_F_MOVE,
	))
}

func accept(listener int) (fd int, client netip.AddrPort, errno unix.Errno) {
	var raw unix.RawSockaddrInet6
	size := uint32(unix.SizeofSockaddrInet6)
	fd, errno = result(unix.RawSyscall6(unix.SYS_ACCEPT4, uintptr(listener), uintptr(unsafe.Pointer(&raw)), uintptr(unsafe.Pointer(&size)),
		unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0, 0))
	address := netip.AddrFrom16(raw.Addr).Unmap()
	if raw.Family == unix.AF_INET {
		address = netip.AddrFrom4((*unix.RawSockaddrInet4)(unsafe.Pointer(&raw)).Addr)
	}
	return fd, netip.AddrPortFrom(address, networkOrder(raw.Port)), errno
}

// connect returns a socket that is connecting to backend, or -1.
func connect(backend netip.AddrPort) (int, error) {
	raw := unix.RawSockaddrInet6{Family: unix.AF_INET6, Port: networkOrder(backend.Port())}
	if backend.Addr().Is4() {
		raw.Family = unix.AF_INET
		(*unix.RawSockaddrInet4)(unsafe.Pointer(&raw)).Addr = backend.Addr().As4()
	} else {
		raw.Addr = backend.Addr().As16()
	}
	fd, err := unix.Socket(int(raw.Family), unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	noDelay(fd)
	_, _, errno := unix.RawSyscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&raw)), unix.SizeofSockaddrInet6)
	if errno != 0 && errno != unix.EINPROGRESS {
		return fd, errno
	}
	return fd, nil
}

// networkOrder swaps a port's bytes, as both supported architectures are little-endian.
func networkOrder(port uint16) uint16 { return bits.ReverseBytes16(port) }

func setOption(fd, level, option int, value int32) {
	_, _, _ = unix.RawSyscall6(
		unix.SYS_SETSOCKOPT,
		uintptr(fd),
		uintptr(level),
		uintptr(option),
		uintptr(unsafe.Pointer(&value)),
		unsafe.Sizeof(value),
		0,
	)
}

func noDelay(fd int) { setOption(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1) }

// keepAlive turns on TCP keep-alives. They detect a peer that has vanished, whose link would otherwise keep its target
// awake.
func keepAlive(fd int) {
	const idleSeconds, intervalSeconds, probes = 30, 15, 4
	setOption(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1)
	setOption(fd, unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, idleSeconds)
	setOption(fd, unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, intervalSeconds)
	setOption(fd, unix.IPPROTO_TCP, unix.TCP_KEEPCNT, probes)
}

func shutdownWrite(fd int) {
	_, _, _ = unix.RawSyscall(unix.SYS_SHUTDOWN, uintptr(fd), unix.SHUT_WR, 0)
}

func closeFD(fd int) {
	if fd >= 0 {
		_, _, _ = unix.RawSyscall(unix.SYS_CLOSE, uintptr(fd), 0, 0)
	}
}

func reset(fd int) {
	_ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	closeFD(fd)
}
