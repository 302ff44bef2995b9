package access

import (
	"context"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/health"
	"dormouse.dev/dormouse/internal/kube"
)

const authorIndex, byUser = "author", "user"

// ByUser reports whether a NetworkPolicy is anyone's but ours.
func ByUser(policy client.Object) bool {
	return policy.GetAnnotations()[v1alpha1.AnnotationOwner] == ""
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
	var policies networkingv1.NetworkPolicyList
	err := cache.List(ctx, &policies, kube.Unsynced, client.UnsafeDisableDeepCopy, client.InNamespace(namespace), client.MatchingFields{authorIndex: byUser})
	return slices.ContainsFunc(policies.Items, func(p networkingv1.NetworkPolicy) bool { return CompilePolicy(&p).Isolates(pod) }), health.Unobserved("NetworkPolicies", err)
}
