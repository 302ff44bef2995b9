package console

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/client/remote"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

const (
	// maxNamespaces bounds the watches of a user who may not watch the whole cluster.
	maxNamespaces = 50
	pageSize      = 500
	// These are the delays before a failed watch is retried. Most errors pass quickly, whereas a missing permission or
	// CRD is rarely added.
	retryAfterError  = 2 * time.Second
	retryAfterDenied = 15 * time.Second
	// A watch can take a long time to notice that the network is down, so the cluster is also polled with a cheap
	// request.
	checkEvery   = 5 * time.Second
	checkTimeout = 10 * time.Second
)

// feed is a kind to watch.
type feed struct {
	kind     string
	list     client.ObjectList
	options  []client.ListOption
	isGlobal bool
}

// watches keeps a board up to date. It watches each kind across the cluster or, if that is forbidden, in each namespace
// that it was given. It does not use informers, which would cache whole objects and would hide the permission errors
// and outages that a page has to show.
type watches struct {
	api   client.WithWatch
	board *board

	mu         sync.Mutex
	namespaces []string
	// perNamespace has a function for each kind that may not be watched across the cluster. The function starts watching
	// that kind in one namespace.
	perNamespace []func(namespace string)
}

func (w *watches) start(ctx context.Context) {
	feeds := []feed{
		{
			kind:    "Event",
			list:    &corev1.EventList{},
			options: []client.ListOption{client.MatchingFields{"involvedObject.apiVersion": v1alpha1.GroupVersion.String()}},
		},
	}
	for _, k := range shown {
		feeds = append(feeds, feed{kind: k.name(), list: k.list, isGlobal: k.isGlobal})
	}
	for _, f := range feeds {
		w.begin(ctx, f, "")
	}
	go w.checkCluster(ctx)
	go w.loadRecord(ctx)
}

func (w *watches) checkCluster(ctx context.Context) {
	var last connectivity
	for ctx.Err() == nil {
		limited, cancel := context.WithTimeout(ctx, checkTimeout)
		user, err := kube.WhoAmI(limited, w.api)
		cancel()
		// Drop the method and URL from the error, because only the cause matters to the user.
		if failed, ok := errors.AsType[*url.Error](err); ok {
			err = failed.Err
		}
		if now := (connectivity{User: user, Failure: failureOf(err)}); now != last {
			last = now
			w.board.edit(func() { w.board.connectivity = now })
		}
		pause(ctx, checkEvery)
	}
}

func (w *watches) add(namespace string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case slices.Contains(w.namespaces, namespace):
		return nil
	case len(validation.IsDNS1123Label(namespace)) > 0:
		return httpError{
			http.StatusBadRequest,
			fmt.Sprintf("%q is not a namespace's name; that has up to 63 lower-case letters, digits and hyphens", namespace),
		}
	case len(w.namespaces) == maxNamespaces:
		return httpError{
			http.StatusBadRequest,
			fmt.Sprintf("one console watches at most %d single namespaces; start another for more", maxNamespaces),
		}
	}
	w.namespaces = append(w.namespaces, namespace)
	for _, begin := range w.perNamespace {
		begin(namespace)
	}
	return nil
}

// watchByNamespace replaces the forbidden cluster-wide watch of a kind with one watch for each namespace.
func (w *watches) watchByNamespace(ctx context.Context, f feed) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.perNamespace = append(w.perNamespace, func(namespace string) { w.begin(ctx, f, namespace) })
	for _, namespace := range w.namespaces {
		w.begin(ctx, f, namespace)
	}
	w.board.edit(func() { delete(w.board.sources, scope{Kind: f.kind}) })
}

func (w *watches) report(state watchStatus) {
	w.board.edit(func() { w.board.sources[state.scope] = state })
}

func (w *watches) begin(ctx context.Context, f feed, namespace string) {
	of := scope{f.kind, namespace}
	w.report(watchStatus{scope: of, Loading: true})
	f.options = append(slices.Clone(f.options), client.InNamespace(namespace))
	go func() {
		for ctx.Err() == nil {
			version, err := w.load(ctx, f, of)
			for err == nil {
				version, err = w.follow(ctx, f, version)
			}
			delay := retryAfterError
			if remote.IsKindUnavailable(err) || apierrors.IsNotFound(err) {
				delay = retryAfterDenied
				w.board.edit(func() { w.board.keepOnly(of, nil) })
			}
			// A user who may not list what is in no namespace still sees what is in theirs.
			if apierrors.IsForbidden(err) && f.isGlobal {
				w.board.edit(func() { delete(w.board.sources, of) })
				pause(ctx, delay)
				continue
			}
			if apierrors.IsForbidden(err) && namespace == "" {
				w.watchByNamespace(ctx, f)
				return
			}
			if !apierrors.IsResourceExpired(err) && !apierrors.IsGone(err) {
				w.report(watchStatus{scope: of, Failure: failureOf(err)})
			}
			pause(ctx, delay)
		}
	}()
}

func (w *watches) load(ctx context.Context, f feed, of scope) (version string, _ error) {
	present := map[types.UID]bool{}
	next := ""
	for {
		list := f.list.DeepCopyObject().(client.ObjectList)
		if err := w.api.List(ctx, list, append(f.options, client.Limit(pageSize), client.Continue(next))...); err != nil {
			return "", err
		}
		w.board.edit(func() {
			_ = meta.EachListItem(list, func(item runtime.Object) error {
				present[item.(client.Object).GetUID()] = true
				w.record(item, false)
				return nil
			})
		})
		version = list.GetResourceVersion()
		next = list.GetContinue()
		if next == "" {
			break
		}
	}
	w.board.edit(func() { w.board.keepOnly(of, present) })
	w.report(watchStatus{scope: of})
	return version, nil
}

// follow watches from the given resourceVersion until the API server closes the watch, which it does periodically. It
// returns the resourceVersion to resume from.
func (w *watches) follow(ctx context.Context, f feed, version string) (string, error) {
	from := &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: version, AllowWatchBookmarks: true}}
	stream, err := w.api.Watch(ctx, f.list, append(f.options, from)...)
	if err != nil {
		return "", err
	}
	defer stream.Stop()
	for event := range stream.ResultChan() {
		if event.Type == watch.Error {
			return "", apierrors.FromObject(event.Object)
		}
		version = event.Object.(client.Object).GetResourceVersion()
		if event.Type != watch.Bookmark {
			w.board.edit(func() { w.record(event.Object, event.Type == watch.Deleted) })
		}
	}
	// Pause, so that a proxy that closes every watch at once does not cause a busy loop.
	pause(ctx, retryAfterError/4)
	return version, ctx.Err()
}

func (w *watches) record(item runtime.Object, deleted bool) {
	event, isEvent := item.(*corev1.Event)
	switch {
	case isEvent && deleted:
		w.board.expireEvent(event)
	case isEvent:
		w.board.addEvent(event)
	case deleted:
		w.board.remove(item.(client.Object).GetUID())
	default:
		w.board.put(new(rowOf(item.(v1alpha1.Object))))
	}
}

func pause(ctx context.Context, length time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(length):
	}
}
