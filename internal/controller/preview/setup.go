package preview

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/labels"
	toolscache "k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/driver"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// classIndex finds Previews by the name of their class.
const classIndex = "class"

// SetUp starts the controllers of Previews, of their classes, of the label that creates one, and of seeded claims.
func (f *Family) SetUp(ctx context.Context, manager ctrl.Manager) error {
	classOf := func(preview *v1alpha1.Preview) []string { return []string{string(preview.Spec.ClassName)} }
	if err := kube.Index(ctx, manager.GetFieldIndexer(), &v1alpha1.Preview{}, classIndex, classOf); err != nil {
		return err
	}
	specChanged := builder.WithPredicates(predicate.GenerationChangedPredicate{})
	previewOf := func(_ context.Context, group client.Object) []ctrl.Request {
		if group.GetName() != group.GetNamespace() {
			return nil
		}
		return []ctrl.Request{{NamespacedName: client.ObjectKey{Name: group.GetName()}}}
	}
	previews := ctrl.NewControllerManagedBy(manager).
		For(&v1alpha1.Preview{}, specChanged).
		Watches(&corev1.Namespace{}, &handler.EnqueueRequestForObject{}).
		Watches(&v1alpha1.SleepGroup{}, handler.EnqueueRequestsFromMapFunc(previewOf)).
		Watches(&v1alpha1.PreviewClass{}, kube.EnqueueIndexed(f.Client, &v1alpha1.PreviewList{}, classIndex))
	classes := ctrl.NewControllerManagedBy(manager).
		For(&v1alpha1.PreviewClass{}, specChanged).
		Owns(&rbacv1.ClusterRole{}).
		Owns(&rbacv1.ClusterRoleBinding{})
	namespaces := ctrl.NewControllerManagedBy(manager).
		Named("previewlabel").
		For(&corev1.Namespace{}, builder.WithPredicates(predicate.LabelChangedPredicate{})).
		Watches(&v1alpha1.Preview{}, &handler.EnqueueRequestForObject{}, specChanged)
	return errors.Join(
		previews.Complete(driver.New(f.Driver, f.kind())),
		classes.Complete(driver.New(f.Driver, driver.Kind[*v1alpha1.PreviewClass]{Reconcile: f.reconcileClass})),
		namespaces.Complete(health.RetryConflicts(f.Client, labelReconciler{f})),
		f.setUpCopier(ctx, manager),
	)
}

// setUpCopier gives the copier a cache of its own, because the shared one has only the claims that Dormouse owns.
func (f *Family) setUpCopier(ctx context.Context, manager ctrl.Manager) error {
	seeded, err := labels.Parse(v1alpha1.LabelSeeded)
	if err != nil {
		return err
	}
	claims, err := cache.New(manager.GetConfig(), cache.Options{
		HTTPClient:           manager.GetHTTPClient(),
		Scheme:               manager.GetScheme(),
		Mapper:               manager.GetRESTMapper(),
		DefaultLabelSelector: seeded,
		DefaultTransform:     cache.TransformStripManagedFields(),
	})
	if err != nil {
		return err
	}
	targetOf := func(claim *corev1.PersistentVolumeClaim) []string { return []string{claim.Annotations[copyFor]} }
	if err := kube.Index(ctx, claims, &corev1.PersistentVolumeClaim{}, copyFor, targetOf); err != nil {
		return err
	}
	if err := manager.Add(runningCache{claims}); err != nil {
		return err
	}
	toTarget := func(_ context.Context, claim *corev1.PersistentVolumeClaim) []ctrl.Request {
		key := client.ObjectKeyFromObject(claim)
		if target, err := toolscache.ParseObjectName(claim.Annotations[copyFor]); err == nil && target.Name != "" {
			key = target.AsNamespacedName()
		}
		return []ctrl.Request{{NamespacedName: key}}
	}
	return ctrl.NewControllerManagedBy(manager).
		Named("seed").
		WatchesRawSource(source.Kind(claims, &corev1.PersistentVolumeClaim{}, handler.TypedEnqueueRequestsFromMapFunc(toTarget))).
		Complete(copier{f, claims})
}

// runningCache has the manager start a cache with its own, before any controller.
type runningCache struct{ cache.Cache }

// GetCache is what the manager knows a cache by.
func (c runningCache) GetCache() cache.Cache { return c.Cache }
