package route

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/power/access"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// deleteOrphan deletes a route without an owner reference, which the garbage collector never would. If the target was deleted
// with --cascade=orphan, its Service first gets its selector back.
func (r *Reconciler) deleteOrphan(ctx context.Context, route *v1alpha1.WakeRoute) error {
	// A route without listeners was restored from a backup. Its target will create a new one, so leave the Service
	// alone.
	if len(route.Status.Listeners) > 0 && route.Spec.Backend.Pods != nil {
		if err := r.restoreSelector(ctx, route); err != nil {
			return err
		}
	}
	unchanged := client.Preconditions{UID: &route.UID, ResourceVersion: &route.ResourceVersion}
	err := r.Client.Delete(ctx, route, unchanged, power.AfterItsEndpointSlices)
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting the orphaned WakeRoute: %w", err)
	}
	return nil
}

// restoreSelector points an orphaned Service straight at its pods, with a NetworkPolicy that enforces allowFrom.
func (r *Reconciler) restoreSelector(ctx context.Context, route *v1alpha1.WakeRoute) error {
	// Read from the API server, because the garbage collector may have changed the Service a moment ago.
	var service corev1.Service
	if err := r.direct.Get(ctx, client.ObjectKey{Namespace: route.Namespace, Name: route.Spec.Service}, &service); err != nil {
		return health.Unobserved("Service "+route.Spec.Service, client.IgnoreNotFound(err))
	}
	owner := kube.Key(route.Spec.Target.Kind, route.Spec.Target.Name)
	if service.Annotations[v1alpha1.AnnotationOwner] != owner || len(service.Spec.Selector) > 0 || children.IsBorrowed(&service) {
		return nil
	}

	backend := route.Spec.Backend.Pods
	guard := access.Guard{
		Namespace:        route.Namespace,
		AllowFrom:        route.Spec.AllowFrom,
		Pods:             backend.Labels,
		Ports:            ownPorts(route),
		GatewayNamespace: r.Namespace,
	}
	policy, err := guard.Policy(ctx, r.Client, power.GuardName(service.Name), &service)
	if problem, ok := errors.AsType[*health.Problem](err); ok && problem.Stalled {
		// With a selector, the Service would be open to clients that allowFrom excludes, so leave it without one.
		return nil
	}
	if err != nil {
		return err
	}
	// A device has a policy of its own, and a policy would cut off the clients of an intercepted Service.
	if policy != nil && route.Spec.Target.Kind != "RedroidInstance" && !route.Spec.Intercepts() {
		// This label and annotation let a new target of the same name adopt the policy.
		policy.Namespace = route.Namespace
		policy.Labels = labels.Set{v1alpha1.LabelManagedBy: v1alpha1.ManagedBy}
		policy.Annotations = map[string]string{v1alpha1.AnnotationOwner: owner}
		if err := r.Client.Create(ctx, policy, children.FieldOwner); client.IgnoreAlreadyExists(err) != nil {
			return fmt.Errorf("creating NetworkPolicy %s: %w", policy.Name, err)
		}
	}
	return r.Client.Of(route).Patch(ctx, &service, func() {
		guard.Narrow(&service)
		service.Spec.Selector = backend.Selector
		if len(backend.Selector) == 0 {
			service.Spec.Selector = backend.Labels
		}
	})
}
