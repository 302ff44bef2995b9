package install

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// guardedKinds are those that the controller puts finalizers on.
var guardedKinds = []string{"Application", "Devenv", "Disk", "Instance", "InstanceType", "Network", "Subnet"}

func isOurs(finalizer string) bool {
	return strings.HasPrefix(finalizer, v1alpha1.GroupVersion.Group+"/")
}

// RemoveFinalizers lets objects be deleted while there is no controller. The next one puts them back.
func RemoveFinalizers(ctx context.Context, api client.Client) (err error) {
	for _, kind := range guardedKinds {
		if kindErr := retry.RetryOnConflict(retry.DefaultRetry, func() error { return removeFinalizersOf(ctx, api, kind) }); kindErr != nil && !meta.IsNoMatchError(kindErr) {
			err = errors.Join(err, fmt.Errorf("removing the finalizers of %ss: %w", kind, kindErr))
		}
	}
	return err
}

func removeFinalizersOf(ctx context.Context, api client.Client, kind string) error {
	var list metav1.PartialObjectMetadataList
	list.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(kind + "List"))
	if err := api.List(ctx, &list); err != nil {
		return err
	}
	for _, object := range list.Items {
		if !slices.ContainsFunc(object.Finalizers, isOurs) {
			continue
		}
		object.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(kind))
		patch := client.MergeFromWithOptions(object.DeepCopy(), client.MergeFromWithOptimisticLock{})
		object.Finalizers = slices.DeleteFunc(object.Finalizers, isOurs)
		if err := api.Patch(ctx, &object, patch); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}
