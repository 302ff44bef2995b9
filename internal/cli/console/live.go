package console

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/coder/websocket"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// batchEvery limits a page to a few updates a second, however many objects change.
	batchEvery = 150 * time.Millisecond
	// rowsPerUpdate bounds the memory that a page takes while it is sent every row.
	rowsPerUpdate = 200
	// keepAliveEvery is below the time after which proxies commonly close an idle connection.
	keepAliveEvery = 25 * time.Second
)

// follower is one open page.
type follower struct {
	notify chan struct{}
	// These are the board's sequence numbers up to which the page has been sent rows, and removals.
	sent, removalsSent uint64
	// rights is nil if the page may see the whole board. sees has their answers so far, which hold for rightsVersion.
	rights        *watchedRights
	sees          map[scope]bool
	rightsVersion uint64
	namespaces    []string
	hasNoRights   bool
}

// update is a message to a page with the changes since the previous one.
type update struct {
	// Reset tells the page to forget all its rows first. More says that further rows follow at once.
	Reset        bool          `json:"reset,omitempty"`
	More         bool          `json:"more,omitempty"`
	Rows         []row         `json:"rows"`
	Gone         []types.UID   `json:"gone"`
	Sources      []watchStatus `json:"sources"`
	Connectivity connectivity  `json:"link"`
	// Namespaces are those in which a person of the shared console has a role. NoRights says that they may see nothing at all.
	Namespaces []string `json:"namespaces,omitempty"`
	NoRights   bool     `json:"noRights,omitempty"`
}

// live sends a page every row that it may see, and then streams the changes.
func (c *caller) live(request *http.Request, conn *websocket.Conn) error {
	ctx := conn.CloseRead(request.Context())
	page := &follower{notify: make(chan struct{}, 1), sees: map[scope]bool{}}
	if rights, isShared := c.rights.(watchedRights); isShared {
		page.rights = &rights
	}
	c.board.edit(func() { c.board.followers[page] = true })
	defer c.board.edit(func() { delete(c.board.followers, page) })
	var last *update
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-page.notify:
		case <-time.After(keepAliveEvery):
			last = nil
		}
		for more := true; more; {
			next := c.board.take(page)
			more = next.More
			// A page is not even told that something has changed, if it may not see what.
			if !next.addsTo(last) {
				continue
			}
			if err := send(ctx, conn, next); err != nil {
				return err
			}
			next.Rows, next.Gone, next.Reset = nil, nil, false
			last = next
		}
		pause(ctx, batchEvery)
	}
}

// addsTo reports whether u tells a page more than the update before did.
func (u *update) addsTo(last *update) bool {
	return last == nil || u.Reset || len(u.Rows)+len(u.Gone) > 0 || u.More != last.More || u.NoRights != last.NoRights ||
		u.Connectivity != last.Connectivity || !slices.Equal(u.Sources, last.Sources) || !slices.Equal(u.Namespaces, last.Namespaces)
}

func (f *follower) maySee(r *row) bool {
	if f.rights == nil {
		return true
	}
	// Whoever may see a kind everywhere needs no answer for each namespace.
	return f.seesScope(scope{Kind: r.Kind}) || !r.isGlobal && f.seesScope(scope{r.Kind, r.Namespace})
}

func (f *follower) seesScope(of scope) bool {
	answer, known := f.sees[of]
	if !known {
		answer = f.rights.sees(of)
		f.sees[of] = answer
	}
	return answer
}

// followRights asks again about each scope, and reports whether any answer has changed.
func (f *follower) followRights() (changed bool) {
	f.namespaces = f.rights.namespaces()
	f.hasNoRights = len(f.namespaces) == 0 && !f.rights.seesAnyKind("")
	for of, was := range f.sees {
		if f.rights.sees(of) != was {
			clear(f.sees)
			return true
		}
	}
	return false
}

// take returns the oldest changes that f has not been sent yet, and marks them as sent.
func (b *board) take(f *follower) *update {
	b.mu.Lock()
	defer b.mu.Unlock()
	next := &update{Rows: []row{}, Gone: []types.UID{}, Connectivity: b.connectivity}
	next.Sources = slices.AppendSeq([]watchStatus{}, maps.Values(b.sources))
	slices.SortFunc(next.Sources, func(a, b watchStatus) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Namespace, b.Namespace))
	})
	next.Reset = f.removalsSent < b.forgotten
	if f.rights != nil {
		if f.rightsVersion != b.rightsVersion && f.followRights() {
			next.Reset = true
		}
		f.rightsVersion = b.rightsVersion
		next.Connectivity.User = f.rights.person.Name
		next.Namespaces = f.namespaces
		next.NoRights = f.hasNoRights
	}
	if next.Reset {
		f.sent = 0
	}
	for _, r := range slices.Backward(b.gone) {
		if f.sent == 0 || r.sequence <= f.removalsSent {
			break
		}
		if f.maySee(r) {
			next.Gone = append(next.Gone, r.UID)
		}
	}
	f.removalsSent = b.sequence

	var changed []*row
	for _, r := range b.rows {
		if r.sequence > f.sent && f.maySee(r) {
			changed = append(changed, r)
		}
	}
	f.sent = b.sequence
	next.More = len(changed) > rowsPerUpdate
	if next.More {
		slices.SortFunc(changed, func(a, b *row) int { return cmp.Compare(a.sequence, b.sequence) })
		changed = changed[:rowsPerUpdate]
		f.sent = changed[rowsPerUpdate-1].sequence
	}
	for _, r := range changed {
		whole := *r
		whole.Events = b.histories[r.UID].events
		if r.Power != nil {
			whole.History = b.histories[r.UID].history
		}
		next.Rows = append(next.Rows, whole)
	}
	return next
}
