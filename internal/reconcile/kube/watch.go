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

// Index adds a cache index for one kind. Empty keys are not indexed.
func Index[Kind client.Object](ctx context.Context, indexer client.FieldIndexer, kind Kind, name string, keys func(Kind) []string) error {
	return indexer.IndexField(ctx, kind, name, func(object client.Object) []string {
		return slices.DeleteFunc(keys(object.(Kind)), func(key string) bool { return key == "" })
	})
}

// EnqueueAll enqueues every object of list's kind in the namespace of the changed object, or in all namespaces if that
// object is cluster-scoped.
func EnqueueAll(cache client.Reader, list client.ObjectList) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, changed client.Object) []reconcile.Request {
		return Requests(ctx, cache, list.DeepCopyObject().(client.ObjectList), client.InNamespace(changed.GetNamespace()))
	})
}

// EnqueueIndexed enqueues the objects of list's kind, in the namespace of the changed object, that index has under that
// object's name.
func EnqueueIndexed(cache client.Reader, list client.ObjectList, index string) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, changed client.Object) []reconcile.Request {
		return Requests(
			ctx,
			cache,
			list.DeepCopyObject().(client.ObjectList),
			client.InNamespace(changed.GetNamespace()),
			client.MatchingFields{index: changed.GetName()},
		)
	})
}

// EnqueueLabel enqueues the object whose name is the value of label on the changed object.
func EnqueueLabel(label string) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(_ context.Context, object client.Object) []reconcile.Request {
		if name := object.GetLabels()[label]; name != "" {
			return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: object.GetNamespace(), Name: name}}}
		}
		return nil
	})
}
