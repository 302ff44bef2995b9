package children

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

const controllerIndex = "controllerUID"

// Index prepares a cache for Prune and Controlled. Call it once for each kind of child.
func Index(ctx context.Context, indexer client.FieldIndexer, kinds ...client.Object) error {
	for _, kind := range kinds {
		err := indexer.IndexField(ctx, kind, controllerIndex, func(object client.Object) []string {
			if uid := HolderOf(object); uid != "" {
				return []string{string(uid)}
			}
			return nil
		})
		if err != nil {
			return fmt.Errorf("indexing %s: %w", KindOf(kind), err)
		}
	}
	return nil
}

// Controlled lists the objects that owner controls or has borrowed. They belong to the cache, and must not be changed.
func (c Client) Controlled(ctx context.Context, owner client.Object, list client.ObjectList) error {
	err := c.List(ctx, list, kube.Unsynced, client.UnsafeDisableDeepCopy,
		client.InNamespace(owner.GetNamespace()), client.MatchingFields{controllerIndex: string(owner.GetUID())})
	return health.Unobserved("what "+describe(owner)+" owns", err)
}

// Keep protects a child from Prune without applying it.
func (s *Set) Keep(child client.Object) {
	s.wanted[wantedKey{reflect.TypeOf(child), child.GetName()}] = true
}

// Complete reports whether every Apply so far has succeeded.
func (s *Set) Complete() bool { return !s.incomplete }

// Prune deletes the owner's children of the given kinds that were neither applied nor kept. After a failed Apply it
// deletes nothing, so that a bad edit does not remove children that were working.
func (s *Set) Prune(ctx context.Context, kinds ...client.ObjectList) error {
	if s.incomplete {
		return nil
	}
	var failures []error
	for _, list := range kinds {
		if err := s.client.Controlled(ctx, s.owner, list); err != nil {
			return err
		}
		failures = append(failures, meta.EachListItem(list, func(item runtime.Object) error {
			child := item.(client.Object)
			if s.wanted[wantedKey{reflect.TypeOf(child), child.GetName()}] {
				return nil
			}
			return s.Delete(ctx, child, metav1.DeletePropagationBackground)
		}))
	}
	return errors.Join(failures...)
}

// Delete deletes a child and its dependents, provided that the child has not changed since it was read. A borrowed
// object is released instead, and then restored.
func (s *Set) Delete(ctx context.Context, child client.Object, order metav1.DeletionPropagation) error {
	if child.GetDeletionTimestamp() != nil || !s.Owns(child) {
		return nil
	}
	if IsBorrowed(child) {
		return s.release(ctx, child)
	}
	unchanged := client.Preconditions{UID: new(child.GetUID()), ResourceVersion: new(child.GetResourceVersion())}
	if err := s.client.Delete(ctx, child, unchanged, client.PropagationPolicy(order)); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting %s: %w", describe(child), err)
	}
	return nil
}
