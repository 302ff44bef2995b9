package children

import (
	"context"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

// SetFinalizer adds a finalizer to stored, or removes it. It copies the new metadata and resource version into copies,
// so that a later write of one of them does not conflict.
func (c Client) SetFinalizer(ctx context.Context, finalizer string, wanted bool, stored client.Object, copies ...client.Object) error {
	if controllerutil.ContainsFinalizer(stored, finalizer) == wanted {
		return nil
	}
	return c.editOwner(ctx, stored, copies, func(next client.Object) {
		controllerutil.RemoveFinalizer(next, finalizer)
		if wanted {
			controllerutil.AddFinalizer(next, finalizer)
		}
	})
}

// SetAnnotation is like SetFinalizer, but sets an annotation. An empty value removes it.
func (c Client) SetAnnotation(ctx context.Context, key, value string, stored client.Object, copies ...client.Object) error {
	if stored.GetAnnotations()[key] == value {
		return nil
	}
	return c.editOwner(ctx, stored, copies, func(next client.Object) {
		meta := metav1.ObjectMeta{Annotations: next.GetAnnotations()}
		metav1.SetMetaDataAnnotation(&meta, key, value)
		if value == "" {
			delete(meta.Annotations, key)
		}
		next.SetAnnotations(meta.Annotations)
	})
}

func (c Client) editOwner(ctx context.Context, stored client.Object, copies []client.Object, edit func(client.Object)) error {
	next := stored.DeepCopyObject().(client.Object)
	if err := c.Of(stored).Patch(ctx, next, func() { edit(next) }); client.IgnoreNotFound(err) != nil {
		return err
	}
	for _, object := range append(copies, stored) {
		object.SetFinalizers(slices.Clone(next.GetFinalizers()))
		object.SetAnnotations(maps.Clone(next.GetAnnotations()))
		object.SetResourceVersion(next.GetResourceVersion())
	}
	return nil
}
