package sleepgroup

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/driver"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/workloads"
)

// stateChanged asks for a pass after the one that stored a new state. That one wrote the route first, and the members that
// the route has the gateway wait for depend on the stored state.
func stateChanged(update event.UpdateEvent) bool {
	return update.ObjectOld.(*v1alpha1.SleepGroup).Status.State != update.ObjectNew.(*v1alpha1.SleepGroup).Status.State
}

// SetUp starts the controllers of SleepGroups, of the label that creates one, and of the workloads that a lost one left asleep.
func (r *Reconciler) SetUp(manager ctrl.Manager) error {
	scalable := []client.Object{&appsv1.Deployment{}, &appsv1.StatefulSet{}, &batchv1.CronJob{}}
	allInNamespace := kube.EnqueueAll(r.Client, &v1alpha1.SleepGroupList{})
	specChanged := builder.WithPredicates(predicate.GenerationChangedPredicate{})
	newState := builder.WithPredicates(predicate.Funcs{UpdateFunc: stateChanged})

	groups := r.Controller(manager, &v1alpha1.SleepGroup{}).
		Watches(&v1alpha1.SleepGroup{}, allInNamespace, specChanged).
		Watches(&v1alpha1.SleepGroup{}, &handler.EnqueueRequestForObject{}, newState).
		Watches(&v1alpha1.Application{}, allInNamespace, specChanged)
	for _, kind := range append(scalable, &corev1.Service{}, &corev1.Pod{}, &batchv1.Job{}) {
		groups = groups.Watches(kind, allInNamespace)
	}
	if err := groups.Complete(driver.New(r.Driver, r.kind())); err != nil {
		return err
	}

	orphans := ctrl.NewControllerManagedBy(manager).
		Named("sleepgrouporphans").
		Watches(&v1alpha1.SleepGroup{}, &handler.EnqueueRequestForObject{}, specChanged)
	for _, kind := range scalable {
		orphans = orphans.Watches(kind, kube.EnqueueLabel(workloads.LabelGroup))
	}
	if err := orphans.Complete(&orphanReconciler{Reconciler: r}); err != nil {
		return err
	}

	namespaceOf := func(_ context.Context, group client.Object) []ctrl.Request {
		return []ctrl.Request{{NamespacedName: client.ObjectKey{Name: group.GetNamespace()}}}
	}
	return ctrl.NewControllerManagedBy(manager).
		For(&corev1.Namespace{}, builder.WithPredicates(predicate.LabelChangedPredicate{})).
		Watches(&v1alpha1.SleepGroup{}, handler.EnqueueRequestsFromMapFunc(namespaceOf), specChanged).
		Complete(health.RetryConflicts(r.Client, labelReconciler{r}))
}
