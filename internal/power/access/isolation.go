package access

import (
	"context"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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

// Index prepares a cache for Isolated and IsolatedPods.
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

// perPodLabels are the labels that Kubernetes adds to the pods of a workload, and that its template therefore lacks.
var perPodLabels = []string{
	appsv1.StatefulSetPodNameLabel,
	appsv1.PodIndexLabel,
	appsv1.ControllerRevisionHashLabelKey,
	appsv1.DefaultDeploymentUniqueLabelKey,
}

// IsolatedPods returns selectors for exactly those pods of a workload that the user's policies isolate. template is the
// labels of the workload's pod template.
func IsolatedPods(ctx context.Context, cache client.Reader, namespace string, template labels.Set) ([]metav1.LabelSelector, error) {
	policies, err := usersPolicies(ctx, cache, namespace)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(policies, func(a, b networkingv1.NetworkPolicy) int { return strings.Compare(a.Name, b.Name) })
	var selectors []metav1.LabelSelector
	for _, policy := range policies {
		if !slices.Contains(policy.Spec.PolicyTypes, networkingv1.PolicyTypeIngress) {
			continue
		}
		shared, perPod := splitSelector(policy.Spec.PodSelector)
		if !selector(&shared).Matches(template) {
			continue
		}
		if len(perPod) == 0 {
			return []metav1.LabelSelector{{MatchLabels: template}}, nil
		}
		selectors = append(selectors, metav1.LabelSelector{MatchLabels: template, MatchExpressions: perPod})
	}
	return selectors, nil
}

// splitSelector separates the requirements on perPodLabels from the rest.
func splitSelector(whole metav1.LabelSelector) (shared metav1.LabelSelector, perPod []metav1.LabelSelectorRequirement) {
	requirements := slices.Clone(whole.MatchExpressions)
	for _, key := range slices.Sorted(maps.Keys(whole.MatchLabels)) {
		requirements = append(requirements, metav1.LabelSelectorRequirement{
			Key:      key,
			Operator: metav1.LabelSelectorOpIn,
			Values:   []string{whole.MatchLabels[key]},
		})
	}
	for _, requirement := range requirements {
		if slices.Contains(perPodLabels, requirement.Key) {
			perPod = append(perPod, requirement)
		} else {
			shared.MatchExpressions = append(shared.MatchExpressions, requirement)
		}
	}
	return shared, perPod
}

// isolating returns the user's policies that isolate a pod with these labels.
func isolating(ctx context.Context, cache client.Reader, namespace string, pod labels.Set) ([]networkingv1.NetworkPolicy, error) {
	policies, err := usersPolicies(ctx, cache, namespace)
	ignoresPod := func(policy networkingv1.NetworkPolicy) bool { return !CompilePolicy(&policy).Isolates(pod) }
	return slices.DeleteFunc(policies, ignoresPod), err
}

// usersPolicies returns the user's policies in a namespace. They belong to the cache, and must not be changed.
func usersPolicies(ctx context.Context, cache client.Reader, namespace string) ([]networkingv1.NetworkPolicy, error) {
	var policies networkingv1.NetworkPolicyList
	err := cache.List(
		ctx,
		&policies,
		kube.Unsynced,
		client.UnsafeDisableDeepCopy,
		client.InNamespace(namespace),
		client.MatchingFields{authorIndex: byUser},
	)
	return policies.Items, health.Unobserved("NetworkPolicies", err)
}
