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
			if holder := HolderOf(object); holder != "" {
				return []string{string(holder)}
			}
			return nil
		})
		if err != nil {
			return fmt.Errorf("indexing %s: %w", KindOf(kind), err)
		}
	}
	return nil
}

// Controlled lists the objects that carry owner's UID. They are the cache's own, and must not be changed.
func (c Client) Controlled(ctx context.Context, owner client.Object, list client.ObjectList) error {
	return health.Unobserved("what "+describe(owner)+" owns", c.List(ctx, list, kube.Unsynced, client.UnsafeDisableDeepCopy,
		client.InNamespace(owner.GetNamespace()), client.MatchingFields{controllerIndex: string(owner.GetUID())}))
}

// Keep spares a child from Prune without applying it.
func (s *Set) Keep(child client.Object) {
	s.wanted[wantedKey{reflect.TypeOf(child), child.GetName()}] = true
}

// Complete reports whether every Apply so far has succeeded.
func (s *Set) Complete() bool { return !s.incomplete }

// Prune deletes, of the given kinds, what carries the owner's UID and was not applied or kept.
// After a failed Apply it deletes nothing, so that a bad edit does not cost what was working.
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

// Delete deletes a child with its dependents, provided that it is still as it was read.
// What a user handed over is let go of instead, and then given back.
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
