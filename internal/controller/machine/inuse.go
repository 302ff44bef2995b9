package machine

import (
	"context"
	"slices"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// inUseFinalizer keeps an InstanceType, a Network or a Subnet until nothing uses it.
const inUseFinalizer = "dormouse.dev/in-use"

// protectInUse adds inUseFinalizer to an object. Once the object is being deleted, it removes the finalizer
// if there are no users, and otherwise returns a problem that names them.
func (f *Family) protectInUse(ctx context.Context, users []ctrl.Request, stored client.Object, copies ...client.Object) error {
	deleting := stored.GetDeletionTimestamp() != nil
	if !deleting || len(users) == 0 {
		return f.Client.SetFinalizer(ctx, inUseFinalizer, !deleting, stored, copies...)
	}
	var names []string
	for _, user := range users {
		names = append(names, user.Name)
	}
	slices.Sort(names)
	return health.Waiting(v1alpha1.ReasonDeleting, "it is still used by %s", health.Some(names))
}

type typeReconciler struct{ *Family }

// Reconcile blocks the deletion of an InstanceType while Instances use it.
func (r typeReconciler) Reconcile(ctx context.Context, instanceType *v1alpha1.InstanceType) (ctrl.Result, error) {
	users := kube.Requests(ctx, r.Client, &v1alpha1.InstanceList{}, client.MatchingFields{typeIndex: instanceType.Name})
	var report health.Report
	report.Add(r.protectInUse(ctx, users, instanceType))
	return report.Result(0)
}
