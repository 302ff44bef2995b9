package children

import (
	"context"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

// SetFinalizer adds a finalizer to stored or removes it, and gives the result's version to the copies that are being worked on.
func (c Client) SetFinalizer(ctx context.Context, finalizer string, wanted bool, stored client.Object, copies ...client.Object) error {
	if controllerutil.ContainsFinalizer(stored, finalizer) == wanted {
		return nil
	}
	next := stored.DeepCopyObject().(client.Object)
	if err := c.Of(stored).Patch(ctx, next, func() {
		if controllerutil.RemoveFinalizer(next, finalizer); wanted {
			controllerutil.AddFinalizer(next, finalizer)
		}
	}); client.IgnoreNotFound(err) != nil {
		return err
	}
	for _, object := range append(copies, stored) {
		object.SetFinalizers(slices.Clone(next.GetFinalizers()))
		object.SetResourceVersion(next.GetResourceVersion())
	}
	return nil
}
