//go:build linux

package relay

import (
	"encoding/binary"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	bufferSize = 64 << 10
	// tick is how often a loop with young links or stalled listeners looks at the time.
	tick = 50 * time.Millisecond

	socketEvents = unix.EPOLLIN | unix.EPOLLOUT | unix.EPOLLRDHUP | unix.EPOLLPRI | unix.EPOLLET
)

// watcher is anything with a descriptor in a loop's epoll.
type watcher interface {
	ready(l *loop, events uint32)
	// drop closes it because the loop is ending.
	drop(l *loop)
}

type slot struct {
	watcher watcher
	// serial tells this use of a descriptor from an earlier one, whose events may still be in hand.
	serial int32
}

type loop struct {
	relay        *Relay
	epoll, alarm int
	load         atomic.Int32

	mu      sync.Mutex
	posted  []func()
	stopped bool

	// The rest belongs to the loop's goroutine.
	now      time.Duration
	slots    []slot
	buffer   []byte
	pipes    pipePool
	stopping bool
	// young holds links in the order of their birth, until DialTimeout has passed.
	young []*Link
	// unfinished holds ends that used up their turn.
	unfinished []*end
	// stalled holds listeners that ran out of descriptors.
	stalled []*Listener
}

func newLoop(relay *Relay) (*loop, error) {
	l := &loop{relay: relay, buffer: make([]byte, bufferSize)}
	var err error
	l.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	l.alarm, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, err
	}
	return l, l.watch(l.alarm, unix.EPOLLIN|unix.EPOLLET, mailbox{})
}

func (l *loop) run() {
	events := make([]unix.EpollEvent, 256)
	for !l.stopping {
		count := l.wait(events)
		l.now = time.Since(epoch)
		for _, event := range events[:count] {
			if slot := l.slots[event.Fd]; slot.watcher != nil && slot.serial == event.Pad {
				slot.watcher.ready(l, event.Events)
			}
		}
		unfinished := l.unfinished
		stalled := l.stalled
		l.unfinished, l.stalled = nil, nil
		for _, source := range unfinished {
			l.pump(source)
		}
		for _, listener := range stalled {
			listener.ready(l, 0)
		}
		l.ageLinks()
	}
	l.shutDown()
}

func (l *loop) wait(events []unix.EpollEvent) int {
	if len(l.unfinished) > 0 {
		return pollBriefly(l.epoll, events, 0)
	}
	// Under load the next event is a moment away. Waiting for it behind the Go scheduler's
	// back spares the threads that it would wake to take this one's processor, and to give it back.
	if count := pollBriefly(l.epoll, events, 1); count > 0 {
		return count
	}
	timeout := -1
	if len(l.young) > 0 || len(l.stalled) > 0 {
		timeout = int(tick.Milliseconds())
	}
	count, _ := unix.EpollWait(l.epoll, events, timeout)
	return max(count, 0)
}

func (l *loop) watch(fd int, events uint32, w watcher) error {
	for fd >= len(l.slots) {
		l.slots = append(l.slots, slot{})
	}
	l.slots[fd] = slot{watcher: w, serial: l.slots[fd].serial + 1}
	return unix.EpollCtl(l.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: events, Fd: int32(fd), Pad: l.slots[fd].serial})
}

// forget goes with closing fd, which takes it out of the epoll.
func (l *loop) forget(fd int) {
	if fd >= 0 && fd < len(l.slots) {
		l.slots[fd].watcher = nil
	}
}

// post runs task on the loop, and reports false if the loop has ended.
func (l *loop) post(task func()) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stopped {
		return false
	}
	l.posted = append(l.posted, task)
	if len(l.posted) == 1 {
		_, _ = unix.Write(l.alarm, binary.NativeEndian.AppendUint64(nil, 1))
	}
	return true
}

// mailbox runs what was posted. Each write to the alarm is an edge, so it is never read.
type mailbox struct{}

func (mailbox) drop(*loop) {}

func (mailbox) ready(l *loop, _ uint32) {
	l.mu.Lock()
	tasks := l.posted
	l.posted = nil
	l.mu.Unlock()
	for _, task := range tasks {
		task()
	}
}

func (l *loop) shutDown() {
	l.mu.Lock()
	l.stopped = true
	l.mu.Unlock()
	mailbox{}.ready(l, 0)
	for fd := range l.slots {
		if w := l.slots[fd].watcher; w != nil {
			w.drop(l)
		}
	}
	l.pipes.close()
	closeFD(l.alarm)
	closeFD(l.epoll)
}
