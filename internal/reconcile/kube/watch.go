package kube

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// Requests returns a request for each cached object that options select, for a watch to enqueue.
func Requests(
	ctx context.Context,
	cache client.Reader,
	list client.ObjectList,
	options ...client.ListOption,
) (requests []reconcile.Request) {
	err := cache.List(ctx, list, append(options, Unsynced, client.UnsafeDisableDeepCopy)...)
	if err == nil {
		err = meta.EachListItem(list, func(item runtime.Object) error {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(item.(client.Object))})
			return nil
		})
	}
	if err != nil {
		log.FromContext(ctx).Error(err, "listing what an event concerns")
	}
	return requests
}

// Index lets a cache find the objects of a kind by their keys. An empty key finds nothing.
func Index[Kind client.Object](ctx context.Context, indexer client.FieldIndexer, kind Kind, name string, keys func(Kind) []string) error {
	return indexer.IndexField(ctx, kind, name, func(object client.Object) []string {
		return slices.DeleteFunc(keys(object.(Kind)), func(key string) bool { return key == "" })
	})
}

// EnqueueAll enqueues every object of a list's kind in the namespace of the event's, or everywhere if that has none.
func EnqueueAll(cache client.Reader, list client.ObjectList) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, near client.Object) []reconcile.Request {
		return Requests(ctx, cache, list.DeepCopyObject().(client.ObjectList), client.InNamespace(near.GetNamespace()))
	})
}

// EnqueueIndexed enqueues those of them that have the event's name as a key in an index.
func EnqueueIndexed(cache client.Reader, list client.ObjectList, index string) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, named client.Object) []reconcile.Request {
		return Requests(
			ctx,
			cache,
			list.DeepCopyObject().(client.ObjectList),
			client.InNamespace(named.GetNamespace()),
			client.MatchingFields{index: named.GetName()},
		)
	})
}

// EnqueueLabel enqueues the object that a label of the event's names.
func EnqueueLabel(label string) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(_ context.Context, object client.Object) []reconcile.Request {
		if name := object.GetLabels()[label]; name != "" {
			return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: object.GetNamespace(), Name: name}}}
		}
		return nil
	})
}
