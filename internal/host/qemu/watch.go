//go:build linux

package qemu

import (
	"maps"
	"slices"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/internal/netutil/notify"
)

// watcher collects the ids of changed instances for one Watch call, so that a slow client blocks nothing and misses
// nothing.
type watcher struct {
	changed notify.Signal
	ids     map[string]bool
}

func (r *Runtime) notifyWatchers(id string) {
	r.watchMu.Lock()
	defer r.watchMu.Unlock()
	for w := range r.watchers {
		w.ids[id] = true
		w.changed.Broadcast()
	}
}

// Watch implements runtimev1.RuntimeServer.
func (r *Runtime) Watch(_ *runtimev1.WatchRequest, call runtimev1.Runtime_WatchServer) error {
	w := &watcher{ids: map[string]bool{}}
	take := func() (ids []string, next <-chan struct{}) {
		r.watchMu.Lock()
		defer r.watchMu.Unlock()
		ids = slices.Collect(maps.Keys(w.ids))
		r.watchers[w] = true
		clear(w.ids)
		return ids, w.changed.Next()
	}
	defer func() {
		r.watchMu.Lock()
		defer r.watchMu.Unlock()
		delete(r.watchers, w)
	}()
	_, next := take()
	// The first event has an empty id, which tells the client to list everything.
	ids := []string{""}
	for {
		for _, id := range ids {
			if err := call.Send(&runtimev1.WatchResponse{InstanceId: id}); err != nil {
				return err
			}
		}
		select {
		case <-next:
		case <-call.Context().Done():
			return nil
		}
		ids, next = take()
	}
}
