package paging

import (
	"errors"
	"io/fs"
	"os"
	"runtime"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// One step pages out stepSize on cgroup v2, and goes on for stepTime on v1, which has no way to ask for an amount.
const (
	stepSize = 16 * mebibyte
	stepTime = 25 * time.Millisecond
)

// PageOutSome has the kernel page out a little of the cgroup's memory, the least recently used first. It may find none.
func (c Cgroup) PageOutSome() error {
	path := c.file("memory.force_empty", "memory.reclaim")
	// The system calls are made directly, since package os would repeat a write that was interrupted.
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if errors.Is(err, fs.ErrNotExist) && c.unified {
		return errors.New("its node's kernel has no memory.reclaim, which came with Linux 5.19")
	}
	if err != nil {
		return &fs.PathError{Op: "open", Path: path, Err: err}
	}
	defer unix.Close(fd)

	if !c.unified {
		defer interruptThisThread(stepTime)()
	}
	_, err = unix.Write(fd, []byte(strconv.Itoa(stepSize)))
	// EAGAIN means that the kernel found less than it was asked for.
	if errors.Is(err, unix.EINTR) || errors.Is(err, unix.EAGAIN) {
		return nil
	}
	return os.NewSyscallError("write "+path, err)
}

// interruptThisThread ends the system call of the calling goroutine each time that interval has passed, until stop is called.
// It uses the signal with which Go preempts goroutines, and which the program therefore ignores.
func interruptThisThread(interval time.Duration) (stop func()) {
	runtime.LockOSThread()
	thread := unix.Gettid()
	stopped := make(chan struct{})
	go func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for {
			select {
			case <-stopped:
				return
			case <-ticker.C:
				_ = unix.Tgkill(unix.Getpid(), thread, unix.SIGURG)
			}
		}
	}()
	return func() {
		close(stopped)
		runtime.UnlockOSThread()
	}
}
