package access

import (
	"context"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

const authorIndex, byUser = "author", "user"

// ByUser reports whether a user wrote a NetworkPolicy. The policies that Dormouse creates for itself only repeat rules
// that the gateway already knows. A member of an Environment counts as the user's, because it comes from the user's
// template.
func ByUser(policy client.Object) bool {
	owner := policy.GetAnnotations()[v1alpha1.AnnotationOwner]
	return owner == "" || strings.HasPrefix(owner, "Environment/")
}

// Index prepares a cache for Isolated.
func Index(ctx context.Context, indexer client.FieldIndexer) error {
	return indexer.IndexField(ctx, &networkingv1.NetworkPolicy{}, authorIndex, func(policy client.Object) []string {
		if ByUser(policy) {
			return []string{byUser}
		}
		return nil
	})
}

// Isolated reports whether a user's policy limits who may reach a pod with these labels.
func Isolated(ctx context.Context, cache client.Reader, namespace string, pod labels.Set) (bool, error) {
	policies, err := isolating(ctx, cache, namespace, pod)
	return len(policies) > 0, err
}

// isolating returns the user's policies that isolate a pod with these labels. They belong to the cache, and must not be
// changed.
func isolating(ctx context.Context, cache client.Reader, namespace string, pod labels.Set) ([]networkingv1.NetworkPolicy, error) {
	var policies networkingv1.NetworkPolicyList
	err := cache.List(
		ctx,
		&policies,
		kube.Unsynced,
		client.UnsafeDisableDeepCopy,
		client.InNamespace(namespace),
		client.MatchingFields{authorIndex: byUser},
	)
	ignoresPod := func(policy networkingv1.NetworkPolicy) bool { return !CompilePolicy(&policy).Isolates(pod) }
	return slices.DeleteFunc(policies.Items, ignoresPod), health.Unobserved("NetworkPolicies", err)
}
