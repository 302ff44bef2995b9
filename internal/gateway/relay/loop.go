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
	// tick is how often a loop wakes up while it has recent links or stalled listeners.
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
	// serial distinguishes this use of a descriptor number from an earlier one, whose events may be in the current
	// batch.
	serial int32
}

// loop is one event loop.
type loop struct {
	relay *Relay
	// wakeFD is an eventfd that post writes to.
	epoll, wakeFD int
	// load is the number of links that the loop has.
	load atomic.Int32

	mu      sync.Mutex
	posted  []func()
	stopped bool

	// The remaining fields are used only by the loop's goroutine.
	now      time.Duration
	slots    []slot
	buffer   []byte
	pipes    pipePool
	stopping bool
	// recent lists the links that this loop dialled less than DialTimeout ago, oldest first.
	recent []*Link
	// unfinished lists the ends that used up their turn and may have more to read.
	unfinished []*end
	// stalled lists the listeners whose accept failed for lack of descriptors or memory.
	stalled []*Listener
}

func newLoop(relay *Relay) (*loop, error) {
	l := &loop{relay: relay, buffer: make([]byte, bufferSize)}
	var err error
	l.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	l.wakeFD, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, err
	}
	return l, l.watch(l.wakeFD, unix.EPOLLIN|unix.EPOLLET, mailbox{})
}

func (l *loop) run() {
	events := make([]unix.EpollEvent, 256)
	for !l.stopping {
		count := l.wait(events)
		l.now = time.Since(clockBase)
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
	// Under load, the next event is only a moment away, so first wait briefly without telling the Go scheduler.
	// Otherwise it would wake one thread to take over this one's processor, and another to hand it back.
	if count := pollBriefly(l.epoll, events, 1); count > 0 {
		return count
	}
	timeout := -1
	if len(l.recent) > 0 || len(l.stalled) > 0 {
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

// forget stops dispatching the events of fd. The caller must also close fd, which removes it from the epoll.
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
		_, _ = unix.Write(l.wakeFD, binary.NativeEndian.AppendUint64(nil, 1))
	}
	return true
}

// mailbox is the watcher that runs posted tasks. Each write to the eventfd is a new edge, so that is never read.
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
	closeFD(l.wakeFD)
	closeFD(l.epoll)
}
