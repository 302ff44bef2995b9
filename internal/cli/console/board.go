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

func (s scope) covers(r row) bool {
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

// board is the cache of what the watches have seen. All open pages share it.
type board struct {
	mu           sync.Mutex
	rows         map[types.UID]row
	histories    map[types.UID]objectHistory
	sources      map[scope]watchStatus
	connectivity connectivity
	followers    map[*follower]bool
}

// connectivity is the result of the latest connectivity check of the cluster.
type connectivity struct {
	User    string   `json:"user,omitempty"`
	Failure *failure `json:"failure,omitempty"`
}

// follower is one open page. It records only the UIDs of the rows that changed, so a slow page uses no more memory than
// a fast one.
type follower struct {
	changed map[types.UID]bool
	notify  chan struct{}
}

// update is a message to a page with the changes since the previous one. The first has every row.
type update struct {
	Rows         []row         `json:"rows"`
	Gone         []types.UID   `json:"gone"`
	Sources      []watchStatus `json:"sources"`
	Connectivity connectivity  `json:"link"`
}

func newBoard() *board {
	return &board{
		rows:      map[types.UID]row{},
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

// touch marks a row as changed for every follower.
func (b *board) touch(uid types.UID) {
	for f := range b.followers {
		f.changed[uid] = true
	}
}

func (b *board) put(r row) {
	if b.rows[r.UID].Version == r.Version {
		return
	}
	if r.Power != nil && r.Since != 0 {
		known := b.histories[r.UID]
		known.history = withChange(known.history, change{State: r.State, At: r.Since})
		b.histories[r.UID] = known
	}
	b.rows[r.UID] = r
	b.touch(r.UID)
}

func (b *board) remove(uid types.UID) {
	delete(b.rows, uid)
	delete(b.histories, uid)
	b.touch(uid)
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
	known := b.histories[uid]
	if added, ok := changeOf(event); ok {
		known.history = withChange(known.history, added)
	}
	known.events++
	b.histories[uid] = known
	if _, shown := b.rows[uid]; shown {
		b.touch(uid)
	}
}

// expireEvent handles an expired Event. If its object no longer exists, the object's history is dropped.
func (b *board) expireEvent(event *corev1.Event) {
	if _, shown := b.rows[event.InvolvedObject.UID]; !shown {
		delete(b.histories, event.InvolvedObject.UID)
	}
}

func (b *board) follow() (_ *follower, leave func()) {
	f := &follower{changed: map[types.UID]bool{}, notify: make(chan struct{}, 1)}
	b.edit(func() {
		for uid := range b.rows {
			f.changed[uid] = true
		}
		b.followers[f] = true
	})
	return f, func() { b.edit(func() { delete(b.followers, f) }) }
}

// take returns the changes that f has not been sent yet, and marks them as sent.
func (b *board) take(f *follower) update {
	b.mu.Lock()
	defer b.mu.Unlock()
	next := update{
		Rows:         []row{},
		Gone:         []types.UID{},
		Sources:      slices.AppendSeq([]watchStatus{}, maps.Values(b.sources)),
		Connectivity: b.connectivity,
	}
	for uid := range f.changed {
		r, shown := b.rows[uid]
		if !shown {
			next.Gone = append(next.Gone, uid)
			continue
		}
		r.Events = b.histories[uid].events
		if r.Power != nil {
			r.History = b.histories[uid].history
		}
		next.Rows = append(next.Rows, r)
	}
	clear(f.changed)
	return next
}
