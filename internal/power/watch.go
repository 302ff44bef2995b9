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
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/kinds"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// Controller returns the builder of a controller for one kind, with every watch that the Governor needs.
func (g *Governor) Controller(manager ctrl.Manager, kind v1alpha1.Sleepable) *builder.Builder {
	everything := func(ctx context.Context, _ client.Object) []ctrl.Request {
		return kube.Requests(ctx, g.Client, kinds.Of(kind).List.DeepCopyObject().(client.ObjectList))
	}
	controller := ctrl.NewControllerManagedBy(manager).
		For(kind, builder.WithPredicates(predicate.Funcs{UpdateFunc: needsReconcile})).
		Owns(&v1alpha1.WakeRoute{}).
		Watches(&v1alpha1.WakeRoute{}, wakesFirst(children.KindOf(kind))).
		Watches(&corev1.LimitRange{}, kube.EnqueueAll(g.Client, kinds.Of(kind).List)).
		Watches(&corev1.ConfigMap{}, handler.EnqueueRequestsFromMapFunc(everything))
	controller = g.Dozer.Watch(controller, kind)
	if g.Groups != nil {
		controller = g.Groups.Watch(controller, children.KindOf(kind))
	}
	return controller
}

// Queue is the work queue of a controller.
type Queue = workqueue.TypedRateLimitingInterface[ctrl.Request]

// Prioritize puts an object ahead of any backlog, such as that of a restart or a mass apply.
func Prioritize(to Queue, object client.ObjectKey) {
	if ordered, ok := to.(priorityqueue.PriorityQueue[ctrl.Request]); ok {
		ordered.AddWithOpts(priorityqueue.AddOpts{Priority: new(100)}, ctrl.Request{NamespacedName: object})
	} else {
		to.Add(ctrl.Request{NamespacedName: object})
	}
}

// WakeRequested reports whether a client is waiting for the route's target to wake.
func WakeRequested(route *v1alpha1.WakeRoute) bool {
	return pendingWake(route.Spec.Gate, Seen{Request: route.Status.WakeRequest}) != nil
}

// wakesFirst moves an object to the front of the work queue when a client is waiting for it to wake.
func wakesFirst(kind string) handler.EventHandler {
	consider := func(object client.Object, to Queue) {
		if route := object.(*v1alpha1.WakeRoute); route.Spec.Target.Kind == kind && WakeRequested(route) {
			Prioritize(to, client.ObjectKey{Namespace: route.Namespace, Name: route.Spec.Target.Name})
		}
	}
	return handler.Funcs{
		CreateFunc: func(_ context.Context, created event.CreateEvent, to Queue) { consider(created.Object, to) },
		UpdateFunc: func(_ context.Context, updated event.UpdateEvent, to Queue) { consider(updated.ObjectNew, to) },
	}
}

// needsReconcile reports whether an update needs a reconcile. It filters out the controller's own status writes.
func needsReconcile(update event.UpdateEvent) bool {
	before := update.ObjectOld.(v1alpha1.Sleepable)
	after := update.ObjectNew.(v1alpha1.Sleepable)
	was := before.GetPowerStatus()
	is := after.GetPowerStatus()
	return after.GetGeneration() != after.GetCommonStatus().ObservedGeneration || is.SleepRequest != nil ||
		before.GetAnnotations()[v1alpha1.AnnotationRestoreState] != after.GetAnnotations()[v1alpha1.AnnotationRestoreState] ||
		!equality.Semantic.DeepEqual(before.GetOwnerReferences(), after.GetOwnerReferences()) ||
		!equality.Semantic.DeepEqual(was.Woken, is.Woken) || !equality.Semantic.DeepEqual(was.Suspended, is.Suspended)
}
