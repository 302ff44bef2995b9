package power

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/children"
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
		Watches(&v1alpha1.WakeRoute{}, wakesFirst(children.KindOf(kind))).
		Watches(&corev1.ConfigMap{}, handler.EnqueueRequestsFromMapFunc(everything))
}

// wakesFirst puts an object with a waiting client ahead of any backlog, such as that of a restart or a mass apply.
func wakesFirst(kind string) handler.EventHandler {
	type queue = workqueue.TypedRateLimitingInterface[ctrl.Request]
	hurry := func(object client.Object, to queue) {
		route := object.(*v1alpha1.WakeRoute)
		ordered, ok := to.(priorityqueue.PriorityQueue[ctrl.Request])
		if ok && route.Spec.Target.Kind == kind && pendingWake(route.Spec.Gate, Seen{Request: route.Status.WakeRequest}) != nil {
			target := client.ObjectKey{Namespace: route.Namespace, Name: route.Spec.Target.Name}
			ordered.AddWithOpts(priorityqueue.AddOpts{Priority: new(100)}, ctrl.Request{NamespacedName: target})
		}
	}
	return handler.Funcs{
		CreateFunc: func(_ context.Context, created event.CreateEvent, to queue) { hurry(created.Object, to) },
		UpdateFunc: func(_ context.Context, updated event.UpdateEvent, to queue) { hurry(updated.ObjectNew, to) },
	}
}

// asksForAnything passes over the controller's own writes of status.
func asksForAnything(update event.UpdateEvent) bool {
	before, after := update.ObjectOld.(v1alpha1.Sleeper), update.ObjectNew.(v1alpha1.Sleeper)
	was, is := before.GetPowerStatus(), after.GetPowerStatus()
	return after.GetGeneration() != after.GetCommonStatus().ObservedGeneration || is.SleepRequest != nil ||
		!equality.Semantic.DeepEqual(was.Woken, is.Woken) || !equality.Semantic.DeepEqual(was.Suspended, is.Suspended)
}
