package install

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/access"
	"dormouse.dev/dormouse/internal/reconcile/kinds"
)

func isOurs(finalizer string) bool {
	return strings.HasPrefix(finalizer, v1alpha1.GroupVersion.Group+"/")
}

// RemoveFinalizers removes Dormouse's finalizers from all objects, so that they can be deleted while no controller
// runs. A controller that is installed later adds them back.
func RemoveFinalizers(ctx context.Context, api client.Client) error {
	var failures []error
	for _, kind := range kinds.Where(func(kind kinds.Kind) bool { return kind.HasFinalizer }) {
		err := retry.RetryOnConflict(retry.DefaultRetry, func() error { return removeFinalizersOf(ctx, api, kind.Name()) })
		if err != nil && !meta.IsNoMatchError(err) {
			failures = append(failures, fmt.Errorf("removing the finalizers of %ss: %w", kind.Name(), err))
		}
	}
	return errors.Join(failures...)
}

// RemoveCompanions deletes the NetworkPolicies that let pods under an egress policy reach the gateway. They would
// otherwise stay for as long as those policies do.
func RemoveCompanions(ctx context.Context, api client.Client) error {
	var companions networkingv1.NetworkPolicyList
	if err := api.List(ctx, &companions, client.HasLabels{access.LabelCompanion}); err != nil {
		return err
	}
	for _, companion := range companions.Items {
		if err := api.Delete(ctx, &companion); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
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
