// Package kube has the helpers that all of Dormouse's Kubernetes clients share.
package kube

import (
	"context"
	"errors"
	"net/http"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	eventsv1 "k8s.io/api/events/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// Scheme returns a scheme with our kinds and those of Kubernetes that we use.
func Scheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(
		v1alpha1.AddToScheme,
		corev1.AddToScheme,
		appsv1.AddToScheme,
		batchv1.AddToScheme,
		autoscalingv1.AddToScheme,
		autoscalingv2.AddToScheme,
		policyv1.AddToScheme,
		discoveryv1.AddToScheme,
		networkingv1.AddToScheme,
		rbacv1.AddToScheme,
		eventsv1.AddToScheme,
		authenticationv1.AddToScheme,
		authorizationv1.AddToScheme,
		admissionv1.AddToScheme,
		coordinationv1.AddToScheme,
		storagev1.AddToScheme,
	)
	utilruntime.Must(builder.AddToScheme(scheme))
	return scheme
}

// Unsynced lets a List return before the cache has caught up with this process's own writes to that kind. Waiting would
// make every reconcile depend on all the others. Use it where a watch triggers another reconcile anyway.
var Unsynced client.ListOption = client.DisableReadYourWritesConsistency

// FieldManager is the name under which Dormouse writes.
const FieldManager = "dormouse"

// IsOurApply reports whether entry lists the fields that Dormouse has applied.
func IsOurApply(entry *metav1.ManagedFieldsEntry) bool {
	return entry.Manager == FieldManager && entry.Operation == metav1.ManagedFieldsOperationApply && entry.Subresource == ""
}

// trimManagedFields keeps only our own entry. An object with such a partial list must be
// patched and never updated, since an update would erase the other managers' entries.
func trimManagedFields(object client.Object) {
	var kept []metav1.ManagedFieldsEntry
	for _, entry := range object.GetManagedFields() {
		if IsOurApply(&entry) {
			kept = []metav1.ManagedFieldsEntry{entry}
		}
	}
	object.SetManagedFields(kept)
}

// Transform returns a cache transform that calls slim on each object, and drops the managedFields of other managers.
func Transform[T client.Object](slim func(T)) toolscache.TransformFunc {
	return func(item any) (any, error) {
		if object, ok := item.(T); ok {
			trimManagedFields(object)
			slim(object)
		}
		return item, nil
	}
}

// ControllerKey returns "Kind/name" for the object's controller, or "" if it has none.
func ControllerKey(object metav1.Object) string {
	if owner := metav1.GetControllerOfNoCopy(object); owner != nil {
		return Key(owner.Kind, owner.Name)
	}
	return ""
}

// Key names an object within its namespace.
func Key(kind, name string) string { return kind + "/" + name }

// Synced returns a readiness check that passes once the cache has synced.
func Synced(informers cache.Informers) func(*http.Request) error {
	return func(request *http.Request) error {
		ctx, cancel := context.WithTimeout(request.Context(), time.Second)
		defer cancel()
		if !informers.WaitForCacheSync(ctx) {
			return errors.New("the caches are still filling")
		}
		return nil
	}
}
