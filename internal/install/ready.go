package install

import (
	"context"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/pods"
)

// Pending says what the release still waits for, or returns "" once all of it serves.
// It fails if a pod cannot start, which Helm's own wait would only report as a timeout.
func Pending(ctx context.Context, api client.Reader, namespace string) (string, error) {
	var deployments appsv1.DeploymentList
	if err := api.List(ctx, &deployments, client.InNamespace(namespace), client.MatchingLabels{"app.kubernetes.io/name": "dormouse"}); err != nil {
		return "", err
	}
	for _, deployment := range deployments.Items {
		status, want := deployment.Status, *deployment.Spec.Replicas
		if status.ObservedGeneration >= deployment.Generation && status.Replicas == want && status.UpdatedReplicas == want && status.AvailableReplicas == want {
			continue
		}
		var list corev1.PodList
		if err := api.List(ctx, &list, client.InNamespace(namespace), client.MatchingLabels(deployment.Spec.Selector.MatchLabels)); err != nil {
			return "", err
		}
		problem := pods.Diagnose(list.Items, time.Now(), time.Hour).Problem
		// Until the new pods exist, the newest are those that this upgrade may be mending.
		if problem != nil && problem.Stalled && status.ObservedGeneration >= deployment.Generation && status.UpdatedReplicas > 0 {
			return "", fmt.Errorf("%s cannot start: %w", deployment.Name, problem)
		}
		if problem != nil {
			return deployment.Name + ": " + problem.Message, nil
		}
		return "waiting for " + deployment.Name, nil
	}
	return "", nil
}
