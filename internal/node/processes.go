package node

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// settleTime is how long a new process is read again at each scan. A runtime moves it into its cgroup and its namespaces
// only after it has started.
const settleTime = 2 * time.Second

// podCgroup matches the cgroup of a container, whichever driver made it. It captures the pod's UID and the container's ID.
var podCgroup = regexp.MustCompile(`pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12})[^\n]*?([0-9a-f]{64})`)

// process is one process of the node.
type process struct {
	pid       int
	firstSeen time.Time
	settled   bool

	// The other fields are set only for a process in a container.
	pod       types.UID
	container string
	parent    int
	// started is in clock ticks since the node booted.
	started uint64
	// network names its network namespace.
	network string
}

// processTable knows which processes belong to which pod. It asks the kernel, so it works with any runtime.
type processTable struct {
	// root is where the node's /proc is.
	root string

	mu    sync.Mutex
	byPID map[int]*process
	byPod map[types.UID][]process
}

func newProcessTable(root string) *processTable {
	return &processTable{root: root, byPID: map[int]*process{}}
}

func (t *processTable) path(pid int, name string) string {
	return filepath.Join(t.root, strconv.Itoa(pid), name)
}

// scan brings the table up to date. It reads only the processes that are new, so it takes a fraction of a millisecond.
func (t *processTable) scan(now time.Time) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	alive, err := t.listPIDs()
	if err != nil {
		return err
	}
	count := len(t.byPID)
	maps.DeleteFunc(t.byPID, func(pid int, _ *process) bool {
		_, isAlive := slices.BinarySearch(alive, pid)
		return !isAlive
	})
	changed := len(t.byPID) != count
	for _, pid := range alive {
		known := t.byPID[pid]
		if known == nil {
			known = &process{pid: pid, firstSeen: now}
			t.byPID[pid] = known
		}
		// A process whose parent has ended has a new one.
		orphaned := known.pod != "" && known.parent != 0 && t.byPID[known.parent] == nil
		if !known.settled || orphaned {
			t.read(known)
			known.settled = now.Sub(known.firstSeen) >= settleTime
			changed = true
		}
	}
	if changed {
		t.index()
	}
	return nil
}

func (t *processTable) listPIDs() (pids []int, err error) {
	dir, err := os.Open(t.root)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	for _, name := range names {
		if name[0] >= '1' && name[0] <= '9' {
			pid, _ := strconv.Atoi(name)
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	return pids, err
}

// read fills in a process. One that has ended in the meantime is left outside any pod.
func (t *processTable) read(p *process) {
	p.pod = ""
	cgroups, _ := os.ReadFile(t.path(p.pid, "cgroup"))
	match := podCgroup.FindSubmatch(cgroups)
	if match == nil {
		return
	}
	stat, _ := os.ReadFile(t.path(p.pid, "stat"))
	// The fields that follow the command's name start with the third. That name can hold anything, also a parenthesis.
	const parentField, startedField = 4 - 3, 22 - 3
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	network, err := os.Readlink(t.path(p.pid, "ns/net"))
	if err != nil || len(fields) <= startedField {
		return
	}
	p.pod = types.UID(strings.ReplaceAll(string(match[1]), "_", "-"))
	p.container = string(match[2])
	p.parent, _ = strconv.Atoi(fields[parentField])
	p.started, _ = strconv.ParseUint(fields[startedField], 10, 64)
	p.network = network
}

// index leaves out the processes in the node's own network. Those are the runtime's, or belong to a pod that cannot be watched.
func (t *processTable) index() {
	nodeNetwork, _ := os.Readlink(t.path(1, "ns/net"))
	t.byPod = map[types.UID][]process{}
	for _, p := range t.byPID {
		if p.pod != "" && p.network != nodeNetwork {
			t.byPod[p.pod] = append(t.byPod[p.pod], *p)
		}
	}
	for _, list := range t.byPod {
		slices.SortFunc(list, func(a, b process) int { return cmp.Or(cmp.Compare(a.started, b.started), cmp.Compare(a.pid, b.pid)) })
	}
}

// of returns the processes of a pod, oldest first. The list must not be changed.
func (t *processTable) of(pod types.UID) []process {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byPod[pod]
}

// countExecs returns how many commands have been started in a pod from outside, and have run for longer than minAge. The
// runtime is the parent of two kinds of process: the first of each container, and those.
func countExecs(processes []process, minAge time.Duration, now time.Time) (count int) {
	inPod := map[int]bool{}
	for _, p := range processes {
		inPod[p.pid] = true
	}
	hasFirst := map[string]bool{}
	for _, p := range processes {
		if hasFirst[p.container] && !inPod[p.parent] && now.Sub(p.firstSeen) >= minAge {
			count++
		}
		hasFirst[p.container] = true
	}
	return count
}

// openFiles returns what the processes of a pod have open, as their links in /proc name it.
func (t *processTable) openFiles(pod types.UID) map[string]bool {
	open := map[string]bool{}
	for _, p := range t.of(pod) {
		descriptors, _ := os.ReadDir(t.path(p.pid, "fd"))
		for _, descriptor := range descriptors {
			target, _ := os.Readlink(t.path(p.pid, "fd/"+descriptor.Name()))
			open[target] = true
		}
	}
	return open
}

func socketLink(inode uint32) string { return fmt.Sprintf("socket:[%d]", inode) }
