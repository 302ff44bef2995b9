package android

import (
	"context"
	"errors"
	"maps"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/access"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/driver"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// These indexes have names of their own. Every other index is named after the label whose value is its key.
const (
	claimIndex  = "claim"
	deviceIndex = "device"
	// anyDevice is the key of the tasks that have a selector.
	anyDevice = "*"
)

// ignoreUpdates lets create and delete events through, and filters out updates.
var ignoreUpdates = builder.WithPredicates(predicate.Funcs{UpdateFunc: func(event.UpdateEvent) bool { return false }})

// SetUp starts the controller of RedroidInstances.
func (r *DeviceReconciler) SetUp(ctx context.Context, manager ctrl.Manager) error {
	indexer := manager.GetFieldIndexer()
	indexDevices := func(name string, keys func(*v1alpha1.RedroidInstance) []string) error {
		return kube.Index(ctx, indexer, &v1alpha1.RedroidInstance{}, name, keys)
	}
	err := errors.Join(
		indexDevices(labelLayer, func(device *v1alpha1.RedroidInstance) []string { return []string{layerOf(device)} }),
		indexDevices(labelBase, func(device *v1alpha1.RedroidInstance) []string { return []string{baseOf(device)} }),
		indexDevices(claimIndex, func(device *v1alpha1.RedroidInstance) (keys []string) {
			for place, claim := range claimsOf(device) {
				keys = append(keys, claimKey(place, claim))
			}
			return keys
		}),
		indexByLabel(ctx, indexer, &corev1.Pod{}, labelLayer),
		indexByLabel(ctx, indexer, &corev1.Pod{}, v1alpha1.LabelDevice),
		indexByLabel(ctx, indexer, &batchv1.Job{}, v1alpha1.LabelTaskDevice),
	)
	if err != nil {
		return err
	}
	devices := func(ctx context.Context, changed client.Object, index, key string) []ctrl.Request {
		return kube.Requests(
			ctx,
			r.Client,
			&v1alpha1.RedroidInstanceList{},
			client.InNamespace(changed.GetNamespace()),
			client.MatchingFields{index: key},
		)
	}
	sharingDataWith := func(ctx context.Context, pod client.Object) []ctrl.Request {
		layer := pod.GetLabels()[labelLayer]
		base := pod.GetLabels()[labelBase]
		if layer == "" {
			return nil
		}
		return slices.Concat(devices(ctx, pod, labelLayer, layer), devices(ctx, pod, labelLayer, base), devices(ctx, pod, labelBase, layer))
	}
	competitorsOf := func(ctx context.Context, object client.Object) []ctrl.Request {
		device := object.(*v1alpha1.RedroidInstance)
		competitors := devices(ctx, device, labelLayer, layerOf(device))
		for place, claim := range claimsOf(device) {
			competitors = append(competitors, devices(ctx, device, claimIndex, claimKey(1-place, claim))...)
		}
		return competitors
	}
	concernedBy := func(ctx context.Context, policy client.Object) []ctrl.Request {
		if !access.ByUser(policy) {
			return nil
		}
		return kube.Requests(ctx, r.Client, &v1alpha1.RedroidInstanceList{}, client.InNamespace(policy.GetNamespace()))
	}
	owner := children.EnqueueOwner("RedroidInstance")
	return r.Controller(manager, &v1alpha1.RedroidInstance{}).
		Watches(
			&v1alpha1.RedroidInstance{},
			handler.EnqueueRequestsFromMapFunc(competitorsOf),
			builder.WithPredicates(predicate.Funcs{UpdateFunc: changesData}),
		).
		Watches(&corev1.Pod{}, owner).
		Watches(&corev1.Pod{}, handler.EnqueueRequestsFromMapFunc(sharingDataWith)).
		Watches(&corev1.Service{}, owner).
		Watches(&networkingv1.NetworkPolicy{}, owner).
		Watches(&networkingv1.NetworkPolicy{}, handler.EnqueueRequestsFromMapFunc(concernedBy)).
		Watches(&batchv1.Job{}, kube.EnqueueLabel(v1alpha1.LabelTaskDevice)).
		Watches(
			&corev1.PersistentVolumeClaim{},
			handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, claim client.Object) []ctrl.Request {
				return devicesOnClaim(ctx, r.Client, claim.GetNamespace(), claim.GetName())
			}),
			ignoreUpdates,
		).
		Complete(driver.New(r.Driver, r.kind()))
}

// changesData reports whether an update of a device can change which device gets a layer or a PVC, or asks for a reset.
func changesData(update event.UpdateEvent) bool {
	was := update.ObjectOld.(*v1alpha1.RedroidInstance)
	is := update.ObjectNew.(*v1alpha1.RedroidInstance)
	return layerOf(was) != layerOf(is) || baseOf(was) != baseOf(is) || hasClaimConflict(was) != hasClaimConflict(is) ||
		!equality.Semantic.DeepEqual(was.Status.ResetRequest, is.Status.ResetRequest)
}

// SetUp starts the controller of RedroidTasks.
func (r *TaskReconciler) SetUp(ctx context.Context, manager ctrl.Manager) error {
	indexer := manager.GetFieldIndexer()
	err := errors.Join(
		indexByLabel(ctx, indexer, &batchv1.Job{}, v1alpha1.LabelTask),
		indexer.IndexField(ctx, &v1alpha1.RedroidTask{}, deviceIndex, func(object client.Object) (keys []string) {
			spec := &object.(*v1alpha1.RedroidTask).Spec
			for _, entry := range spec.Instances {
				keys = append(keys, entry.Name)
			}
			if spec.InstanceSelector != nil {
				keys = append(keys, anyDevice)
			}
			return keys
		}),
	)
	if err != nil {
		return err
	}
	tasks := func(ctx context.Context, changed client.Object, options ...client.ListOption) []ctrl.Request {
		return kube.Requests(ctx, r.Client, &v1alpha1.RedroidTaskList{}, append(options, client.InNamespace(changed.GetNamespace()))...)
	}
	return ctrl.NewControllerManagedBy(manager).
		// No predicate filters out our own status writes. A Job is deleted only once its result is stored, which takes
		// another pass.
		For(&v1alpha1.RedroidTask{}).
		Watches(&batchv1.CronJob{}, children.EnqueueOwner("RedroidTask")).
		Watches(&batchv1.Job{}, kube.EnqueueLabel(v1alpha1.LabelTask)).
		Watches(&corev1.Pod{}, kube.EnqueueLabel(v1alpha1.LabelTask)).
		Watches(&corev1.PersistentVolumeClaim{}, kube.EnqueueAll(r.Client, &v1alpha1.RedroidTaskList{}), ignoreUpdates).
		Watches(
			&v1alpha1.RedroidInstance{},
			handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, device client.Object) []ctrl.Request {
				return append(
					tasks(ctx, device, client.MatchingFields{deviceIndex: device.GetName()}),
					tasks(ctx, device, client.MatchingFields{deviceIndex: anyDevice})...,
				)
			}),
			builder.WithPredicates(predicate.Funcs{UpdateFunc: concernsTasks}),
		).
		Complete(driver.New(r.Driver, r.kind()))
}

// concernsTasks reports whether an update of a device matters to its tasks. It filters out sleeps and wakes.
func concernsTasks(update event.UpdateEvent) bool {
	was := update.ObjectOld.(*v1alpha1.RedroidInstance)
	is := update.ObjectNew.(*v1alpha1.RedroidInstance)
	same := equality.Semantic.DeepEqual
	return was.Generation != is.Generation ||
		!maps.Equal(was.Labels, is.Labels) ||
		!slices.Equal(was.Status.Runs, is.Status.Runs) ||
		!same(was.Status.Woken, is.Status.Woken) ||
		!same(was.Status.Suspended, is.Status.Suspended) ||
		!same(was.Status.ResetRequest, is.Status.ResetRequest)
}

func indexByLabel(ctx context.Context, indexer client.FieldIndexer, kind client.Object, label string) error {
	return kube.Index(ctx, indexer, kind, label, func(object client.Object) []string { return []string{object.GetLabels()[label]} })
}
