//go:build linux

package relay

import "golang.org/x/sys/unix"

const (
	pipeSize = 512 << 10
	// maxPipes limits a loop's descriptors and kernel memory. Further streams are copied instead of spliced.
	maxPipes = 16
)

// splicePipe carries bytes from one socket to another inside the kernel.
type splicePipe struct {
	in, out int
	filled  int
}

// pipePool lends out a pipe only for as long as it contains bytes, so idle links use none.
type pipePool struct {
	free []*splicePipe
	open int
}

// get returns an empty pipe, or nil if none is available.
func (p *pipePool) get() *splicePipe {
	if last := len(p.free) - 1; last >= 0 {
		pipe := p.free[last]
		p.free = p.free[:last]
		return pipe
	}
	if p.open == maxPipes {
		return nil
	}
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return nil
	}
	// Ignore a failure: a pipe of the default size still works.
	_, _ = unix.FcntlInt(uintptr(fds[0]), unix.F_SETPIPE_SZ, pipeSize)
	p.open++
	return &splicePipe{out: fds[0], in: fds[1]}
}

// put returns a pipe to the pool. One that is not empty is closed instead, so that one client's bytes can never reach
// another.
func (p *pipePool) put(pipe *splicePipe) {
	if pipe.filled == 0 {
		p.free = append(p.free, pipe)
		return
	}
	p.open--
	closeFD(pipe.in)
	closeFD(pipe.out)
}

func (p *pipePool) close() {
	for _, pipe := range p.free {
		closeFD(pipe.in)
		closeFD(pipe.out)
	}
}
