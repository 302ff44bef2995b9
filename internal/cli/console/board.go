package console

import (
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// scope is the kind and namespace that one watch covers. An empty namespace means all namespaces.
type scope struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
}

func (s scope) covers(r *row) bool {
	return r.Kind == s.Kind && (s.Namespace == "" || s.Namespace == r.Namespace)
}

// watchStatus is the status of one watch.
type watchStatus struct {
	scope
	Loading bool     `json:"loading,omitempty"`
	Failure *failure `json:"failure,omitempty"`
}

// objectHistory is what is known about an object's history. It is stored apart from the row, because Events can arrive before
// their object does.
type objectHistory struct {
	history []change
	events  int
}

// board is the cache of what the watches have seen. All open pages share it. Each change gets the next number of a sequence, so
// all that is kept for a page is how far it has been sent.
type board struct {
	mu           sync.Mutex
	rows         map[types.UID]*row
	histories    map[types.UID]objectHistory
	sources      map[scope]watchStatus
	connectivity connectivity
	// hosts has the rows that have each shared host name.
	hosts map[string][]*row

	sequence uint64
	// gone lists the latest rows that were removed. A page that was last sent anything before forgotten has missed some.
	gone      []*row
	forgotten uint64
	// rightsVersion changes with the cluster's RBAC.
	rightsVersion uint64
	followers     map[*follower]bool
}

// keptRemovals is the least number of removed rows that is remembered.
const keptRemovals = 5000

// connectivity is the result of the latest connectivity check of the cluster.
type connectivity struct {
	User    string   `json:"user,omitempty"`
	Failure *failure `json:"failure,omitempty"`
}

func newBoard() *board {
	return &board{
		rows:      map[types.UID]*row{},
		hosts:     map[string][]*row{},
		histories: map[types.UID]objectHistory{},
		sources:   map[scope]watchStatus{},
		followers: map[*follower]bool{},
	}
}

// edit runs apply under the lock, and then notifies the followers.
func (b *board) edit(apply func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	apply()
	for f := range b.followers {
		select {
		case f.notify <- struct{}{}:
		default:
		}
	}
}

// rightsChanged makes every page check again what it may see.
func (b *board) rightsChanged() { b.edit(func() { b.rightsVersion++ }) }

// touch marks a row as changed, if it is on the board.
func (b *board) touch(uid types.UID) {
	if r := b.rows[uid]; r != nil {
		b.sequence++
		r.sequence = b.sequence
	}
}

func (b *board) put(r *row) {
	if old := b.rows[r.UID]; old != nil && old.Version == r.Version {
		return
	}
	if r.Power != nil && r.Since != 0 {
		b.addChange(r.UID, change{State: r.State, At: r.Since})
	}
	b.forgetHosts(r.UID)
	for host := range r.hosts {
		b.hosts[host] = append(b.hosts[host], r)
	}
	b.rows[r.UID] = r
	b.touch(r.UID)
}

func (b *board) addChange(uid types.UID, added change) {
	known := b.histories[uid]
	known.history = withChange(known.history, added)
	b.histories[uid] = known
}

func (b *board) forgetHosts(uid types.UID) {
	if old := b.rows[uid]; old != nil {
		for host := range old.hosts {
			b.hosts[host] = slices.DeleteFunc(b.hosts[host], func(other *row) bool { return other == old })
			if len(b.hosts[host]) == 0 {
				delete(b.hosts, host)
			}
		}
	}
}

func (b *board) remove(uid types.UID) {
	delete(b.histories, uid)
	old := b.rows[uid]
	if old == nil {
		return
	}
	b.touch(uid)
	b.forgetHosts(uid)
	delete(b.rows, uid)
	b.gone = append(b.gone, &row{UID: uid, Kind: old.Kind, Namespace: old.Namespace, isGlobal: old.isGlobal, sequence: old.sequence})
	if len(b.gone) == 2*keptRemovals {
		b.forgotten = b.gone[keptRemovals-1].sequence
		b.gone = slices.Clone(b.gone[keptRemovals:])
	}
}

// ownersOf returns the address of a shared host, and the Environments and previews that have it.
func (b *board) ownersOf(host string) (address string, owners []row) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, owner := range b.hosts[host] {
		address = owner.hosts[host]
		owners = append(owners, *owner)
	}
	return address, owners
}

func (b *board) isLoading() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.ContainsFunc(slices.Collect(maps.Values(b.sources)), func(source watchStatus) bool { return source.Loading })
}

// keepOnly removes the rows of a scope that are not in present.
func (b *board) keepOnly(of scope, present map[types.UID]bool) {
	for uid, r := range b.rows {
		if of.covers(r) && !present[uid] {
			b.remove(uid)
		}
	}
}

// addEvent adds an Event to the history of the object that it is about.
func (b *board) addEvent(event *corev1.Event) {
	uid := event.InvolvedObject.UID
	if added, ok := changeOf(event); ok {
		b.addChange(uid, added)
	}
	known := b.histories[uid]
	known.events++
	b.histories[uid] = known
	b.touch(uid)
}

// expireEvent handles an expired Event. If its object no longer exists, the object's history is dropped.
func (b *board) expireEvent(event *corev1.Event) {
	if _, shown := b.rows[event.InvolvedObject.UID]; !shown {
		delete(b.histories, event.InvolvedObject.UID)
	}
}
