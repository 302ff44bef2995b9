package power

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// selectorIndex indexes a Service by the first key=value pair of its selector. One pair is enough, because every pod
// that the Service selects has that label.
const selectorIndex = "selector"

// IndexServices adds the index of Services that a Governor needs. Call it once, before the Governor is used.
func IndexServices(ctx context.Context, indexer client.FieldIndexer) error {
	return indexer.IndexField(ctx, &corev1.Service{}, selectorIndex, func(service client.Object) []string {
		selector := service.(*corev1.Service).Spec.Selector
		if len(selector) == 0 {
			return nil
		}
		key := slices.Min(slices.Collect(maps.Keys(selector)))
		return []string{key + "=" + selector[key]}
	})
}

// unobservedServices returns the names of other Services that select the subject's pods, except those in
// spec.sleep.unusedServices. Their clients do not go through the gateway, so it could neither see their traffic nor
// wake the subject for them.
func (g *Governor) unobservedServices(ctx context.Context, subject Subject) ([]string, error) {
	backend := subject.Backend.Pods
	if backend == nil {
		return nil, nil
	}
	namespace := subject.target.GetNamespace()
	running, err := pods.Of(ctx, g.Client, namespace, kube.Key(backend.Kind, backend.Name))
	if err != nil {
		return nil, err
	}
	// A pod can have labels that its template lacks, such as its name in a StatefulSet, or its role in a database.
	podLabels := []labels.Set{backend.Labels}
	for i := range running {
		podLabels = append(podLabels, running[i].Labels)
	}
	pairs := map[string]bool{}
	for _, set := range podLabels {
		for key, value := range set {
			pairs[key+"="+value] = true
		}
	}

	own := g.Client.Of(subject.target)
	var names []string
	for pair := range pairs {
		var services corev1.ServiceList
		err := g.Client.List(
			ctx,
			&services,
			kube.Unsynced,
			client.UnsafeDisableDeepCopy,
			client.InNamespace(namespace),
			client.MatchingFields{selectorIndex: pair},
		)
		if err != nil {
			return nil, health.Unobserved("Services", err)
		}
		for i := range services.Items {
			service := &services.Items[i]
			if own.Owns(service) || slices.Contains(subject.spec.Sleep.UnusedServices, service.Name) {
				continue
			}
			selector := labels.SelectorFromSet(service.Spec.Selector)
			if slices.ContainsFunc(podLabels, func(set labels.Set) bool { return selector.Matches(set) }) {
				names = append(names, service.Name)
			}
		}
	}
	slices.Sort(names)
	return names, nil
}

// DescribeUnobserved says why other Services keep an object awake. trouble completes "use through them".
func DescribeUnobserved(services []string, trouble string) string {
	return fmt.Sprintf("stays awake, since use through %s %s: %s; "+
		"once the clients use its own address, delete each or list it in spec.sleep.unusedServices",
		health.Count(len(services), "other Service"), trouble, health.Some(services))
}
