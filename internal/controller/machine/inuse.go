package machine

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// inUseFinalizer keeps an InstanceType, a Network or a Subnet until nothing uses it.
const inUseFinalizer = "dormouse.dev/in-use"

// users says how to list the objects that use something.
type users struct {
	list    client.ObjectList
	options []client.ListOption
}

func usedBy(list client.ObjectList, options ...client.ListOption) users { return users{list, options} }

// protectInUse adds inUseFinalizer to an object. Once the object is being deleted, it removes the finalizer
// if there are no users, and otherwise returns a problem that names them.
func (f *Family) protectInUse(ctx context.Context, users users, stored client.Object, copies ...client.Object) error {
	if stored.GetDeletionTimestamp() == nil {
		return f.Client.SetFinalizer(ctx, inUseFinalizer, true, stored, copies...)
	}
	if err := f.Client.List(ctx, users.list, append(users.options, kube.Unsynced)...); err != nil {
		return health.Unobserved("what uses it", err)
	}
	items, err := meta.ExtractList(users.list)
	if err != nil {
		return err
	}
	if len(items) == 0 {
		return f.Client.SetFinalizer(ctx, inUseFinalizer, false, stored, copies...)
	}
	var names []string
	for _, user := range items {
		names = append(names, user.(client.Object).GetName())
	}
	slices.Sort(names)
	return health.Waiting(v1alpha1.ReasonDeleting, "it is still used by %s", health.Some(names))
}

type typeReconciler struct{ *Family }

// Reconcile blocks the deletion of an InstanceType while Instances use it.
func (r typeReconciler) Reconcile(ctx context.Context, instanceType *v1alpha1.InstanceType) (ctrl.Result, error) {
	users := usedBy(&v1alpha1.InstanceList{}, client.MatchingFields{typeIndex: instanceType.Name})
	var report health.Report
	report.Add(r.protectInUse(ctx, users, instanceType))
	return report.Result(0)
}
