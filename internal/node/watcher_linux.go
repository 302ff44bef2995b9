package node

import (
	"errors"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/net/bpf"

	"dormouse.dev/dormouse/internal/netutil/netns"
	"dormouse.dev/dormouse/internal/power/control"
)

const (
	// muteTime is how long the kernel drops the packets of a client that has just used the pod. The client is taken to go on
	// for that long. So a busy pod costs the agent a packet or two a second, however much it serves.
	muteTime = time.Second
	// maxMuted is how many clients are muted one by one. With more, the whole tap is.
	maxMuted = 8
	// maxLookups is how often the pod's sockets are looked up in one muteTime, for connections that the ledger cannot judge.
	maxLookups = 5
	// maxDrain is how many packets are read at a time, so that a flood cannot keep the controller waiting. It is more than
	// the tap's buffer holds.
	maxDrain = 4096
)

var loopbacks = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}

// watcher watches the network namespace and the processes of one pod.
type watcher struct {
	processes *processTable
	// network names the namespace. A pod gets a new one if its sandbox is restarted.
	network string
	since   time.Time
	tap     *tap
	sockets socketTable
	// onStir, if set, is called at once for a packet that may be use. It must not block.
	onStir func(client netip.Addr)

	mu sync.Mutex
	*ledger
	// named is when the controller last asked about the pod.
	named time.Time
	// muted lists the clients whose packets the kernel drops until unmuteAt.
	muted    []netip.Addr
	unmuteAt time.Time
	// lookups counts those since the last unmuteAt.
	lookups int
	// mayHaveConnections is false if the pod is known to have none that counts, which saves listing them.
	mayHaveConnections bool
	// failure is set once something could not be read. The watcher may then have missed a use, and must be replaced.
	failure error
}

// newWatcher starts to watch the pod that rules name. onStir may be nil.
func newWatcher(processes *processTable, rules policy, onStir func(netip.Addr)) (*watcher, error) {
	inPod := processes.of(rules.UID)
	if len(inPod) == 0 {
		return nil, errors.New("it has no process in a network namespace of its own")
	}
	first := inPod[0]
	w := &watcher{
		processes:          processes,
		onStir:             onStir,
		network:            first.network,
		since:              time.Now(),
		named:              time.Now(),
		ledger:             newLedger(),
		mayHaveConnections: true,
	}
	w.policy = rules
	err := netns.Namespace(processes.path(first.pid, "ns/net")).Do(func() (err error) {
		w.sockets, err = openSocketTable()
		if err != nil {
			return err
		}
		w.tap, err = openTap()
		if err != nil {
			_ = w.sockets.Close()
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	go w.tap.whenReadable(func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.drain()
	})
	return w, nil
}

func (w *watcher) close() {
	w.tap.close()
	_ = w.sockets.Close()
}

func (w *watcher) fail(err error) {
	if w.failure == nil {
		w.failure = err
	}
}

// drain reads the packets that are waiting. The caller must have locked w.mu, as for all that follows.
func (w *watcher) drain() {
	buffer := buffers.Get().(*[snapLength]byte)
	defer buffers.Put(buffer)
	count := 0
	for ; count < maxDrain; count++ {
		data := w.tap.next(buffer[:])
		if data == nil {
			break
		}
		if p, ok := parsePacket(data); ok {
			w.addPacket(p, time.Now())
		}
	}
	// A full buffer holds at least two packets. Any that did not fit may have been use.
	if count < 2 {
		return
	}
	dropped, err := w.tap.dropped()
	w.fail(err)
	if dropped {
		w.addUse(control.PodUser{}, time.Now())
		w.mayHaveConnections = true
	}
}

var buffers = sync.Pool{New: func() any { return new([snapLength]byte) }}

func (w *watcher) addPacket(p packet, now time.Time) {
	client := p.client.Addr()
	if slices.Contains(w.muted, client) {
		return
	}
	if client.IsLoopback() {
		w.checkLoopback(p, now)
		return
	}
	// The pod may have begun to listen since its ports were last read.
	if p.opens && !slices.Contains(w.listening, p.port) && w.mayLookUp(now) {
		w.readListeningPorts()
		w.setFilter()
	}
	isUse := w.ledger.addPacket(p, now)
	// A connection that has sent nothing may be waiting for the server to speak first.
	if _, isWaiting := w.opened[p.flow]; w.onStir != nil && (isUse || isWaiting) {
		w.onStir(client)
	}
	if isUse {
		w.mute(now, client)
		w.addUse(control.PodUser{Address: client}, w.unmuteAt)
	}
	w.mayHaveConnections = w.mayHaveConnections || isUse || len(w.opened) > 0 || len(w.passive) > maxFlows/2
}

// checkLoopback looks for the start of a kubectl port-forward.
func (w *watcher) checkLoopback(p packet, now time.Time) {
	if !w.mayLookUp(now) {
		// The pod's containers talk to each other a lot. A forwarded connection that stays open is still found in the list.
		w.mute(now, loopbacks...)
		w.mayHaveConnections = true
		return
	}
	client, err := w.sockets.find(p.client, netip.AddrPortFrom(p.destination, p.port))
	w.fail(err)
	if len(w.forwarded([]socket{client}, now)) > 0 {
		w.addUse(control.PodUser{Session: control.SessionPortForward}, now)
		w.mayHaveConnections = true
	}
}

// forwarded returns those of sockets that a kubectl port-forward has opened. The runtime, which runs as root, enters the
// pod's namespace for that and connects to localhost. So these are the only sockets there that no process of the pod has.
func (w *watcher) forwarded(sockets []socket, now time.Time) []socket {
	candidates := slices.DeleteFunc(slices.Clone(sockets), func(s socket) bool {
		return s.inode == 0 || s.uid != 0 || !s.remote.Addr().IsLoopback()
	})
	if len(candidates) == 0 {
		return nil
	}
	w.fail(w.processes.scan(now))
	open := w.processes.openFiles(w.UID)
	return slices.DeleteFunc(candidates, func(s socket) bool {
		if open[socketLink(s.inode)] {
			return true
		}
		// A process of the pod may have closed it while its files were being read.
		again, _ := w.sockets.find(s.local, s.remote)
		return again.inode != s.inode
	})
}

func (w *watcher) mayLookUp(now time.Time) bool {
	w.startInterval(now)
	w.lookups++
	return w.lookups <= maxLookups
}

// startInterval starts a muteTime, unless one is under way.
func (w *watcher) startInterval(now time.Time) {
	if !w.unmuteAt.IsZero() {
		return
	}
	w.unmuteAt = now.Add(muteTime)
	time.AfterFunc(muteTime, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		wasMuted := len(w.muted) > 0
		w.muted = nil
		w.unmuteAt = time.Time{}
		w.lookups = 0
		if wasMuted {
			w.setFilter()
		}
	})
}

func (w *watcher) mute(now time.Time, clients ...netip.Addr) {
	w.startInterval(now)
	if len(w.muted) > maxMuted {
		return
	}
	w.muted = append(w.muted, clients...)
	muteAll := len(w.muted) > maxMuted
	if muteAll {
		w.addUse(control.PodUser{}, w.unmuteAt)
	}
	w.forgetFlowsOf(func(client netip.Addr) bool { return muteAll || slices.Contains(clients, client) })
	w.setFilter()
}

func (w *watcher) setFilter() {
	program := []bpf.Instruction{drop}
	if len(w.muted) <= maxMuted {
		program = buildFilter(slices.Concat(w.muted, w.inside), w.ports())
	}
	w.fail(w.tap.setFilter(program))
}

func (w *watcher) readListeningPorts() {
	ports, err := w.sockets.listeningPorts()
	w.fail(err)
	w.listening = ports
}

// countExecs records the commands that kubectl exec is running in the pod, and returns their number.
func (w *watcher) countExecs(now time.Time) int {
	var minAge time.Duration
	if w.ExecProbeTimeout > 0 {
		minAge = w.ExecProbeTimeout + scanInterval
	}
	count := countExecs(w.processes.of(w.UID), minAge, now)
	if count > 0 {
		w.addUse(control.PodUser{Session: control.SessionExec}, now)
	}
	return count
}

// tick is called after each scan of the processes. It reports whether the watcher is still needed, and still works.
func (w *watcher) tick(now time.Time) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.countExecs(now)
	w.settleOpened(now)
	return now.Sub(w.named) < control.WatchLease && w.seesPod()
}

func (w *watcher) seesPod() bool {
	isInNetwork := func(p process) bool { return p.network == w.network }
	return w.failure == nil && slices.ContainsFunc(w.processes.of(w.UID), isInNetwork)
}

// works is like tick, for a watcher that is only there to call onStir.
func (w *watcher) works() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	clear(w.opened)
	clear(w.passive)
	return w.seesPod()
}

// arm is like report, for such a watcher.
func (w *watcher) arm(rules policy) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.policy = rules
	// Listing the ports is slow on a busy node, and a packet for a new one has them listed again.
	if len(w.listening) == 0 {
		w.readListeningPorts()
	}
	w.setFilter()
	return w.failure
}

// report applies rules from now on, and returns what has been seen so far.
func (w *watcher) report(rules policy) (control.Report, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now()
	w.named = now
	w.setPolicy(rules, now)
	w.readListeningPorts()
	w.setFilter()

	// List the connections before reading the last packets. A passive request is then known for one before its connection is judged.
	w.drain()
	var connections []socket
	listed := w.mayHaveConnections
	if listed {
		var err error
		connections, err = w.sockets.connections()
		w.fail(err)
		w.mayHaveConnections = false
		w.drain()
	}
	w.settleOpened(now)
	open := map[control.PodUser]int{}
	if listed {
		open = w.addConnections(connections, now)
	}
	open[control.PodUser{Session: control.SessionExec}] = w.countExecs(now)

	return control.Report{WatchedFor: now.Sub(w.since), Listening: w.listening, Uses: w.ledger.report(open, now)}, w.failure
}

// addConnections is the ledger's, with those of kubectl port-forward added.
func (w *watcher) addConnections(connections []socket, now time.Time) map[control.PodUser]int {
	open, mayContinue := w.ledger.addConnections(connections, now)
	user := control.PodUser{Session: control.SessionPortForward}
	for _, connection := range w.forwarded(connections, now) {
		w.addUse(user, now.Add(-connection.silentFor()))
		open[user]++
	}
	w.mayHaveConnections = w.mayHaveConnections || mayContinue || open[user] > 0 || len(w.muted) > 0
	return open
}
