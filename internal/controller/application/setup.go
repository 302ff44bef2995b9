package application

import (
	"context"
	"errors"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/driver"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

const (
	// workloadIndex finds Applications and autoscalers by the "Kind/name" of their workload.
	workloadIndex = "workload"
	// adoptsIndex has the Applications with a workloadRef under "true".
	adoptsIndex = "adopts"
)

// SetUp starts the controller of Applications.
func (r *Reconciler) SetUp(ctx context.Context, manager ctrl.Manager) error {
	if err := addIndexes(ctx, manager.GetFieldIndexer()); err != nil {
		return err
	}
	ownKey := func(object client.Object) string { return kube.Key(children.KindOf(object), object.GetName()) }
	return r.Controller(manager, &v1alpha1.Application{}).
		Watches(&corev1.Service{}, children.EnqueueOwner("Application")).
		Watches(&corev1.Service{}, handler.EnqueueRequestsFromMapFunc(r.adoptersBeside)).
		Watches(&corev1.PersistentVolumeClaim{}, children.EnqueueOwner("Application")).
		Watches(&appsv1.Deployment{}, r.applicationsOf(ownKey)).
		Watches(&appsv1.StatefulSet{}, r.applicationsOf(ownKey)).
		Watches(&batchv1.CronJob{}, r.applicationsOf(ownKey)).
		Watches(&batchv1.Job{}, r.applicationsOf(ownKey)).
		Watches(&batchv1.Job{}, r.applicationsOf(func(job client.Object) string { return kube.ControllerKey(job) })).
		Watches(&corev1.Pod{}, r.applicationsOf(func(pod client.Object) string { return pods.WorkloadKey(pod) })).
		Watches(&corev1.Pod{}, kube.EnqueueLabel(v1alpha1.LabelApplication)).
		Watches(
			&autoscalingv2.HorizontalPodAutoscaler{},
			r.applicationsOf(scaledKey),
			builder.WithPredicates(predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
				return scaledKey(e.ObjectOld) != scaledKey(e.ObjectNew)
			}}),
		).
		Complete(driver.New(r.Driver, r.kind()))
}

func addIndexes(ctx context.Context, indexer client.FieldIndexer) error {
	return errors.Join(
		children.Index(ctx, indexer, &appsv1.Deployment{}),
		indexer.IndexField(ctx, &v1alpha1.Application{}, workloadIndex, func(app client.Object) []string {
			return []string{workloadKey(app)}
		}),
		kube.Index(ctx, indexer, &v1alpha1.Application{}, adoptsIndex, func(app *v1alpha1.Application) []string {
			if app.Spec.WorkloadRef == nil {
				return nil
			}
			return []string{"true"}
		}),
		indexer.IndexField(ctx, &autoscalingv2.HorizontalPodAutoscaler{}, workloadIndex, func(hpa client.Object) []string {
			return []string{scaledKey(hpa)}
		}),
	)
}

func workloadKey(app client.Object) string { return kube.Key(workloadOf(app.(*v1alpha1.Application))) }

func scaledKey(autoscaler client.Object) string {
	target := autoscaler.(*autoscalingv2.HorizontalPodAutoscaler).Spec.ScaleTargetRef
	return kube.Key(target.Kind, target.Name)
}

// applicationsOf enqueues the Applications whose workload has the "Kind/name" that key returns for the changed object.
func (r *Reconciler) applicationsOf(key func(client.Object) string) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, object client.Object) []ctrl.Request {
		return kube.Requests(
			ctx,
			r.Client,
			&v1alpha1.ApplicationList{},
			client.InNamespace(object.GetNamespace()),
			client.MatchingFields{workloadIndex: key(object)},
		)
	})
}

// adoptersBeside returns the Applications whose adopted workload a user's Service may select.
func (r *Reconciler) adoptersBeside(ctx context.Context, service client.Object) []ctrl.Request {
	if children.HolderOf(service) != "" {
		return nil
	}
	return kube.Requests(ctx, r.Client, &v1alpha1.ApplicationList{},
		client.InNamespace(service.GetNamespace()), client.MatchingFields{adoptsIndex: "true"})
}
