package power

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/kube"
)

// Controller starts a controller for one kind, with every watch that the power model needs.
func (g *Governor) Controller(manager ctrl.Manager, kind v1alpha1.Sleeper, list client.ObjectList) *builder.Builder {
	everything := func(ctx context.Context, _ client.Object) []ctrl.Request {
		return kube.Requests(ctx, g.Client, list.DeepCopyObject().(client.ObjectList))
	}
	return ctrl.NewControllerManagedBy(manager).
		For(kind, builder.WithPredicates(predicate.Funcs{UpdateFunc: asksForAnything})).
		Owns(&v1alpha1.WakeRoute{}).
		Watches(&corev1.ConfigMap{}, handler.EnqueueRequestsFromMapFunc(everything))
}

// asksForAnything passes over the controller's own writes of status.
func asksForAnything(update event.UpdateEvent) bool {
	before, after := update.ObjectOld.(v1alpha1.Sleeper), update.ObjectNew.(v1alpha1.Sleeper)
	was, is := before.GetPowerStatus(), after.GetPowerStatus()
	return after.GetGeneration() != after.GetCommonStatus().ObservedGeneration || is.SleepRequest != nil ||
		!equality.Semantic.DeepEqual(was.Woken, is.Woken) || !equality.Semantic.DeepEqual(was.Suspended, is.Suspended)
}
