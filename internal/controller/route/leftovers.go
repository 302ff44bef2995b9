package route

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// isLeftover reports whether object was created for intercepted Services, and has no owner reference. A restore from a backup
// leaves it so, and the garbage collector would never delete it.
func isLeftover(object client.Object) bool {
	return object.GetLabels()[labelIntercepts] != "" && metav1.GetControllerOfNoCopy(object) == nil
}

// leftoverReconciler deletes the leftovers of one kind. A restored EndpointSlice would send some clients of somebody else's
// Service to addresses that a gateway had long ago. If its route still needs it, that creates it again.
type leftoverReconciler[T client.Object] struct{ api client.Client }

// Reconcile implements reconcile.ObjectReconciler.
func (r leftoverReconciler[T]) Reconcile(ctx context.Context, object T) (ctrl.Result, error) {
	if !isLeftover(object) {
		return ctrl.Result{}, nil
	}
	err := r.api.Delete(ctx, object, client.Preconditions{ResourceVersion: new(object.GetResourceVersion())})
	return ctrl.Result{}, client.IgnoreNotFound(err)
}

func setUpLeftovers[T client.Object](manager ctrl.Manager, api children.Client, kind T) error {
	return ctrl.NewControllerManagedBy(manager).
		Named("leftover"+children.KindOf(kind)).
		For(kind, builder.WithPredicates(predicate.NewPredicateFuncs(isLeftover))).
		Complete(health.RetryConflicts(api, leftoverReconciler[T]{api}))
}
